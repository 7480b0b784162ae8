package locks

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

const (
	alpha, beta = "ns/Mutex/alpha", "ns/Mutex/beta"
	slots       = "ns/ConfigMap/sizes/slots"
)

// rig is a manager whose sizes are set by hand.
type rig struct {
	*Manager
	sizes    map[string]Size
	retained map[string]bool
	woken    []string
}

func newRig() *rig {
	r := &rig{sizes: map[string]Size{}, retained: map[string]bool{}}
	r.Manager = New(r, func(name cache.ObjectName) { r.woken = append(r.woken, name.Name) })
	return r
}

func (r *rig) Retain(lock string) Size {
	r.retained[lock] = true
	return r.sizes[lock]
}

func (r *rig) Release(lock string) { delete(r.retained, lock) }

func (r *rig) resize(lock string, size int) {
	r.sizes[lock] = Size{Known: true, Slots: size}
	r.Resize(lock)
}

func named(name string) Workflow {
	return Workflow{Name: cache.NewObjectName("ns", name), UID: types.UID(name)}
}

func (r *rig) ask(name, node string, locks ...string) Reply {
	return r.Ask(named(name), []facts.LockRequest{{NodeID: node, Locks: locks}})[0]
}

func holding(name string, locks ...string) State {
	return State{Workflow: named(name), Version: "2", Running: true, Held: map[string]Holding{"": {Locks: locks, Encloses: true}}}
}

func (r *rig) wantWoken(t *testing.T, names ...string) {
	t.Helper()
	if !slices.Equal(r.woken, names) {
		t.Fatalf("woke %v, want %v", r.woken, names)
	}
	r.woken = nil
}

func TestGrantOutlivesAWriteOfUnknownResult(t *testing.T) {
	r := newRig()
	r.ask("a", "", alpha)
	r.ask("b", "", alpha)
	r.Settle(State{Workflow: named("a"), Version: "1", Taken: []string{""}})
	r.Settle(State{Workflow: named("a"), Version: "1"}) // it has lost interest, but the write may yet land
	r.wantWoken(t)
	r.Settle(State{Workflow: named("a"), Version: "2"})
	r.wantWoken(t, "b")
}

func TestGrantThatIsNotTakenGoesToTheNext(t *testing.T) {
	r := newRig()
	r.ask("a", "", alpha)
	r.ask("b", "", alpha)
	before := r.Wakes(named("b").Name)
	r.Settle(State{Workflow: named("a"), Version: "1"})
	r.wantWoken(t, "b")
	if r.Wakes(named("b").Name) == before {
		t.Error("the wake left no trace for the reconcile to see")
	}
}

func TestClaimOfSeveralLocksIsNotStarved(t *testing.T) {
	r := newRig()
	r.Settle(holding("a", alpha), holding("b", beta))
	r.ask("c", "", alpha, beta)
	r.ask("d", "", alpha)
	r.Forget(named("a").Name)
	r.wantWoken(t)
	r.Forget(named("b").Name)
	r.wantWoken(t, "c")
}

func TestKeptSlotIsLentToBreakADeadlock(t *testing.T) {
	r := newRig()
	r.Settle(holding("z", alpha))
	r.ask("a", "", alpha, beta)
	if reply := r.ask("z", "step", beta); !reply.Granted {
		t.Errorf("beta is kept for a workflow that waits for this one: %+v", reply)
	}
}

func TestNodeIsToldOfAMutexThatItsWorkflowHolds(t *testing.T) {
	r := newRig()
	r.Settle(holding("a", alpha))
	if own, other := r.ask("a", "step", alpha), r.ask("b", "step", alpha); !own.Own || other.Own {
		t.Errorf("replies = %+v and %+v, want only the first to be its own", own, other)
	}
}

func TestWaitersAreWokenOnlyWhenTheyHaveSomethingNewToSay(t *testing.T) {
	r := newRig()
	if reply := r.ask("a", "", slots); reply.Granted || reply.Size.Known {
		t.Fatalf("reply = %+v before the size is known", reply)
	}
	r.resize(slots, 0)
	r.wantWoken(t, "a")
	r.resize(slots, 0)
	r.wantWoken(t)
	r.sizes[slots] = Size{Known: true, Problem: "gone"}
	r.Resize(slots)
	r.wantWoken(t, "a")
}

func TestReusedNameGivesBackWhatItsPredecessorHeld(t *testing.T) {
	r := newRig()
	r.Settle(holding("a", alpha))
	r.ask("b", "", alpha)
	r.Settle(State{Workflow: Workflow{Name: named("a").Name, UID: "another"}})
	r.wantWoken(t, "b")
}

func TestNamespaceLimitOutranksTheDefault(t *testing.T) {
	r := newRig()
	r.SetParallelism(0, 1)
	r.SetNamespaceLimits(map[string]int{"ns": 2, "free": 0})
	r.ask("a", "")
	if second, third := r.ask("b", ""), r.ask("c", ""); !second.Granted || third.Granted || third.Lock != "" {
		t.Errorf("replies = %+v and %+v, want two to run", second, third)
	}
	if r.Limited("free") || !r.Limited("other") {
		t.Error("a label of 0 must lift the default, for that namespace alone")
	}
	byLock, workflows := r.Usage()
	if workflows != (Usage{Held: 2, Waiting: 1}) || len(byLock) > 0 {
		t.Errorf("usage = %v and %v", slices.Collect(maps.Keys(byLock)), workflows)
	}
}

// queueOfLength has one workflow hold a slot and n wait. Each call of turn passes the slot on and adds a waiter.
func queueOfLength(n int, locksOf func(i int) []string) (r *rig, turn func()) {
	r = newRig()
	r.resize(slots, 1)
	name := func(i int) string { return fmt.Sprintf("%09d", i) }
	for i := range n + 1 {
		r.ask(name(i), "", locksOf(i)...)
	}
	first := 0
	return r, func() {
		r.woken = r.woken[:0]
		r.Forget(named(name(first)).Name)
		first++
		r.ask(name(first+n), "", locksOf(first+n)...)
	}
}

var queueShapes = map[string]func(i int) []string{
	"one lock":              func(int) []string { return []string{slots} },
	"and a mutex of theirs": func(i int) []string { return []string{slots, fmt.Sprint("ns/Mutex/", i)} },
}

func TestReleaseWakesOneOfThousands(t *testing.T) {
	for _, locksOf := range queueShapes {
		r, turn := queueOfLength(5000, locksOf)
		for i := 1; i <= 100; i++ {
			turn()
			r.wantWoken(t, fmt.Sprintf("%09d", i))
		}
	}
}

func BenchmarkGrant(b *testing.B) {
	for shape, locksOf := range queueShapes {
		for _, n := range []int{100, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", shape, n), func(b *testing.B) {
				_, turn := queueOfLength(n, locksOf)
				for b.Loop() {
					turn()
				}
			})
		}
	}
}
