package draft

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// InCleanup reports whether a node belongs to the cleanup that follows a deletion.
func (d *Draft) InCleanup(node *workflow.Node) bool { return nodename.InCleanup(d.Name, node.Name) }

// Abort ends the workflow and each of its unsettled nodes at once, and runs no exit handler.
func (d *Draft) Abort(phase workflow.Phase, message string) {
	if d.Status.StartedAt.IsZero() {
		d.EditStatus().StartedAt = d.Timestamp()
	}
	d.endNodes(phase, reason.Aborted.Message())
	d.Finish(phase, message)
}

// Finish gives the workflow its final phase.
func (d *Draft) Finish(phase workflow.Phase, message string) {
	graph.DropDormant(d.Nodes)
	// Either condition would halt a client's retry.
	d.SetCondition(workflow.ConditionAborting, "")
	d.SetCondition(workflow.ConditionTooLarge, "")
	d.endNodes(workflow.Error, "the workflow ended without this node")
	status := d.EditStatus()
	status.Phase = phase
	status.Message = reason.Clip(message)
	status.FinishedAt = d.Timestamp()
	if len(d.Nodes.All()) > 0 {
		status.Progress = graph.ParseProgress(status.Progress).Ended(phase).String()
	}
}

func (d *Draft) endNodes(phase workflow.Phase, message string) {
	d.Nodes.EndAll(func(node *workflow.Node) bool { return !d.InCleanup(node) }, phase, message)
}

// RefusedAtStart reports whether the workflow has ended without running anything.
func (d *Draft) RefusedAtStart() bool {
	return d.Status.FindCondition(workflow.ConditionSpecError) != nil ||
		d.Status.Phase.Finished() && len(d.Nodes.All()) == 0 && d.Annotations[workflow.AnnotationRun] == ""
}

// Summarize brings the totals and the conditions that follow from the nodes up to date.
func (d *Draft) Summarize() {
	totals := d.Nodes.Summarize()
	d.Status.Progress = graph.ParseProgress(d.Status.Progress).String()
	if !maps.Equal(d.Status.ResourcesDuration, totals.Resources) {
		d.Status.ResourcesDuration = totals.Resources
	}
	running := workflow.Condition{Type: workflow.ConditionPodRunning, Status: metav1.ConditionFalse}
	if totals.RunningPods > 0 {
		running.Status = metav1.ConditionTrue
	}
	d.Status.Conditions = withCondition(d.Status.Conditions, running)
	completed := workflow.Condition{Type: workflow.ConditionCompleted, Status: metav1.ConditionTrue}
	if d.Status.Phase.Finished() && !slices.Contains(d.Status.Conditions, completed) {
		d.EditStatus().Conditions = withCondition(d.Status.Conditions, completed)
	}
}

// These begin the message of a workflow whose entrypoint or exit handler could not be started. The words are Argo's.
const (
	EntryErrorPrefix = "error in entry template execution: "
	ExitErrorPrefix  = "error in exit template execution: "
)

// Outcome returns the phase and the message that the entrypoint's node gives the workflow so far.
func (d *Draft) Outcome() (workflow.Phase, string) {
	switch root := d.Nodes.Find(d.Name); {
	case root == nil || !root.Phase.Settled():
		return workflow.Running, ""
	case root.Type == workflow.NodeSkipped && root.Phase == workflow.Error:
		return workflow.Error, EntryErrorPrefix + root.Message
	case root.Phase.Unsuccessful():
		return root.Phase, root.Message
	}
	return workflow.Succeeded, ""
}
