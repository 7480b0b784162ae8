package locks

import (
	"slices"
	"testing"
)

func (r *rig) wantDeadlock(t *testing.T, name, lock string, circle ...string) {
	t.Helper()
	if reply := r.askInside(name, lock); reply.Granted || !slices.Equal(reply.Deadlock, circle) {
		t.Fatalf("%s was told %+v, want to wait in the circle %v", name, reply, circle)
	}
}

func (r *rig) wantAmongWoken(t *testing.T, name string) {
	t.Helper()
	if !slices.Contains(r.woken, name) {
		t.Fatalf("woke %v, and not %s", r.woken, name)
	}
	r.woken = nil
}

func TestCircleWithASemaphoreIsNamedWhileNoSlotCanComeFree(t *testing.T) {
	for way, end := range map[string]func(*rig){
		"the semaphore grows":    func(r *rig) { r.resize(slots, 3) },
		"a holder is deleted":    func(r *rig) { r.Forget(named("c").Name) },
		"a holder stops waiting": func(r *rig) { r.Settle(holding("c", slots)) },
	} {
		t.Run(way, func(t *testing.T) {
			r := newRig()
			r.resize(slots, 2)
			r.Settle(holding("a", alpha), holding("b", slots), holding("c", slots), holding("behind", beta))
			r.wantDeadlock(t, "a", slots)
			r.wantDeadlock(t, "b", alpha) // c can still finish
			r.wantDeadlock(t, "c", alpha, alpha, slots)
			r.wantAmongWoken(t, "a")
			r.wantDeadlock(t, "a", slots, slots, alpha)
			r.wantDeadlock(t, "b", alpha, alpha, slots)
			r.wantDeadlock(t, "behind", alpha)
			r.wantWoken(t)

			end(r)
			r.wantAmongWoken(t, "b")
			r.wantDeadlock(t, "b", alpha)
		})
	}
}

func TestShrinkingASemaphoreCanCloseACircle(t *testing.T) {
	r := newRig()
	r.resize(slots, 2)
	r.Settle(holding("a", slots), holding("b", slots))
	r.wantDeadlock(t, "a", slots)
	r.resize(slots, 1)
	r.wantAmongWoken(t, "a")
	r.wantDeadlock(t, "a", slots, slots)
}

func TestSemaphoreOfNoSlotsIsNoCircle(t *testing.T) {
	r := newRig()
	r.resize(slots, 0)
	r.Settle(holding("a", slots))
	r.wantDeadlock(t, "a", slots)
}
