package locks

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

var deploy = workflow.GroupLock("ns", "deploy")

// arrival is the first request of a workflow that was created at that version.
func arrival(version int, policy workflow.GroupPolicy, locks ...string) facts.LockRequest {
	member := workflow.GroupMember{Group: "deploy", Policy: policy, Version: strconv.Itoa(version)}
	return facts.LockRequest{Locks: append(locks, deploy), Group: &facts.GroupRequest{GroupMember: member, Arriving: true}}
}

func (r *rig) arrive(name string, version int, policy workflow.GroupPolicy, locks ...string) Reply {
	return r.Ask(named(name), []facts.LockRequest{arrival(version, policy, locks...)})[0]
}

func TestMemberIsNotAnsweredBeforeEarlierArrivalsAreSeen(t *testing.T) {
	for _, fails := range []bool{false, true} {
		r := newRig()
		first, second := named("first").Name, named("second").Name
		r.Expect(second, "10") // as in a list
		r.Expect(first, "9")
		if reply := r.arrive("second", 10, workflow.GroupSkip); reply.Granted || reply.Size.Known {
			t.Fatalf("the second got the answer %+v", reply)
		}
		r.Seen(r.Expected(second), false)
		if fails {
			for range maxMisses {
				r.wantWoken(t)
				r.Seen(r.Expected(first), true)
			}
		} else {
			r.arrive("first", 9, workflow.GroupSkip)
			r.Seen(r.Expected(first), false)
		}
		if reply := r.arrive("second", 10, workflow.GroupSkip); len(r.woken) == 0 || reply.Granted != fails || (reply.SkippedFor == "first") == fails {
			t.Errorf("with the first failing: %v, the second got %+v after the wakes %v", fails, reply, r.woken)
		}
		r.Forget(first)
		r.Forget(second)
		if left := len(r.arrivals.byNamespace) + len(r.arrivals.latest) + len(r.groups.byLock) + len(r.owners); left > 0 {
			t.Errorf("%d entries are left", left)
		}
	}
}

func TestMemberThatWaitsForItsGroupKeepsNoOtherLock(t *testing.T) {
	r := newRig()
	r.arrive("holder", 1, workflow.GroupQueue)
	r.arrive("waiter", 2, workflow.GroupQueue, alpha)
	if !r.ask("younger", "", alpha).Granted {
		t.Error("the mutex is kept for one that cannot use it")
	}
}

func TestEachReplacerWakesOnlyThoseThatItIsTheFirstToReplace(t *testing.T) {
	const count = 5000
	r := newRig()
	for i := range count {
		r.arrive(fmt.Sprint("w", i), i, workflow.GroupReplace)
	}
	if len(r.woken) != count-1 {
		t.Errorf("%d replacers cost %d wakes", count, len(r.woken))
	}
	newest := fmt.Sprint("w", count-1)
	for i := range count - 1 {
		name := fmt.Sprint("w", i)
		if reply := r.arrive(name, i, workflow.GroupReplace); reply.ReplacedBy != newest {
			t.Fatalf("%s got %+v", name, reply)
		}
		if r.arrive(newest, count-1, workflow.GroupReplace).Granted {
			t.Fatalf("the newest may start before %s has ended", name)
		}
		r.Forget(named(name).Name)
	}
	if !r.arrive(newest, count-1, workflow.GroupReplace).Granted {
		t.Error("the newest may not start")
	}
}

func TestFirstToArriveIsNotSkippedForALaterOneOfHigherPriority(t *testing.T) {
	r := newRig()
	restored := func(name string, version int, policy workflow.GroupPolicy) State {
		request := arrival(version, policy)
		return State{Workflow: named(name), Requests: []facts.LockRequest{request}, Group: request.Group}
	}
	urgent := restored("urgent", 2, workflow.GroupQueue)
	urgent.Priority = 1
	r.Settle(restored("first", 1, workflow.GroupSkip), urgent)
	if reply := r.arrive("first", 1, workflow.GroupSkip); reply.SkippedFor != "" || reply.Granted {
		t.Fatalf("the first got %+v", reply)
	}
	// Its reconcile stores that it waits, and ends with the request that it made before.
	waiting := &workflow.Workflow{Status: workflow.Status{Phase: workflow.Pending}}
	waiting.Namespace, waiting.Name, waiting.UID = "ns", "first", "first"
	waiting.Annotations = map[string]string{workflow.AnnotationGroupMember: `{"group":"deploy","policy":"skip","version":"1","uid":"first"}`}
	state := StateOf(waiting, waiting, []facts.LockRequest{arrival(1, workflow.GroupSkip)})
	state.Created = 0
	r.Settle(state)
	if !r.Ask(urgent.Workflow, urgent.Requests)[0].Granted {
		t.Error("the urgent one may not start")
	}
}

func TestReplacerOfHigherPriorityWaitsForTheEndOfThoseThatItReplaces(t *testing.T) {
	r := newRig()
	r.arrive("holder", 1, workflow.GroupQueue)
	r.arrive("waiter", 2, workflow.GroupQueue)
	urgent, requests := named("urgent"), []facts.LockRequest{arrival(3, workflow.GroupReplace)}
	urgent.Priority = 1
	r.Ask(urgent, requests)
	for _, replaced := range []string{"holder", "waiter"} {
		if r.Ask(urgent, requests)[0].Granted {
			t.Fatalf("it may start before the end of the %s", replaced)
		}
		r.Forget(named(replaced).Name)
	}
	if !r.Ask(urgent, requests)[0].Granted {
		t.Error("it may not start")
	}
}

func TestMemberThatEndsInItsFirstReconcileKeepsItsPlaceUntilThatIsStored(t *testing.T) {
	for _, policy := range []workflow.GroupPolicy{workflow.GroupQueue, workflow.GroupReplace} {
		r := newRig()
		stored := &workflow.Workflow{}
		stored.CreationTimestamp.Time = time.Unix(0, 0)
		stored.Namespace, stored.Name, stored.UID, stored.ResourceVersion = "ns", "brief", "brief", "1"
		ended := stored.DeepCopy()
		ended.ResourceVersion, ended.Status.Phase = "3", workflow.Succeeded
		if !r.arrive("brief", 1, workflow.GroupQueue).Granted {
			t.Fatal("the first may not start")
		}
		r.Settle(StateOf(stored, ended, nil))
		if r.arrive("later", 2, policy).Granted {
			t.Errorf("with the policy %s, a later one may start although the write of that end has failed", policy)
		}
		r.Settle(StateOf(ended, ended, nil))
		if !r.arrive("later", 2, policy).Granted {
			t.Errorf("with the policy %s, a later one may not start once that end is stored", policy)
		}
	}
}
