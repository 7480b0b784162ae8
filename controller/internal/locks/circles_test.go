package locks

import (
	"slices"
	"testing"

	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

const gamma = "ns/Mutex/gamma"

// askInside asks for a step that the workflow's own locks enclose.
func (r *rig) askInside(name string, locks ...string) Reply {
	return r.Ask(named(name), []facts.LockRequest{{NodeID: "step", Locks: locks, Within: []string{""}}})[0]
}

func TestOnlyTheClaimThatClosesACircleIsRefused(t *testing.T) {
	r := newRig()
	r.Settle(holding("a", alpha), holding("b", beta), holding("c", gamma), holding("d", "ns/Mutex/delta"))
	waitAll := func() {
		t.Helper()
		for name, lock := range map[string]string{"a": beta, "b": gamma, "d": alpha} {
			if reply := r.askInside(name, lock); reply.Granted || reply.Circle != nil {
				t.Fatalf("%s was told %+v", name, reply)
			}
		}
	}
	waitAll()
	if reply := r.askInside("c", alpha); reply.Granted || !slices.Equal(reply.Circle, []string{alpha, beta, gamma}) {
		t.Fatalf("c was told %+v", reply)
	}
	waitAll()
	r.Forget(named("c").Name)
	r.wantWoken(t, "b")
}

func TestWaitsThatCanEndAreNoCircle(t *testing.T) {
	t.Run("the holder does not enclose the waiter", func(t *testing.T) {
		r := newRig()
		r.Settle(holding("a", alpha), State{Workflow: named("b"), Running: true, Held: map[string]Holding{"branch": {Locks: []string{beta}, Encloses: true}}})
		r.ask("b", "other branch", alpha)
		if reply := r.askInside("a", beta); reply.Circle != nil {
			t.Errorf("reply = %+v", reply)
		}
	})
	t.Run("a semaphore may grow", func(t *testing.T) {
		r := newRig()
		r.resize(slots, 1)
		r.Settle(holding("a", alpha), holding("b", slots))
		r.askInside("a", slots)
		if reply := r.askInside("b", alpha); reply.Circle != nil {
			t.Errorf("reply = %+v", reply)
		}
		r.resize(slots, 2)
		if reply := r.askInside("a", slots); !reply.Granted {
			t.Errorf("reply = %+v", reply)
		}
	})
}
