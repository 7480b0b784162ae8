package walk

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// runSteps runs groups one after another, and the steps of each group together.
func runSteps(e *execution) wait.For {
	f, err := newFrame(e)
	if err != nil {
		return e.waitOrFail(err)
	}
	w, nodes := e.w, e.w.Workflow.Nodes
	var last []string // the ID of the group before, if there is one
	for i, steps := range f.Template.Steps {
		name := nodename.Group(f.Node.Name, i)
		group := nodes.Find(name)
		if group == nil && f.members.lostDaemon != nil {
			break
		}
		if group == nil {
			c := f.newCall(name, under(f.Node.ID))
			if last != nil {
				c.parents = func() []string { return nodes.Outbound(last...) }
			}
			if w.gate.closed(f) {
				return f.fail(workflow.Failed, f.closedMessage(), last...)
			}
			if !w.gate.mayBegin(c) {
				return f.members.waits.And(w.gate.suspension(c))
			}
			group = w.add(c, w.newNode(c, workflow.NodeStepGroup, workflow.Running))
		}
		group = runGroup(f, group, steps)
		last = append(last[:0], group.ID)
		if group.Phase.Unsuccessful() {
			return f.fail(workflow.Failed, group.Message, last...)
		}
		if !group.Phase.Settled() {
			return f.members.waits
		}
	}
	return f.succeed(last...)
}

// runGroup visits the steps of a group, or if that has ended, the daemons that have outlived it.
func runGroup(f *frame, group *workflow.Node, steps []workflow.Step) *workflow.Node {
	nodes := f.w.Workflow.Nodes
	if group.Phase.Settled() && len(nodes.Count.Inside(f.Node.ID).Daemons) == 0 {
		return group
	}
	settled, parents := group.Phase.Settled(), under(group.ID)
	row := f.newRow(group.Name, len(steps))
	row.calm = row.calm && !settled
	all := row.run(func(i int) (step summary) {
		if c := f.memberCall(&steps[i], parents); !settled || hasDaemon(c, group.ID) {
			step = runStep(c, group.ID)
		}
		step.walked = true
		return step
	})
	f.members.add(all)
	switch {
	case settled || !f.isOver(all):
		return nodes.Get(group.ID)
	case f.w.gate.failingFast(f):
		return nodes.Finish(group.ID, workflow.Failed, f.closedMessage())
	case all.failed != nil:
		return nodes.Finish(group.ID, workflow.Failed, reason.ChildFailed(all.failed.ID))
	case all.notStarted:
		return nodes.Finish(group.ID, workflow.Failed, f.closedMessage())
	}
	return nodes.Finish(group.ID, workflow.Succeeded, "")
}

// runStep runs a step or its items, which are children of the group itself.
// What it reports as failed is a failure that continueOn does not cover.
func runStep(c *call, groupID string) (result summary) {
	f, nodes := c.frame, c.frame.w.Workflow.Nodes
	if !c.Step.Loops() {
		result = runMember(c, c.Step.Hooks)
	} else if standIn := nodes.Find(c.name); standIn != nil {
		result = summarize(standIn, wait.For{})
	} else if l, instead := openLoop(c, nodes.Loop(groupID, c.name).Begun()); l == nil {
		result = instead
	} else {
		result = l.run(groupID, c.Step.Hooks)
		if result.failed != nil && f.excuses(c.Step, result.failed.Phase) {
			result.failed = result.firstFault
		}
	}
	if result.failed != nil && f.excuses(c.Step, result.failed.Phase) {
		result.failed = nil
	}
	return result
}
