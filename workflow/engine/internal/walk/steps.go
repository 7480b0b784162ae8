package walk

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// runSteps runs groups one after another, and the steps of each group together.
func runSteps(e *execution) wait.For {
	work := e.w.Templates.Work(e.Resource, e.Template) // before the frame replaces a template whose names hold tags
	f, err := newFrame(e)
	if err != nil {
		return e.waitOrFail(err)
	}
	w, nodes := e.w, e.w.Workflow.Nodes
	groups, waits := runGroups(f)
	var progress graph.Progress
	var last []string // the ID of the last group, if there is one
	for i, share := range work.Groups {
		if i < len(groups) {
			share, last = w.share(groups[i]), append(last[:0], groups[i].ID)
		}
		progress = progress.Plus(share)
	}
	nodes.SetProgress(f.Node.ID, progress)
	switch n := len(groups); {
	case n > 0 && groups[n-1].Phase.Unsuccessful():
		return f.fail(workflow.Failed, groups[n-1].Message, last...)
	case n > 0 && !groups[n-1].Phase.Settled():
		return f.members.waits
	case n == len(f.Template.Steps) || f.members.lostDaemon != nil:
		return f.succeed(last...)
	case w.gate.closed(f):
		return f.fail(workflow.Failed, f.closedMessage(), last...)
	}
	return f.members.waits.And(waits)
}

// runGroups returns the groups that have begun, up to the first that has not succeeded, and what keeps the next from beginning.
func runGroups(f *frame) (groups []*workflow.Node, _ wait.For) {
	w, nodes := f.w, f.w.Workflow.Nodes
	for i, steps := range f.Template.Steps {
		name := nodename.Group(f.Node.Name, i)
		group := nodes.Find(name)
		if group == nil {
			c := f.newCall(name, under(f.Node.ID))
			if i > 0 {
				c.parents = func() []string { return nodes.Outbound(groups[i-1].ID) }
			}
			if f.members.lostDaemon != nil || !w.gate.mayBegin(c) {
				return groups, w.gate.suspension(c)
			}
			group = w.add(c, w.newNode(c, workflow.NodeStepGroup, workflow.Running))
		}
		group = runGroup(f, group, steps)
		groups = append(groups, group)
		if group.Phase.Unsuccessful() || !group.Phase.Settled() {
			// A retry may have reopened later groups too. No walk reaches them for now, so they must not seem to run.
			if next := nodes.Find(nodename.Group(f.Node.Name, i+1)); next != nil {
				nodes.PutAsideFrom(f.Node, next.ID)
			}
			break
		}
	}
	return groups, wait.For{}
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
			step = f.expect(c.Step, runStep(c, group.ID))
		}
		step.walked = true
		return step
	})
	f.members.add(all)
	nodes.SetProgress(group.ID, all.progress)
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
		result = f.summarizeMember(c.Step, standIn, wait.For{})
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
