package walk

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/podnode"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// execution is a call whose node is unsettled. It is all that a layer or a handler is given.
type execution struct {
	*scope.Invocation
	w    *Walker
	call *call
}

// handler moves a node as far as it can go, and returns what it then waits for.
type handler func(*execution) wait.For

// runBody calls the handler of the node's type.
func runBody(e *execution) wait.For {
	switch e.Node.Type {
	case workflow.NodeSteps:
		return runSteps(e)
	case workflow.NodeDAG:
		return runDAG(e)
	case workflow.NodeRetry:
		return runRetry(e)
	case workflow.NodeSuspend:
		return runSuspend(e)
	}
	step := e.podStep()
	if e.w.span != nil {
		e.w.watchPod(step.FindPod())
	}
	return podnode.Run(step)
}

func (e *execution) finish(phase workflow.Phase, message string) {
	e.w.Workflow.Nodes.Finish(e.Node.ID, phase, message)
}

// waitOrFail fails the node, unless the error may yet go away.
func (e *execution) waitOrFail(err error) wait.For {
	waits := e.w.waitFor(e.call, err)
	if !waits.Any() {
		e.w.Fail(e.Node.ID, err)
	}
	return waits
}

func (e *execution) podStep() *podnode.Step {
	w, c := e.w, e.call
	step := &podnode.Step{
		State: w.State, Invocation: e.Invocation, Built: w.built, Agent: w.Agent,
		Halt: w.gate.halt(c), Spare: c.tree.spare, Cleanup: c.tree.cleanup,
		Suspended: w.gate.suspension(c).Any(), InExitHandler: c.inExitHandler,
		DaemonsNotNeeded: c.frame != nil && w.retiring[c.frame.Node.ID],
		AvoidHosts:       avoidHosts(c),
	}
	if c.attempt != nil {
		step.AttemptDeadline = c.attempt.deadline
	}
	return step
}

// avoidHosts are those of the nearest attempt around a call that has any.
func avoidHosts(c *call) []string {
	for ; ; c = c.frame.call {
		if c.attempt != nil && len(c.attempt.avoidHosts) > 0 {
			return c.attempt.avoidHosts
		}
		if c.frame == nil {
			return nil
		}
	}
}

// rebind refreshes the inputs of a node that a client's retry has reopened, perhaps with new parameters.
func (e *execution) rebind() {
	stored := e.Inputs
	inputs, err := e.Bind()
	if err != nil {
		e.Inputs = stored
		return
	}
	e.Node = e.w.Workflow.Nodes.Edit(e.Node.ID)
	e.Node.Inputs = inputs
	if keyHasChanged(e) {
		e.Node.Memoization = nil // its outputs may come of both sets of inputs, and so belong under neither key
	}
}
