package reconcile

import (
	"bytes"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// withReusedNodes gives a new memoized resubmit the results that its client has left out: all, if they were too many
// to create it with, and those that `argo resubmit` drops, which the workflow before it had reused in its turn.
// If that one has been deleted, their steps run again.
func (r *reconciliation) withReusedNodes(ctx context.Context, version *stored.Version) (*stored.Version, error) {
	obj, wf := version.Object, version.Workflow
	from, wantsAll := obj.Labels[workflow.LabelResubmittedFrom], obj.Annotations[clientedit.AnnotationReuseFrom] != ""
	if from == "" || !obj.AsSubmitted() || !obj.HasProgress() && !wantsAll {
		return version, nil
	}
	if version.StatusErr != nil || wf.Status.Phase != "" {
		return version, nil //nolint:nilerr // the reconcile ends the workflow for an unreadable status
	}
	previous, err := r.Client.GetWhole(ctx, cache.NewObjectName(obj.Namespace, from))
	if apierrors.IsNotFound(err) || err == nil && !obj.HasProgress() && !clientedit.ReusesAll(previous.Meta(), obj.Meta()) {
		return version, nil
	}
	var loaded *stored.Version
	if err == nil {
		loaded, err = r.Client.Load(ctx, previous, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("reading workflow %q, which this one is a copy of: %w", from, err)
	}
	restored := clientedit.RestoreReused(loaded.Workflow, wf, r.Clock.Now())
	if restored == nil {
		return version, nil
	}
	return version.Next(restored, false, nil)
}

// trusted returns a workflow as far as it may be believed. Whoever creates one writes its status too.
//
// Under workflowRestrictions that status is dropped, since it could freeze templates of the author's own. Otherwise its
// nodes are kept, which is how a workflow comes back from a backup, but it must queue for its
// locks and its place like any other. So must one that Kubeflow Pipelines has retried, although it is written as Running.
func (r *Reconciler) trusted(version *stored.Version) (_ *stored.Version, err error) {
	if version.StatusErr == nil && clientedit.RetriedByKubeflow(version.Workflow) {
		if version, err = version.Next(clientedit.CompleteKubeflowRetry(version.Workflow, r.Clock.Now()), false, nil); err != nil {
			return nil, err
		}
	}
	switch obj := version.Object; {
	case !obj.AsSubmitted():
		return version, nil
	case r.Settings.Get().WorkflowRestrictions.TemplateReferencing != "":
		return version.Unstarted()
	case obj.HasProgress() && (r.mayQueue(obj) || bytes.Contains(obj.Status, mentionOfLocks)):
		return version.Unadmitted()
	}
	return version, nil
}
