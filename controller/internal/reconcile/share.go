package reconcile

import (
	"context"
	"runtime"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/fair"
)

const (
	// A workflow is heavy if it is large, or has computed for heavyTime in one go.
	heavyTime = 50 * time.Millisecond
	// It is slow if it is heavy, or a reconcile has taken slowTime.
	slowTime = time.Second
	// Either is remembered for as long as a reconcile can take, since quick ones come between the slow.
	reputationLasts = reconcileTimeout
	// heavyPatience is long, so that heavy computations hardly ever outnumber the cores.
	heavyPatience = 2 * time.Second
)

// Shares keeps costly workflows from crowding out the others, even in their own namespace.
//
// The slow workflows of a namespace are one flow of the queue, and the rest another. Deciding and encoding take turns
// at the cores, the heavy apart from the light. More of them at once would finish no sooner, and each would hold its memory.
type Shares struct {
	slow, heavy            *utilcache.Expiring
	lightCores, heavyCores *fair.Slots
}

func NewShares() *Shares {
	cores := runtime.GOMAXPROCS(0)
	return &Shares{
		slow: utilcache.NewExpiring(), heavy: utilcache.NewExpiring(),
		lightCores: fair.NewSlots(cores, heavyTime), heavyCores: fair.NewSlots(cores, heavyPatience),
	}
}

// Flow returns the flow of the queue in which a workflow waits.
func (s *Shares) Flow(name cache.ObjectName) fair.Flow {
	if _, slow := s.slow.Get(name); slow {
		return fair.Flow{Namespace: name.Namespace, Name: "slow"}
	}
	return fair.Flow{Namespace: name.Namespace}
}

func (s *Shares) markSlow(name cache.ObjectName) { s.slow.Set(name, nil, reputationLasts) }

func (s *Shares) markHeavy(name cache.ObjectName) {
	s.heavy.Set(name, nil, reputationLasts)
	s.markSlow(name)
}

// weigh notes a workflow that is heavy by its size, and reports whether it has waited in the wrong flow, as after a restart.
func (s *Shares) weigh(obj *stored.Object) (misplaced bool) {
	if !obj.Large() {
		return false
	}
	name := cache.MetaObjectToName(obj)
	_, known := s.slow.Get(name)
	s.markHeavy(name)
	return !known
}

// compute waits for a workflow's turn at the cores. The wait needs no time limit, since computations end.
func (s *Shares) compute(name cache.ObjectName) (done func()) {
	cores := s.lightCores
	if _, heavy := s.heavy.Get(name); heavy {
		cores = s.heavyCores
	}
	release, _ := cores.Acquire(fair.WithFlow(context.Background(), fair.Flow{Namespace: name.Namespace}))
	start := time.Now()
	return func() {
		release()
		if time.Since(start) >= heavyTime {
			s.markHeavy(name)
		}
	}
}
