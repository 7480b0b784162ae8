package podcontrol

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/config"
)

// Throttle limits the creation of pods, by all workflows together, to the config map's resourceRateLimit.
type Throttle struct {
	Settings *settings.Source
	// Wake enqueues one workflow, and WakeAll every active one.
	Wake    func(cache.ObjectName)
	WakeAll func()

	mu     sync.Mutex
	limit  config.RateLimit
	bucket *bucket
}

// bucket hands out the tokens of one limit. Namespaces take turns, and a workflow is woken only when it may go on.
type bucket struct {
	tokens *rate.Limiter
	// line has one slot, for the ticket that gets the next token.
	line *fair.Scheduler[*ticket]
}

// ticket is a workflow's place in the line, and once granted its right to create one pod.
type ticket struct {
	bucket   *bucket
	workflow cache.ObjectName
	drawnAt  time.Time
	granted  atomic.Bool
}

func newBucket(limit config.RateLimit, wake func(cache.ObjectName)) *bucket {
	tokens := rate.NewLimiter(rate.Limit(limit.Limit), limit.Burst)
	return &bucket{tokens: tokens, line: fair.NewScheduler(1, 0, func(t *ticket, done func()) {
		time.AfterFunc(tokens.Reserve().Delay(), func() {
			t.granted.Store(true)
			done()
			wake(t.workflow)
		})
	})}
}

// take returns how many of the wanted tokens there are now. If they are too few, it returns the ticket to come back with.
func (b *bucket) take(wanted int, workflow cache.ObjectName, held *ticket) (taken int, next *ticket) {
	if held != nil && held.bucket == b {
		if !held.granted.Load() {
			return 0, held
		}
		taken++
	}
	for taken < wanted && b.tokens.Allow() { // there are none to spare while anybody waits
		taken++
	}
	if taken < wanted {
		next = &ticket{bucket: b, workflow: workflow, drawnAt: time.Now()}
		b.line.Add(fair.Flow{Namespace: workflow.Namespace}, next)
	}
	return taken, next
}

// Reload puts a new limit in force. That voids all tickets, so it wakes the workflows.
func (t *Throttle) Reload() { t.current() }

// current returns nil if there is no limit.
func (t *Throttle) current() *bucket {
	t.mu.Lock()
	defer t.mu.Unlock()
	limit := t.Settings.Get().ResourceRateLimit
	if limit == t.limit {
		return t.bucket
	}
	if t.bucket != nil {
		t.bucket.line.Resize(0)
		t.WakeAll()
	}
	t.limit = limit
	t.bucket = nil
	if limit.Limit > 0 {
		t.bucket = newBucket(limit, t.Wake)
	}
	return t.bucket
}

// reserve returns how many of the wanted pods may be created now, and arranges a reconcile for the next.
func (p *Pods) reserve(wanted int) (allowed int) {
	bucket, held := p.Throttle.current(), p.memory.ticket
	if bucket == nil {
		p.memory.ticket = nil
		return wanted
	}
	if wanted == 0 {
		return 0
	}
	allowed, p.memory.ticket = bucket.take(wanted, p.Name, held)
	p.Incomplete = p.Incomplete || allowed < wanted // a grant is no change of any cached input
	for i := range allowed {
		var waited time.Duration
		if i == 0 && held != nil {
			waited = time.Since(held.drawnAt)
		}
		p.Metrics.CreateDelay.Observe(waited.Seconds())
	}
	return allowed
}
