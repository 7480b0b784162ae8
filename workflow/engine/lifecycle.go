package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// maxGrowth bounds the memory that the new nodes of one pass may take.
const maxGrowth = workflow.MaxNodesSize / 2

// advance walks the graph until a walk moves nothing.
func (p *pass) advance() {
	switch status := &p.wf.Status; {
	case status.Phase.Finished():
	case status.OffloadNodeStatusVersion != "":
		p.abort(workflow.Error, "status.offloadNodeStatusVersion: nodes offloaded to a database are not supported")
	case status.Phase != workflow.Running && !p.start() && !status.Phase.Finished():
		return
	}
	if p.checkUnchanged(); len(p.needs.Templates) > 0 || p.over() || !p.starting && p.globals.awaitConfigMaps() || p.awaitTaskResults() {
		return
	}
	for !p.over() {
		moves := p.moves
		p.walkOnce()
		switch {
		case p.overgrown():
			p.graph = newGraph(p.wf.Name, p.stored, p.now)
			p.giveUp(fmt.Sprintf("the workflow is too large: it grew past %d nodes, or by more than %d MiB at once",
				workflow.MaxNodes, maxGrowth>>20))
		case p.moves != moves:
			p.impatient = false
		case p.waiting || p.over():
			return
		case p.late && !p.impatient:
			p.impatient = true
		default:
			p.giveUp("the workflow cannot go on: no unfinished node waits for a pod, a timer or a person; were its spec or status edited?")
		}
	}
}

// over reports whether there is nothing left to walk.
func (p *pass) over() bool { return p.wf.Status.Phase.Finished() && !p.cleanupDue() }

func (p *pass) walkOnce() {
	p.round = round{}
	p.cleanup = p.newCleanup()
	if !p.wf.Status.Phase.Finished() {
		p.detectHalt()
		p.runWorkflow()
	}
	if p.cleanup != nil {
		p.cleanup.run()
	}
}

// giveUp ends the workflow, or if that has ended, its cleanup.
func (p *pass) giveUp(message string) {
	if p.wf.Status.Phase.Finished() {
		p.abandonCleanup(message)
	} else {
		p.abortSafely(message)
	}
}

func (p *pass) overgrown() bool { return len(p.nodes) > workflow.MaxNodes || p.grown > maxGrowth }

// runWorkflow drives the entrypoint, then the workflow's hooks and exit handler.
func (p *pass) runWorkflow() {
	spec := &p.wf.Spec
	root := p.run(&call{name: p.wf.Name, target: target{name: spec.Entrypoint}, arguments: p.workflowArguments, scope: p.globals})
	if root == nil {
		if p.halt != nil {
			p.abort(p.halt.phase, p.halt.message)
		}
		return
	}
	hooks := &hooked{nodeID: root.ID, hooks: spec.Hooks, onExit: spec.OnExit, scope: p.globals, detachedExit: true}
	if p.ranUnseen(root) || p.starting && root.Phase.Finished() {
		hooks.whileRunning = overlay{tmpl.Vars{"workflow.status": string(workflow.Running)}, p.globals}
	}
	exit, done := p.runHooks(hooks)
	if !done || p.suspended() || p.awaitSettling() {
		return
	}
	phase, message := workflowOutcome(root)
	if phase == workflow.Succeeded && exit != nil && exit.Phase.Unsuccessful() {
		phase, message = exit.Phase, exit.Message
		if exit.Type == workflow.NodeSkipped {
			message = exitErrorPrefix + message
		}
	}
	if phase != workflow.Succeeded && spec.Shutdown != "" {
		phase, message = workflow.Failed, stoppedMessage(spec.Shutdown)
	}
	if phase != workflow.Succeeded && message == "" && p.halt != nil {
		message = p.halt.message // a failed DAG has none of its own
	}
	if abort := p.aborting(); abort != nil {
		phase, message = abort.phase, abort.message
	}
	p.complete(phase, message)
}

func workflowOutcome(root *workflow.Node) (workflow.Phase, string) {
	switch {
	case root.Type == workflow.NodeSkipped && root.Phase == workflow.Error:
		return workflow.Error, entryErrorPrefix + root.Message
	case root.Phase.Unsuccessful():
		return root.Phase, root.Message
	case root.Phase.Settled():
		return workflow.Succeeded, ""
	}
	return workflow.Running, ""
}

const abortedMessage = "the workflow was aborted"

func (p *pass) abort(phase workflow.Phase, message string) {
	if p.wf.Status.StartedAt.IsZero() {
		p.wf.Status.StartedAt = p.now
	}
	p.endUnsettled("", phase, abortedMessage)
	p.complete(phase, message)
}

func (p *pass) complete(phase workflow.Phase, message string) {
	p.dropDormant()
	p.noteCondition(workflow.ConditionAborting, "") // or a client's retry would be halted by it
	p.endUnsettled("", workflow.Error, "the workflow ended without this node")
	status := &p.wf.Status
	status.Phase, status.Message, status.FinishedAt = phase, clip(message), p.now
	p.discardBelongings()
	p.changed(Advanced)
	p.round = round{}
	p.moves++ // a cleanup may follow
}

// endUnsettled ends the unsettled nodes inside the node of that name, or if it is empty, all but a cleanup's.
func (p *pass) endUnsettled(name string, phase workflow.Phase, message string) {
	var ids []string
	for id, node := range p.nodes {
		rest, inside := strings.CutPrefix(node.Name, name)
		inside = name == "" && !p.inCleanup(node) || name != "" && inside && rest != "" && strings.ContainsRune(".[(", rune(rest[0]))
		// A node's own hooks watch it from outside, and run on.
		inside = inside && (name == "" || !strings.HasPrefix(rest, hookInfix))
		if inside && !node.Phase.Settled() && !dormant(node) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	for _, id := range ids {
		p.setPhase(id, phase, message)
	}
}
