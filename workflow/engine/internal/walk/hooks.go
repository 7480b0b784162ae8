package walk

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/podnode"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

var hookFlag = &workflow.NodeFlag{Hooked: true}

// hooks are those that watch one node: the entrypoint's, or a step's or a task's.
type hooks struct {
	*Walker
	watched *call
	nodeID  string
	hooks   map[string]workflow.Hook
	// onExit is the short form of the exit hook. Like one that has no arguments, it gets the workflow's.
	onExit string

	scope tmpl.Scope
	// ownOutputs begins the names of the node's output parameters, if it is a step or a task.
	ownOutputs string
	// whileRunning is the scope as it was while the node ran, if no step of the engine saw that.
	whileRunning tmpl.Scope
}

// runMemberHooks runs the hooks of a step or a task. Its summary is running until the node and they are done.
func runMemberHooks(c *call, variables tmpl.Scope, node *workflow.Node, written map[string]workflow.Hook) summary {
	if len(written) == 0 && c.Step.OnExit == "" {
		return summary{running: !graph.Unblocks(node)}
	}
	w := c.frame.w
	if graph.Outcome(node) == workflow.Skipped && c.frame.Template.DAG == nil {
		// Argo runs no hook of a skipped step, so only one that asks for that phase is meant for it.
		written = maps.Clone(written)
		maps.DeleteFunc(written, func(name string, hook workflow.Hook) bool {
			begun := w.Workflow.Nodes.Find(nodename.Hook(node.Name, name)) != nil
			return !begun && !strings.Contains(hook.Expression, string(workflow.Skipped))
		})
	}
	self := c.frame.Layout.Root + "." + c.Step.Name
	h := &hooks{
		Walker: w, watched: c, nodeID: node.ID, hooks: written, onExit: c.Step.OnExit,
		scope: variables, ownOutputs: self + ".outputs.parameters.",
	}
	if w.ranUnseen(node) {
		h.whileRunning = scope.Overlay{Top: tmpl.Vars{self + ".status": string(workflow.Running)}, Base: variables}
	}
	_, result := h.runAll()
	return result
}

// ranUnseen reports whether a pod went from Pending to its end between two steps of
// the engine. Whether a hook on Running fires must not depend on that race.
func (w *Walker) ranUnseen(node *workflow.Node) bool {
	stored := w.Workflow.Nodes.Stored(node.ID)
	return stored != nil && stored.Phase == workflow.Pending && node.Phase.Finished() &&
		node.Outputs != nil && node.Outputs.ExitCode != nil
}

// runAll runs the exit handler last, and returns its node if it has one.
// The summary is running until the watched node and all its hooks are done.
func (h *hooks) runAll() (exit *workflow.Node, all summary) {
	node := h.Workflow.Nodes.Get(h.nodeID)
	ofWorkflow := h.watched.frame == nil
	all.running = !node.Phase.Settled() && (ofWorkflow || !graph.IsReadyDaemon(node))
	for _, name := range slices.Sorted(maps.Keys(h.hooks)) {
		if hook := h.hooks[name]; name != workflow.ExitHook {
			_, result := h.runOne(h.newCall(nodename.Hook(node.Name, name), &hook), hook.Expression)
			all.add(result)
		}
	}
	hook, hasExit := templates.ExitHook(h.onExit, h.hooks)
	if all.running && hasExit && hook.Expression == "" {
		all.progress = all.progress.Plus(h.expectHook(templates.OfHook(&hook)))
	}
	if all.running || !hasExit || !node.Phase.Finished() && !ofWorkflow {
		return nil, all
	}
	c := h.newCall(nodename.Exit(node.Name), &hook)
	c.inExitHandler = true
	if len(hook.Arguments.Parameters)+len(hook.Arguments.Artifacts) == 0 {
		c.Arguments = nil
	}
	if ofWorkflow { // its exit handler is a second root of the graph
		c.parents = nil
	}
	if h.Workflow.Nodes.Find(c.name) == nil && h.gate.halt(c) == nil {
		if _, inspection := podnode.AwaitInspection(h.State); inspection.Any() {
			all.add(summary{running: true, waits: inspection, progress: h.expectHook(c.target)})
			return nil, all
		}
	}
	h.whileRunning = nil
	exit, result := h.runOne(c, hook.Expression)
	all.add(result)
	return exit, all
}

func (h *hooks) newCall(name string, hook *workflow.Hook) *call {
	return &call{
		Caller: scope.Caller{
			Scope: h.Values.Lenient(h.scope, h.ownOutputs), Arguments: &hook.Arguments, Frame: h.watched.Frame, InHook: true,
		},
		tree: h.watched.tree, frame: h.watched.frame, inExitHandler: h.watched.inExitHandler,
		name: name, target: templates.OfHook(hook), parents: under(h.nodeID), flag: hookFlag,
	}
}

// runOne fires a hook if its time has come. The summary is running if there is anything to wait for.
func (h *hooks) runOne(c *call, expression string) (*workflow.Node, summary) {
	var node *workflow.Node
	var waits wait.For
	fires, err := h.fires(c, expression)
	switch {
	case err == nil && !fires:
		return nil, summary{}
	case err == nil:
		node, waits = h.run(c)
	case !h.Workflow.Nodes.Get(h.nodeID).Phase.Settled(): // it may yet give the expression what it lacks
	case !h.gate.mayBegin(c):
		waits = h.gate.suspension(c)
	default:
		node, waits = h.refuse(c, fmt.Errorf("expression: %w", err))
	}
	result := summary{running: node == nil || !node.Phase.Settled(), waits: waits}
	if node != nil {
		result.progress = h.share(node)
	} else if err == nil {
		result.progress = h.expectHook(c.target)
	}
	return node, result
}

// fires reports whether a hook has begun, or is to begin now.
func (h *hooks) fires(c *call, expression string) (bool, error) {
	switch {
	case h.Workflow.Nodes.Find(c.name) != nil:
		return true, nil
	case h.gate.halt(c) != nil:
		return false, nil
	case expression == "":
		return true, nil
	}
	// No later step of the engine will know what this one saw, so such a hook starts now or never.
	if h.whileRunning != nil && h.gate.mayBegin(c) && h.hasRoom(c) {
		if fires, err := scope.Bool(expression, h.whileRunning); err == nil && fires {
			return true, nil
		}
	}
	return scope.Bool(expression, h.scope)
}
