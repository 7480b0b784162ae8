package reconcile

import (
	"bytes"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// withReusedNodes gives a new memoized resubmit the results that `argo resubmit` has left out: those that
// the workflow before it had reused in its turn. If that one has been deleted, their steps run again.
func (r *reconciliation) withReusedNodes(ctx context.Context, obj *stored.Object) (*stored.Object, error) {
	from := obj.Labels[clientedit.LabelResubmittedFrom]
	if from == "" || !obj.AsSubmitted() || !obj.HasProgress() {
		return obj, nil
	}
	version := stored.Decode(obj)
	if version.StatusErr != nil || version.Workflow.Status.Phase != "" {
		return obj, nil //nolint:nilerr // the reconcile ends the workflow for an unreadable status
	}
	previous, err := r.Client.GetWhole(ctx, cache.NewObjectName(obj.Namespace, from))
	if apierrors.IsNotFound(err) {
		return obj, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading workflow %q, which this one is a copy of: %w", from, err)
	}
	restored := clientedit.RestoreReused(stored.Decode(previous).Workflow, version.Workflow, r.Clock.Now())
	if restored == nil {
		return obj, nil
	}
	next, err := version.Next(restored, false)
	if err != nil {
		return nil, err
	}
	return next.Object, nil
}

// trusted returns a workflow as far as it may be believed. Whoever creates one writes its status too.
//
// Under workflowRestrictions that status is dropped, since it could freeze templates of the author's own. Otherwise its
// nodes are kept, which is how a workflow comes back from a backup, but it must queue for its
// locks and its place like any other.
func (r *Reconciler) trusted(obj *stored.Object) (*stored.Object, error) {
	switch {
	case !obj.AsSubmitted():
		return obj, nil
	case r.Settings.Get().WorkflowRestrictions.TemplateReferencing != "":
		return obj.Unstarted()
	case obj.HasProgress() && (r.mayQueue(obj) || bytes.Contains(obj.Status, mentionOfLocks)):
		return obj.Unadmitted()
	}
	return obj, nil
}
