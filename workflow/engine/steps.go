package engine

import (
	"fmt"

	"github.com/tiphys-io/tiphys/workflow"
)

// runSteps runs groups one after another, and the steps of each group together.
func (p *pass) runSteps(s *templateScope) {
	f := p.newFrame(s)
	if f == nil {
		return
	}
	var last *workflow.Node
	exits := func() []string {
		if last == nil {
			return nil
		}
		return p.exits(last.ID)
	}
	for i, steps := range f.template.Steps {
		c := &call{name: f.call.name + groupSuffix(i), frame: f, onExit: f.call.onExit}
		group := p.find(c.name)
		if group == nil {
			if f.lostDaemon != nil {
				break
			}
			if !p.mayBegin(c) {
				if p.closed(f) {
					f.fail(workflow.Failed, f.closedMessage(), exits)
				}
				return
			}
			parents := exits()
			if last == nil {
				parents = []string{f.nodeID}
			}
			group = p.add(p.newNode(c, workflow.NodeStepGroup, workflow.Running), parents)
		}
		if !group.Phase.Settled() {
			group = p.runGroup(f, group.ID, steps)
		} else if p.census(f.nodeID).daemons > 0 {
			p.tendDaemons(f, group.ID, steps)
		}
		if last = group; group.Phase.Unsuccessful() {
			f.fail(workflow.Failed, group.Message, exits)
			return
		} else if !group.Phase.Settled() {
			return
		}
	}
	f.succeed(exits)
}

// tendDaemons drives the daemons that have outlived their group.
func (p *pass) tendDaemons(f *frame, groupID string, steps []workflow.Step) {
	for i := range steps {
		if c := f.newCall(&steps[i], under(groupID)); p.leftDaemons(c, groupID) {
			p.runStep(c, groupID)
		}
	}
}

func (p *pass) runGroup(f *frame, groupID string, steps []workflow.Step) *workflow.Node {
	var all standing
	for i := range steps {
		step := &steps[i]
		all.merge(p.runStep(f.newCall(step, under(groupID)), groupID))
	}
	switch {
	case !all.over(f):
		return p.nodes[groupID]
	case p.failingFast(f):
		return p.finish(groupID, workflow.Failed, f.closedMessage())
	case all.failed != nil:
		return p.finish(groupID, workflow.Failed, fmt.Sprintf("child '%s' failed", all.failed.ID))
	case all.unborn:
		return p.finish(groupID, workflow.Failed, f.closedMessage())
	}
	return p.finish(groupID, workflow.Succeeded, "")
}

// runStep runs a step or its items, which hang directly off the group.
// What it reports as failed is a failure that continueOn does not cover.
func (p *pass) runStep(c *call, groupID string) standing {
	var all standing
	note := func(s standing) {
		if s.failed != nil && c.frame.excuses(c.step, s.failed.Phase) {
			s.failed = nil
		}
		all.merge(s)
	}
	if !c.step.Loops() {
		note(p.invoke(c, c.step.Hooks))
		return all
	}
	node := p.find(c.name)
	if node == nil {
		begun := p.itemNodes(groupID, c.name)
		var items itemList
		if items, node = p.openLoop(c, len(begun) > 0); items != nil {
			p.runItems(c, items, begun, c.step.Hooks, note)
			return all
		}
	}
	note(standingOf(node))
	return all
}
