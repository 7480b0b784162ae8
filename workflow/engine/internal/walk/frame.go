package walk

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// frame is one walk over a running Steps or DAG node. Its steps or tasks are its members.
type frame struct {
	*scope.Frame
	w     *Walker
	call  *call
	depth int
	// final is set if the names of its members, and which of them are to run, would be the same at any later time.
	final bool
	// members sums up those that this walk has visited.
	members summary
}

func newFrame(e *execution) (*frame, error) {
	before := e.w.activity()
	variables, err := scope.NewFrame(e.Invocation, e.w.Templates)
	return &frame{Frame: variables, w: e.w, call: e.call, depth: e.call.depth() + 1, final: e.w.activity() == before}, err
}

// newCall describes a call directly inside the frame.
func (f *frame) newCall(name string, parents func() []string) *call {
	return &call{
		Caller: scope.Caller{Scope: f.Frame, Frame: f.Frame, InHook: f.call.InHook},
		tree:   f.call.tree, frame: f, name: name, parents: parents, inExitHandler: f.call.inExitHandler,
	}
}

// memberCall describes the call of a step or a task.
func (f *frame) memberCall(step *workflow.Step, parents func() []string) *call {
	c := f.newCall(f.NodeName(step.Name), parents)
	c.target = templates.OfStep(step)
	c.Step = step
	c.Arguments = &step.Arguments
	c.Inline = step.Inline != nil
	return c
}

// isOver reports whether some of its calls are done, or as done as they will ever be.
func (f *frame) isOver(calls summary) bool {
	return !calls.running && (!calls.notStarted || f.w.gate.closed(f))
}

// closedMessage says why a closed frame starts nothing more.
func (f *frame) closedMessage() string {
	if halted := f.w.gate.halt(f.call); halted != nil {
		return halted.Message
	}
	return reason.FailFast.Message()
}

// excuses reports whether a member's failure is covered by its continueOn. A halt is never excused.
func (f *frame) excuses(step *workflow.Step, phase workflow.Phase) bool {
	return continuesOn(step, phase) && f.w.gate.halt(f.call) == nil
}

func continuesOn(step *workflow.Step, phase workflow.Phase) bool {
	on := step.ContinueOn
	return on != nil && (phase == workflow.Failed && on.Failed || phase == workflow.Error && on.Error)
}

// succeed ends the frame well once its daemons have ended, unless one was lost or its outputs cannot be computed.
// last has the IDs of its last members.
func (f *frame) succeed(last ...string) wait.For {
	if lost := f.members.lostDaemon; lost != nil {
		return f.fail(workflow.Failed, reason.ChildFailed(lost.ID), last...)
	}
	if f.hasDaemonsLeft() {
		return f.retireDaemons()
	}
	wf, cost := f.w.Workflow, f.w.Env.Cost()
	if len(f.Template.Outputs.Parameters) > 0 && f.w.MustYield() {
		return f.members.waits.And(wait.On(wait.Turn))
	}
	outputs, err := f.w.Values.Outputs(&f.Template.Outputs, f.Frame)
	if waits := f.w.waitFor(f.call, err); waits.Any() {
		return f.members.waits.And(waits)
	}
	f.w.ChargeOutputs(cost)
	wf.Nodes.Edit(f.Node.ID).OutboundNodes = wf.Nodes.Outbound(last...)
	if err != nil {
		wf.Nodes.Finish(f.Node.ID, workflow.Error, f.w.Values.Explain(err))
		return wait.For{}
	}
	wf.SetOutputs(f.Node.ID, outputs)
	wf.Nodes.Finish(f.Node.ID, workflow.Succeeded, "")
	return wait.For{}
}

// fail ends the frame badly once its daemons have ended. A failFast or a limit is a better reason than any one member.
func (f *frame) fail(phase workflow.Phase, message string, last ...string) wait.For {
	nodes := f.w.Workflow.Nodes
	switch halted := f.w.gate.halt(f.call); {
	case f.hasDaemonsLeft():
		return f.retireDaemons()
	case halted == nil && f.w.gate.failingFast(f):
		nodes.Finish(f.Node.ID, workflow.Failed, reason.FailFast.Message())
		return wait.For{}
	case halted != nil && halted.Phase == workflow.Error:
		phase, message = halted.Phase, halted.Message
	}
	nodes.Edit(f.Node.ID).OutboundNodes = nodes.Outbound(last...)
	nodes.Finish(f.Node.ID, phase, message)
	return wait.For{}
}

// A daemon lets its successors start once it is ready, and runs until its frame has nothing else to do.
// Its group may end before it. Its frame may not.

func (f *frame) hasDaemonsLeft() bool {
	return f.members.daemonHooks || f.w.Workflow.Nodes.Count.Inside(f.Node.ID).ReadyDaemons > 0
}

// retireDaemons has the next walk stop the frame's daemons.
func (f *frame) retireDaemons() wait.For {
	if f.w.Workflow.Nodes.Count.Inside(f.Node.ID).ReadyDaemons > 0 {
		f.w.retiring[f.Node.ID] = true
	}
	return f.members.waits
}
