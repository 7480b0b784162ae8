package chaos

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

// episode is one fault. What it does to the proxies lasts until its context ends, just after it returns.
type episode struct {
	name string
	run  func(s *faultRun, ctx context.Context) error
}

const statusWrite = "PUT workflows"

// fatalCalls are the writes that a leader is killed after: a commit, each action that follows one, and the write that comes before one.
var fatalCalls = []string{statusWrite, "POST pods", "PATCH pods", "DELETE pods", "POST workflowsegments"}

var round = []episode{
	endLeader("stop the leader", "POST pods", syscall.SIGTERM, leadersStopped, (*os.ProcessState).Success),
	{"freeze the leader past its lease", (*faultRun).freeze},
	{"refuse all calls for a third of the lease", func(s *faultRun, ctx context.Context) error {
		return s.cutOff(ctx, false, s.spec.Faults.Lease/3)
	}},
	{"answer no call for longer than the lease", func(s *faultRun, ctx context.Context) error {
		return s.cutOff(ctx, true, s.spec.Faults.Lease+time.Second)
	}},
	{"delay the watches of pods, then of workflows", (*faultRun).delayWatches},
	{"drop events and expire their versions", (*faultRun).expireWatches},
	{"delete workflows while no controller runs", (*faultRun).deleteUnseen},
}

// trapCall submits the pending workflows, and returns the replica that next makes a call of that kind, and
// its process. The replies to all such calls are delayed until ctx ends.
func (s *faultRun) trapCall(ctx context.Context, call string) (*replica, *rig.Controller, error) {
	var caught atomic.Pointer[replica]
	for _, r := range s.replicas {
		r.trap.Store(&trap{call: call, sprung: func() { caught.CompareAndSwap(nil, r) }, over: ctx.Done()})
	}
	if err := s.submitPending(ctx); err != nil {
		return nil, nil, err
	}
	if err := s.await(ctx, "a call of "+call, func() bool { return caught.Load() != nil }); err != nil {
		return nil, nil, err
	}
	return caught.Load(), caught.Load().process.Load(), nil
}

func (s *faultRun) awaitExit(ctx context.Context, process *rig.Controller) error {
	return s.await(ctx, "a controller to exit", func() bool { return closed(process.Exited) })
}

// endLeader signals the leader between a call and its reply. It counts as what if the process then ends as it should.
func endLeader(name, call string, signal syscall.Signal, what occurrence, asItShould func(*os.ProcessState) bool) episode {
	return episode{name, func(s *faultRun, ctx context.Context) error {
		_, leader, err := s.trapCall(ctx, call)
		if err != nil {
			return err
		}
		leader.End(signal)
		if err := s.awaitExit(ctx, leader); err != nil {
			return err
		}
		if asItShould(leader.State()) {
			s.tally.add(what, 1)
		}
		return nil
	}}
}

func kill(call string) episode {
	signalled := func(state *os.ProcessState) bool { return !state.Exited() }
	return endLeader("kill the leader after a "+call, call, syscall.SIGKILL, leadersKilled, signalled)
}

// freeze pauses a leader that has stored its next pods and not yet created them. It
// wakes once its successor has run those pods and collected them, so their names are free.
func (s *faultRun) freeze(ctx context.Context) error {
	trapping, sendReplies := context.WithCancel(ctx)
	defer sendReplies()
	frozen, process, err := s.trapCall(trapping, statusWrite)
	if err != nil {
		return err
	}
	if err := rig.Sleep(ctx, s.spec.PodTime); err != nil { // for more workflows to get that far
		return err
	}
	process.Signal(syscall.SIGSTOP)
	defer process.Signal(syscall.SIGCONT)
	if err := rig.Sleep(ctx, s.spec.Faults.Lease/2); err != nil { // the replies must find it stopped
		return err
	}
	sendReplies()
	submitted := s.submitted()
	if err := s.await(ctx, "the standby to finish the leader's work", func() bool {
		c := s.snapshot()
		return c.idle(submitted) && c.pods == 0
	}); err != nil {
		return err
	}
	before := frozen.writes.Load()
	// Its next process must not be mistaken for it.
	frozen.restartGate.Lock()
	defer frozen.restartGate.Unlock()
	process.Signal(syscall.SIGCONT)
	if err := s.awaitExit(ctx, process); err != nil {
		return err
	}
	s.tally.add(leadersFrozen, 1)
	if writes := frozen.writes.Load() - before; writes > 0 {
		return fmt.Errorf("the former leader made %d writes after it woke", writes)
	}
	return nil
}

// cutOff starts with creates that have landed, so that their replies are lost.
func (s *faultRun) cutOff(ctx context.Context, silent bool, length time.Duration) error {
	if _, _, err := s.trapCall(ctx, "POST pods"); err != nil {
		return err
	}
	before := s.tally.count(callsCut)
	for _, r := range s.replicas {
		r.cut(ctx, silent)
	}
	if err := s.await(ctx, "a call to be cut off", func() bool { return s.tally.count(callsCut) > before }); err != nil {
		return err
	}
	s.tally.add(outages, 1)
	return rig.Sleep(ctx, length)
}

// stall delays the watches of some resources, calls begun, and returns after half a lease with events waiting.
func (s *faultRun) stall(ctx context.Context, begun func(context.Context) error, resources ...string) error {
	before := s.tally.count(watchesDelayed)
	for _, r := range s.replicas {
		r.stall.Store(&stall{resources: resources, over: ctx.Done()})
	}
	if err := begun(ctx); err != nil {
		return err
	}
	if err := s.await(ctx, "an event to be delayed", func() bool { return s.tally.count(watchesDelayed) > before }); err != nil {
		return err
	}
	return rig.Sleep(ctx, s.spec.Faults.Lease/2)
}

// delayWatches lets each cache fall behind the other in turn.
func (s *faultRun) delayWatches(ctx context.Context) error {
	last := s.pending / 2
	s.pending -= last
	podsLag, catchUp := context.WithCancel(ctx)
	defer catchUp()
	if err := s.stall(podsLag, s.submitPending, "pods"); err != nil {
		return err
	}
	s.pending = last
	return s.stall(ctx, func(ctx context.Context) error {
		catchUp()
		return s.submitPending(ctx)
	}, "workflows")
}

func (s *faultRun) expireWatches(ctx context.Context) error {
	if err := s.stall(ctx, s.submitPending, "pods", "workflows"); err != nil {
		return err
	}
	for _, r := range s.replicas {
		r.expire()
	}
	return nil
}

// deleteUnseen kills both replicas, and deletes about half of the workflows that are under way.
func (s *faultRun) deleteUnseen(ctx context.Context) error {
	if _, _, err := s.trapCall(ctx, "POST pods"); err != nil {
		return err
	}
	for _, r := range s.replicas {
		r.restartGate.Lock()
		defer r.restartGate.Unlock()
		process := r.process.Load()
		process.End(syscall.SIGKILL)
		if err := s.awaitExit(ctx, process); err != nil {
			return err
		}
	}
	submitted := s.submitted()
	if err := s.await(ctx, "the observer to catch up", func() bool { return s.snapshot().seen == submitted }); err != nil {
		return err
	}
	for i, name := range s.selectWorkflows((*workflowState).active) {
		// Those with a cleanup have the most to lose.
		if i%2 == 0 || s.planOf(name).hasCleanup() {
			if err := s.delete(ctx, name); err != nil {
				return err
			}
			s.tally.add(deletedUnseen, 1)
		}
	}
	return rig.Sleep(ctx, 2*collectEvery)
}
