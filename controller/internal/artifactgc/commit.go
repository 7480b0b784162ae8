package artifactgc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// conditionPending says what the deletion of a workflow waits for.
	conditionPending workflow.ConditionType = "ArtifactGCPending"

	reasonFailed    = "ArtifactGCFailed"
	reasonAbandoned = "ArtifactGCAbandoned"
)

// commit stores what the reconcile has learned, and reports whether that is now so.
// With later, something waits for the deletion.
func (r *reconciliation) commit(ctx context.Context, later bool) (bool, error) {
	before := r.version.Workflow
	next := *before
	next.Status.Nodes = marked(before.Status.Nodes, r.deleted)

	busy := r.waiting != "" || r.more
	failure := r.failure()
	if failure != "" || !busy { // a failure stands while it is tried again
		next.Status.Conditions = withCondition(next.Status.Conditions, workflow.ConditionArtifactGCError, failure)
	}
	newFailure := failure != "" && !slices.Equal(next.Status.Conditions, before.Status.Conditions)
	if r.deleting() {
		next.Status.Conditions = withCondition(next.Status.Conditions, conditionPending, r.waiting)
	}
	done := !busy && !later && (failure == "" || workflowPolicy(before).ForceFinalizerRemoval)
	if done {
		next.Finalizers = r.object.WithoutFinalizers(workflow.ArtifactGCFinalizer).Finalizers
	}

	recouped := r.noteProgress(&next.Status, !busy && failure == "")

	switch {
	case r.version.StatusErr != nil: // it cannot take a condition, so only the event tells
		if done {
			return false, r.abandon(ctx, failure)
		}
		r.config.Warn(before, reasonFailed, failure)
		return false, nil
	case !done && len(r.deleted) == 0 && !recouped && slices.Equal(next.Status.Conditions, before.Status.Conditions):
		return true, nil
	}
	version, err := r.version.Next(&next, false, nil)
	if err != nil {
		return false, err
	}
	written, err := r.write(ctx, version)
	if written && newFailure {
		r.config.Warn(&next, reasonFailed, failure)
	}
	return written, err
}

// noteProgress brings artifactGCStatus up to date, and reports whether it has gained a pod. With finished, nothing due is left.
func (r *reconciliation) noteProgress(status *workflow.Status, finished bool) (gained bool) {
	progress := cmp.Or(status.ArtifactGCStatus.DeepCopy(), &workflow.ArtifactGCStatus{})
	for _, pod := range r.recouped {
		gained = gained || !progress.PodsRecouped[pod]
		lazymap.Set(&progress.PodsRecouped, pod, true)
	}
	if finished {
		lazymap.Set(&progress.StrategiesProcessed, workflow.ArtifactGCOnCompletion, true)
	}
	if finished && r.deleting() {
		lazymap.Set(&progress.StrategiesProcessed, workflow.ArtifactGCOnDeletion, true)
	}
	status.ArtifactGCStatus = progress
	return gained
}

func (r *reconciliation) failure() string {
	switch len(r.failures) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("%.1000s", r.failures[0])
	}
	return fmt.Sprintf("%.1000s (and %d more failures)", r.failures[0], len(r.failures)-1)
}

// abandon removes the finalizer without a look at the spec or the status.
func (r *reconciliation) abandon(ctx context.Context, why string) error {
	next := r.object.WithoutFinalizers(workflow.ArtifactGCFinalizer)
	written, err := r.write(ctx, &stored.Version{Object: next, Workflow: &workflow.Workflow{}})
	if written {
		r.config.Warn(&workflow.Workflow{ObjectMeta: r.object.ObjectMeta}, reasonAbandoned, why)
	}
	return err
}

func (r *reconciliation) write(ctx context.Context, version *stored.Version) (bool, error) {
	switch err := r.config.Client.Update(ctx, version); {
	case err == nil:
		return true, nil
	case apierrors.IsConflict(err):
		r.names.Add(r.name)
	case !apierrors.IsNotFound(err):
		return false, fmt.Errorf("storing the workflow: %w", err)
	}
	return false, nil
}

// marked copies the nodes that it changes, which is how the encoder knows them.
func marked(nodes workflow.Nodes, deleted []item) workflow.Nodes {
	next := maps.Clone(nodes)
	for _, it := range deleted {
		if next[it.nodeID] == nodes[it.nodeID] {
			next[it.nodeID] = nodes[it.nodeID].DeepCopy()
		}
		next[it.nodeID].Outputs.Artifacts[it.index].Deleted = true
	}
	return next
}

// withCondition returns a copy in which the condition has that message, or is absent if the message is empty.
func withCondition(conditions []workflow.Condition, kind workflow.ConditionType, message string) []workflow.Condition {
	conditions = slices.Clone(conditions)
	sameKind := func(c workflow.Condition) bool { return c.Type == kind }
	if message == "" {
		return slices.DeleteFunc(conditions, sameKind)
	}
	condition := workflow.Condition{Type: kind, Status: metav1.ConditionTrue, Message: message}
	if i := slices.IndexFunc(conditions, sameKind); i >= 0 {
		conditions[i] = condition
		return conditions
	}
	return append(conditions, condition)
}
