package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// runTaskGroup runs a task's items under a node of their own.
func (p *pass) runTaskGroup(c *call) *workflow.Node {
	group := p.find(c.name)
	if group != nil && group.Phase.Settled() && !p.leftDaemons(c, group.ID) {
		return group
	}
	items, standIn := p.openLoop(c, group != nil)
	if items == nil {
		return standIn
	}
	if group == nil {
		group = p.add(p.newNode(c, workflow.NodeTaskGroup, workflow.Running), c.parentIDs())
	}
	loop := *c
	loop.parents = under(group.ID)
	// Each item has its own exit handler; the other hooks watch the group.
	var hooks map[string]workflow.Hook
	if exit, ok := c.step.Hooks[workflow.ExitHook]; ok {
		hooks = map[string]workflow.Hook{workflow.ExitHook: exit}
	}
	var all standing
	p.runItems(&loop, items, p.itemNodes(group.ID, c.name), hooks, func(s standing) {
		all.merge(s)
		if s.failed != nil && !continuesOn(c.step, s.failed.Phase) {
			all.failed = s.failed // an item that continueOn covers must not hide one that it does not
		}
	})
	switch {
	case !all.over(c.frame):
		return p.nodes[group.ID]
	case all.failed != nil:
		return p.finish(group.ID, all.failed.Phase, "")
	case all.unborn:
		return p.finish(group.ID, workflow.Failed, c.frame.closedMessage())
	}
	return p.finish(group.ID, workflow.Succeeded, "")
}

// runGroupHooks runs the hooks of a task group. Its exit handler runs once
// more for the group as a whole, unless it is written for an item.
func (p *pass) runGroupHooks(c *call, group *workflow.Node) bool {
	hooks := c.step.Hooks
	if exit, ok := hooks[workflow.ExitHook]; ok && usesItem(&exit) {
		hooks = maps.Clone(hooks)
		delete(hooks, workflow.ExitHook)
	}
	return p.runMemberHooks(c, c.scope, group, hooks)
}

func usesItem(hook *workflow.Hook) bool {
	// Text that does not parse is reported where it is used.
	references, _ := tmpl.ExpressionReferences(hook.Expression)
	tmpl.Strings(hook, func(_, text string) {
		more, _ := tmpl.References(text)
		references = append(slices.Clip(references), more...)
	})
	return slices.ContainsFunc(references, func(r tmpl.Reference) bool {
		return r.Name == "item" || strings.HasPrefix(r.Name, "item.")
	})
}
