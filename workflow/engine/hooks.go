package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// hooked is a node and the hooks that watch it.
type hooked struct {
	nodeID string
	hooks  map[string]workflow.Hook
	// onExit is the short form of the exit hook. Like one that has no arguments, it gets the workflow's.
	onExit string
	frame  *frame
	scope  tmpl.Scope
	// ownOutputs begins the names of the node's output parameters, if it is a step or a task.
	ownOutputs string
	// whileRunning is the scope as it was while the node ran, if no pass saw that.
	whileRunning tmpl.Scope
	// detachedExit makes the exit handler a root of the graph, as the workflow's is.
	detachedExit bool
}

// hookInfix follows a node's name in the names of its hooks, but for the exit handler's.
const hookInfix = ".hooks."

var hookFlag = &workflow.NodeFlag{Hooked: true}

// runMemberHooks runs the hooks of a step's or task's node, and reports whether it and they are done.
func (p *pass) runMemberHooks(c *call, scope tmpl.Scope, node *workflow.Node, hooks map[string]workflow.Hook) bool {
	if len(hooks) == 0 && c.step.OnExit == "" {
		return passable(node)
	}
	if outcome(node) == workflow.Skipped && c.frame.template.DAG == nil {
		// Argo runs no hook of a skipped step, so only one that asks for that phase is meant for it.
		hooks = maps.Clone(hooks)
		maps.DeleteFunc(hooks, func(name string, hook workflow.Hook) bool {
			return !strings.Contains(hook.Expression, string(workflow.Skipped)) && p.find(node.Name+hookInfix+name) == nil
		})
	}
	h := &hooked{nodeID: node.ID, hooks: hooks, onExit: c.step.OnExit, frame: c.frame, scope: scope}
	self := c.frame.layout.root + "." + c.step.Name
	h.ownOutputs = self + ".outputs.parameters."
	if p.ranUnseen(node) {
		h.whileRunning = overlay{tmpl.Vars{self + ".status": string(workflow.Running)}, scope}
	}
	_, done := p.runHooks(h)
	return done
}

// ranUnseen reports whether a pod went from Pending to its end between two
// passes. Whether a hook on Running fires must not depend on that race.
func (p *pass) ranUnseen(node *workflow.Node) bool {
	stored := p.stored[node.ID]
	return stored != nil && stored.Phase == workflow.Pending && node.Phase.Finished() &&
		node.Outputs != nil && node.Outputs.ExitCode != nil
}

// runHooks returns the exit handler's node, if any, and whether the watched node and all its hooks are done.
func (p *pass) runHooks(h *hooked) (exit *workflow.Node, done bool) {
	node := p.nodes[h.nodeID]
	done = node.Phase.Settled() || h.frame != nil && serving(node)
	for _, name := range slices.Sorted(maps.Keys(h.hooks)) {
		if hook := h.hooks[name]; name != workflow.ExitHook {
			_, over := p.runHook(h, p.hookCall(h, node.Name+hookInfix+name, hook), hook.Expression)
			done = done && over
		}
	}
	hook, hasExit := h.hooks[workflow.ExitHook]
	if h.onExit != "" {
		hook, hasExit = workflow.Hook{Template: h.onExit}, true
	}
	if !done || !hasExit || !node.Phase.Finished() && !h.detachedExit {
		return nil, done
	}
	c := p.hookCall(h, node.Name+workflow.ExitSuffix, hook)
	c.onExit = true
	if len(hook.Arguments.Parameters)+len(hook.Arguments.Artifacts) == 0 {
		c.arguments = p.workflowArguments
	}
	if h.detachedExit {
		c.parents = nil
	}
	h.whileRunning = nil
	return p.runHook(h, c, hook.Expression)
}

func (p *pass) hookCall(h *hooked, name string, hook workflow.Hook) *call {
	return &call{
		name: name, frame: h.frame, parents: under(h.nodeID), flag: hookFlag,
		onExit: h.frame != nil && h.frame.call.onExit, inHook: true,
		target: hookTarget(&hook), scope: lenient{Scope: h.scope, pass: p, except: h.ownOutputs},
		arguments: func() workflow.Arguments { return hook.Arguments },
	}
}

// runHook fires a hook if its time has come, and reports whether there is nothing to wait for.
func (p *pass) runHook(h *hooked, c *call, expression string) (node *workflow.Node, over bool) {
	if p.find(c.name) == nil {
		if p.halted(c.onExit) {
			return nil, true
		}
		if strings.HasSuffix(c.name, workflow.ExitSuffix) && p.heldByFailedDrain() != "" {
			return nil, false
		}
		fire, err := p.fires(h, c, expression)
		if err != nil {
			// A node that is still running may yet give the expression what it lacks.
			if !p.nodes[h.nodeID].Phase.Settled() || !p.mayBegin(c) {
				return nil, false
			}
			node = p.refuse(c, fmt.Errorf("expression: %w", err))
			return node, node != nil
		}
		if !fire {
			return nil, true
		}
	}
	node = p.run(c)
	return node, node != nil && node.Phase.Settled()
}

func (p *pass) fires(h *hooked, c *call, expression string) (bool, error) {
	if expression == "" {
		return true, nil
	}
	// No later pass will know what this one saw, so such a hook starts now or never.
	if h.whileRunning != nil && p.mayBegin(c) && p.hasRoom(c) {
		if fire, err := holds(expression, h.whileRunning); err == nil && fire {
			return true, nil
		}
	}
	return holds(expression, h.scope)
}
