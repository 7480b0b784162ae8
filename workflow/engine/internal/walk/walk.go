// Package walk moves a workflow's nodes as far as they can go, from its entrypoint down.
//
// A step or a task makes a call: one for each item of its loop (loop.go), if its `when` holds (member.go), and
// followed by its hooks (hooks.go). A call begins when the gate lets it (gate.go). Its node then passes through the
// layers (layers.go), and ends in the handler of its type: steps.go, dag.go, retry.go, suspend.go or package podnode.
// Each of those returns what it waits for. A walk passes over the quiet parts of a wide loop, group or DAG (spans.go).
package walk

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/halt"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/podnode"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// Walker walks one workflow, again and again during one step of the engine.
type Walker struct {
	*state.State
	Agent   *podnode.AgentPod
	gate    gate
	execute handler

	// These are kept from one walk to the next.
	memory *Memory
	// remembers is set if the memory will serve later steps too.
	remembers bool
	built     map[string]*corev1.Pod
	// retiring has the IDs of the Steps and DAG nodes that wait only for their daemons to end.
	retiring map[string]bool

	// span is the innermost that is being visited, or nil.
	span *span
}

// New returns a walker that has yet to walk. With a nil memory, each walk visits every unsettled node.
func New(s *state.State, memory *Memory) *Walker {
	return &Walker{
		State: s, Agent: podnode.FindAgentPod(s),
		gate: gate{s}, execute: layered(runBody), memory: cmp.Or(memory, &Memory{}), remembers: memory != nil,
		built: map[string]*corev1.Pod{}, retiring: map[string]bool{},
	}
}

// Moves counts the changes so far that may let another walk get further.
func (w *Walker) Moves() int { return w.Workflow.Moves() + len(w.retiring) }

// tree is what all the calls under one root have in common. It does not change.
type tree struct {
	root string
	// halt is nil in a cleanup, which has to run although the workflow is halted.
	halt *halt.Halt
	// spare names a template whose running pods the halt leaves alone.
	spare   string
	cleanup *podnode.Cleanup
}

// Cleanup walks one try at the cleanup of a deleted workflow, and returns its node if it has one.
func (w *Walker) Cleanup(name string, cleanup *podnode.Cleanup) (*workflow.Node, wait.For) {
	return w.run(&call{
		Caller: scope.Caller{Scope: w.Values.Globals, InHook: true},
		tree:   &tree{root: name, cleanup: cleanup},
		name:   name, target: templates.Target{Name: cleanup.Template}, flag: hookFlag, inExitHandler: true,
	})
}

// Entrypoint walks the entrypoint and then the workflow's hooks and exit handler. When all are done it finishes the workflow.
// The halt may be nil, and spare "".
func (w *Walker) Entrypoint(halted *halt.Halt, spare string) wait.For {
	wf, globals := w.Workflow, w.Values.Globals
	c := &call{
		Caller: scope.Caller{Scope: globals},
		tree:   &tree{root: wf.Name, halt: halted, spare: spare},
		name:   wf.Name, target: templates.Target{Name: wf.Spec.Entrypoint},
	}
	w.memory.forgetUnless(len(wf.Status.StoredTemplates))
	root, waits := w.run(c)
	if root == nil {
		if halted := w.gate.anyHalt(c); halted != nil {
			wf.Abort(halted.Phase, halted.Message)
		}
		return waits
	}
	h := &hooks{Walker: w, watched: c, nodeID: root.ID, hooks: wf.Spec.Hooks, onExit: wf.Spec.OnExit, scope: globals}
	if w.ranUnseen(root) || wf.Starting && root.Phase.Finished() {
		h.whileRunning = scope.Overlay{Top: tmpl.Vars{"workflow.status": string(workflow.Running)}, Base: globals}
	}
	exit, hooked := h.runAll()
	waits = waits.And(hooked.waits)
	wf.Status.Progress = w.share(root).Plus(hooked.progress).String() // it is stored with the changes that it follows from
	if hooked.running {
		return waits
	}
	if suspension := w.gate.suspension(c); suspension.Any() {
		return waits.And(suspension)
	}
	if statuses := podnode.AwaitStatuses(wf, w.Facts.Pods); statuses.Any() {
		return waits.And(statuses)
	}
	wf.Finish(finalOutcome(wf, exit, w.gate.anyHalt(c)))
	return wait.For{}
}

// finalOutcome returns the phase and the message of a workflow that is done. The exit handler's node and the halt may be nil.
func finalOutcome(wf *draft.Draft, exit *workflow.Node, halted *halt.Halt) (workflow.Phase, string) {
	if abort := halt.Aborting(wf); abort != nil {
		return abort.Phase, abort.Message
	}
	phase, message := wf.Outcome()
	if phase == workflow.Succeeded && exit != nil && exit.Phase.Unsuccessful() {
		phase, message = exit.Phase, exit.Message
		if exit.Type == workflow.NodeSkipped {
			message = draft.ExitErrorPrefix + message
		}
	}
	switch {
	case phase == workflow.Succeeded:
	case wf.Spec.Shutdown != "":
		return workflow.Failed, reason.Stopped(wf.Spec.Shutdown).Message()
	case halted != nil && halted.AtOnce:
		return halted.Phase, halted.Message
	case message == "" && halted != nil:
		return phase, halted.Message // a failed DAG has none of its own
	}
	return phase, message
}
