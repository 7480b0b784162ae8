package walk

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
)

// The progress of a node that holds others is the sum of its calls: the share of each that has a node, and the templates.Work
// of each that has yet to begin. The sum is a part of their summary, so a quiet span costs nothing for it.

// initialProgress is that of a node which is about to be added.
func initialProgress(e *execution, nodeType workflow.NodeType) string {
	if graph.IsLeaf(nodeType) {
		return graph.LeafProgress(e.Template.Metadata.Annotations[workflow.AnnotationProgress]).String()
	}
	return e.w.Templates.Work(e.Resource, e.Template).String()
}

// share is Graph.Share. In a run that Argo's controller began, the figure of a settled node counts its successors too.
func (w *Walker) share(node *workflow.Node) graph.Progress {
	wf := w.Workflow
	holdsOthers := !graph.IsLeaf(node.Type) && node.Type != workflow.NodeSkipped && !node.IsCacheHit()
	if _, ownRun := wf.Annotations[workflow.AnnotationRun]; !ownRun && holdsOthers && node.Phase.Settled() {
		return wf.Nodes.Recount(node)
	}
	return wf.Nodes.Share(node)
}

// memberShare is the share of a step, a task or an item. A failure that continueOn covers leaves nothing to do.
func (w *Walker) memberShare(step *workflow.Step, node *workflow.Node) graph.Progress {
	if !continuesOn(step, node.Phase) {
		return w.share(node)
	}
	if node.Type == workflow.NodeRetry {
		if attempts := w.Workflow.Nodes.Attempts(node); len(attempts) > 0 {
			node = w.Workflow.Nodes.Get(attempts[len(attempts)-1])
		}
	}
	return w.share(node).Full()
}

// expect adds the work of a step or a task to its summary, if nothing of it has begun.
func (f *frame) expect(step *workflow.Step, member summary) summary {
	if member.notStarted && member.items == 0 && member.progress.Total == 0 {
		member.progress = f.w.Templates.OfMember(f.Resource, step).Progress
	}
	return member
}

// expectHook returns the work of a hook that is sure to begin.
func (h *hooks) expectHook(target templates.Target) graph.Progress {
	return h.Templates.OfTarget(h.watched.resource(), target).Progress
}

// showProgress gives a Retry node that of its last attempt. Once it has failed for good, each attempt counts, as in Argo.
func (r *retry) showProgress(failed bool) {
	counted := r.attempts
	if !failed {
		counted = counted[len(counted)-1:]
	}
	var sum graph.Progress
	for _, attempt := range counted {
		sum = sum.Plus(r.w.share(attempt))
	}
	r.w.Workflow.Nodes.SetProgress(r.Node.ID, sum)
}
