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
	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// conditionPending says what the deletion of a workflow waits for.
	conditionPending workflow.ConditionType = "ArtifactGCPending"

	reasonFailed    = "ArtifactGCFailed"
	reasonAbandoned = "ArtifactGCAbandoned"
)

// commit stores what the pass has learned, and reports whether that is now so. With later, something waits for the deletion.
func (p *pass) commit(ctx context.Context, later bool) (bool, error) {
	before := p.version.Workflow
	next := *before
	next.Status.Nodes = marked(before.Status.Nodes, p.deleted)

	busy, failure := p.waiting != "" || p.more, p.failure()
	if failure != "" || !busy { // a failure stands while it is tried again
		next.Status.Conditions = withCondition(next.Status.Conditions, workflow.ConditionArtifactGCError, failure)
	}
	newFailure := failure != "" && !slices.Equal(next.Status.Conditions, before.Status.Conditions)
	if p.deleting() {
		next.Status.Conditions = withCondition(next.Status.Conditions, conditionPending, p.waiting)
	}
	done := !busy && !later && (failure == "" || workflowPolicy(before).ForceFinalizerRemoval)
	if done {
		next.Finalizers = withoutFinalizer(before.Finalizers)
	}

	recouped := p.noteProgress(&next.Status, !busy && failure == "")

	switch {
	case p.version.StatusErr != nil: // it cannot take a condition, so only the event tells
		if done {
			return false, p.abandon(ctx, failure)
		}
		p.config.Warn(before, reasonFailed, failure)
		return false, nil
	case !done && len(p.deleted) == 0 && !recouped && slices.Equal(next.Status.Conditions, before.Status.Conditions):
		return true, nil
	}
	version, err := p.version.Next(&next, false)
	if err != nil {
		return false, err
	}
	written, err := p.write(ctx, version)
	if written && newFailure {
		p.config.Warn(&next, reasonFailed, failure)
	}
	return written, err
}

// noteProgress brings artifactGCStatus up to date, and reports whether it has gained a pod. With finished, nothing due is left.
func (p *pass) noteProgress(status *workflow.Status, finished bool) (gained bool) {
	progress := cmp.Or(status.ArtifactGCStatus.DeepCopy(), &workflow.ArtifactGCStatus{})
	for _, pod := range p.recouped {
		gained = gained || !progress.PodsRecouped[pod]
		lazymap.Set(&progress.PodsRecouped, pod, true)
	}
	if finished {
		lazymap.Set(&progress.StrategiesProcessed, workflow.ArtifactGCOnCompletion, true)
	}
	if finished && p.deleting() {
		lazymap.Set(&progress.StrategiesProcessed, workflow.ArtifactGCOnDeletion, true)
	}
	status.ArtifactGCStatus = progress
	return gained
}

func (p *pass) failure() string {
	switch len(p.failures) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("%.1000s", p.failures[0])
	}
	return fmt.Sprintf("%.1000s (and %d more failures)", p.failures[0], len(p.failures)-1)
}

// abandon removes the finalizer without a look at the spec or the status.
func (p *pass) abandon(ctx context.Context, why string) error {
	next := *p.object
	next.Finalizers = withoutFinalizer(next.Finalizers)
	written, err := p.write(ctx, &stored.Version{Object: &next, Workflow: &workflow.Workflow{}})
	if written {
		p.config.Warn(&workflow.Workflow{ObjectMeta: p.object.ObjectMeta}, reasonAbandoned, why)
	}
	return err
}

func (p *pass) write(ctx context.Context, version *stored.Version) (bool, error) {
	switch err := p.config.Client.Update(ctx, version); {
	case err == nil:
		return true, nil
	case apierrors.IsConflict(err):
		p.names.Add(p.name)
	case !apierrors.IsNotFound(err):
		return false, fmt.Errorf("storing the workflow: %w", err)
	}
	return false, nil
}

func withoutFinalizer(finalizers []string) []string {
	return slices.DeleteFunc(slices.Clone(finalizers), func(finalizer string) bool { return finalizer == workflow.ArtifactGCFinalizer })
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
