package walk

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// runTaskGroup runs a task's items under a node of their own, and then that node's hooks.
func runTaskGroup(c *call) summary {
	items := runTaskItems(c)
	group := c.frame.w.Workflow.Nodes.Find(c.name)
	result := c.frame.summarizeMember(c.Step, group, items.waits)
	result.lostDaemon, result.daemonHooks = items.lostDaemon, items.daemonHooks
	if group == nil {
		return result
	}
	// Each item has had its own exit handler. That runs once more for the group as a whole, unless it is written for an item.
	hooks := c.Step.Hooks
	if exit, ok := hooks[workflow.ExitHook]; ok && usesItem(&exit) {
		hooks = maps.Clone(hooks)
		delete(hooks, workflow.ExitHook)
	}
	result.add(runMemberHooks(c, c.Scope, group, hooks))
	return result
}

// runTaskItems adds the group's node, visits its items, and ends it after them.
func runTaskItems(c *call) (all summary) {
	w, nodes := c.frame.w, c.frame.w.Workflow.Nodes
	group := nodes.Find(c.name)
	if group != nil && group.Phase.Settled() && !hasDaemon(c, group.ID) {
		return all
	}
	l, instead := openLoop(c, group != nil)
	if l == nil {
		return instead
	}
	if group == nil {
		group = w.add(c, w.newNode(c, workflow.NodeTaskGroup, workflow.Running))
	}
	l.call.parents = under(group.ID)
	var hooks map[string]workflow.Hook
	if exit, ok := c.Step.Hooks[workflow.ExitHook]; ok {
		hooks = map[string]workflow.Hook{workflow.ExitHook: exit}
	}
	all = l.run(group.ID, hooks)
	nodes.SetProgress(group.ID, all.progress)
	all.failed = cmp.Or(all.lastFault, all.failed) // an item that continueOn covers must not hide one that it does not
	switch {
	case !c.frame.isOver(all):
	case all.failed != nil:
		nodes.Finish(group.ID, all.failed.Phase, "")
	case all.notStarted:
		nodes.Finish(group.ID, workflow.Failed, c.frame.closedMessage())
	default:
		nodes.Finish(group.ID, workflow.Succeeded, "")
	}
	return all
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
