package walk

import (
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/locking"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// lockLayer keeps a node Pending until it has its template's locks. The attempts of a Retry node share that node's.
type lockLayer struct{}

func hasLocks(e *execution) bool {
	return e.call.attempt == nil && locking.Any(e.Template.Synchronization)
}

func lockNames(e *execution) ([]string, error) {
	return locking.Names(e.Template.Synchronization, e.w.Workflow.Namespace, e.Invocation)
}

func (lockLayer) begin(e *execution) error {
	if !hasLocks(e) {
		return nil
	}
	locks, err := lockNames(e)
	if err != nil {
		return err
	}
	e.Node.Phase = workflow.Pending
	e.Node.Synchronization = &workflow.NodeLockStatus{Waiting: workflow.StatusLockName(locks[0])}
	return nil
}

func (lockLayer) run(e *execution, next handler) wait.For {
	w, node := e.w, e.Node
	isWaiting := node.Synchronization != nil
	// A node that a client's retry has reopened runs, yet has given its locks back.
	isReopened := hasLocks(e) && !node.Type.HasPod() && !graph.IsReadyDaemon(node) && !w.Locks.Holders()[node.ID]
	if !isWaiting && !isReopened {
		return next(e)
	}
	waits, entered := tryToEnter(e, isWaiting)
	if entered {
		return next(e)
	}
	// What was reopened with it would take places under parallelism while it does nothing, and miss the retry's new parameters.
	if !isWaiting {
		w.Workflow.Nodes.PutAsideInside(node)
	}
	return waits
}

// tryToEnter reports whether the node has got its locks. If not, it has ended or waits.
func tryToEnter(e *execution, isWaiting bool) (waits wait.For, entered bool) {
	w, c, node := e.w, e.call, e.Node
	waits, ended := endIfPointless(e)
	if suspension := w.gate.suspension(c); ended || suspension.Any() || isWaiting && !w.hasRoom(c) {
		return waits.And(suspension), false
	}
	locks, err := lockNames(e)
	if err != nil {
		return waits.And(w.WaitOrFail(node.ID, err)), false
	}
	// A cleanup's target runs until the cleanup is done. So the cleanup runs under the target's locks, or it would wait for ever.
	if cleanup := c.tree.cleanup; cleanup != nil && len(cleanup.Targets) > 0 && c.frame == nil {
		locks = slices.DeleteFunc(locks, w.Locks.Has)
	}
	if len(locks) == 0 && !isWaiting {
		return wait.For{}, true // it has entered before, with nothing to hold
	}
	if refusal := acquire(e, locks); refusal.Any() || w.Workflow.Nodes.Get(node.ID).Phase.Settled() {
		return waits.And(refusal), false
	}
	return wait.For{}, true
}

// endIfPointless ends a node that has no more reason to wait for its locks.
func endIfPointless(e *execution) (waits wait.For, ended bool) {
	phase, message := workflow.Failed, reason.FailFast.Message()
	switch halted := e.w.gate.halt(e.call); {
	case halted != nil && e.Node.Type.HasPod():
		phase, message = halted.Phase, halted.NoPodMessage
	case halted != nil:
		phase, message = halted.Phase, halted.Message
	case e.call.flag == nil && e.w.gate.failingFast(e.call.frame):
	case e.Node.Type.HasPod():
		return e.podStep().EnforceLimits(nil)
	default:
		return wait.For{}, false
	}
	e.w.Workflow.Nodes.EndInside(e.Node, phase, message)
	e.finish(phase, message)
	return wait.For{}, true
}

// acquire lets the node enter, or fails it, or returns what it waits for.
func acquire(e *execution, locks []string) wait.For {
	w, id := e.w, e.Node.ID
	request := facts.LockRequest{NodeID: id, Locks: locks, Within: holdersAround(w, e.call)}
	if len(locks) > 0 {
		grant, err := w.Locks.Request(request)
		if err != nil {
			return w.WaitOrFail(id, err)
		}
		if !grant.Granted {
			showWaiting(w.Workflow.Nodes, e.Node, grant)
			return wait.On(wait.Lock)
		}
	}
	if err := enter(e); err != nil {
		return w.WaitOrFail(id, err)
	}
	w.Locks.Take(request)
	return wait.For{}
}

// holdersAround lists those that enclose a call and hold locks.
func holdersAround(w *Walker, c *call) (holders []string) {
	for f := c.frame; f != nil; f = f.call.frame {
		holders = append(holders, f.Node.ID)
		if f.call.attempt != nil {
			holders = append(holders, f.call.attempt.retryID)
		}
	}
	if w.Workflow.Status.Phase == workflow.Running {
		holders = append(holders, "")
	}
	return slices.DeleteFunc(holders, func(holder string) bool { return !w.Locks.Holders()[holder] })
}

func showWaiting(nodes *graph.Graph, node *workflow.Node, grant facts.Grant) {
	lock := workflow.StatusLockName(grant.Lock)
	if node.Synchronization == nil || node.Synchronization.Waiting != lock {
		nodes.Update(node.ID, func(node *workflow.Node) { node.Synchronization = &workflow.NodeLockStatus{Waiting: lock} })
	}
	nodes.SetPhase(node.ID, workflow.Pending, grant.Message)
}

// enter lets a node that was granted its locks run. Its cache is read only now,
// so that of several with one key, the first does the work for all.
func enter(e *execution) error {
	wf := e.w.Workflow
	entered := *e.Node
	if begun := wf.Nodes.Children(e.Node, func(child *workflow.Node) bool { return !child.IsHook() }); len(begun) == 0 {
		if err := readCache(e, &entered); err != nil {
			return err
		}
	}
	entered.Synchronization = nil
	entered.Message = ""
	entered.Children = slices.Clip(entered.Children)
	if !entered.Type.HasPod() {
		entered.Phase = workflow.Running
	}
	if entered.Type == workflow.NodeSuspend {
		entered.StartedAt = wf.Timestamp()
	}
	e.Node = wf.Nodes.Move(entered.ID, func(node *workflow.Node) { *node = entered })
	return nil
}
