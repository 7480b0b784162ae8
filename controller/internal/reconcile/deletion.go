package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// finishDeletion comes after the write. It deletes the pods that the result names, and if the workflow waits
// for nothing more, all else that has no owner reference and then our finalizers.
func (r *reconciliation) finishDeletion(ctx context.Context, result *engine.Result) error {
	for _, deletion := range result.After.Delete {
		if err := r.Keeper.RemovePod(ctx, r.Owner(), deletion.Pod, deletion.Kill); err != nil {
			return err
		}
	}
	if !result.After.RemoveFinalizers {
		return nil
	}
	if err := r.Keeper.RemoveAll(ctx, r.Owner(), false); err != nil {
		// The keeper tries again once the workflow has gone. This must not be what keeps a namespace from being deleted.
		r.Log().WithError(err).Warn("Cannot remove all that is detached from the workflow yet")
	}
	_, err := r.removeFinalizers(ctx, r.Version.Object)
	return err
}

// forceDelete removes our finalizers without a look at the spec or the status, which may be what is in the way.
func (r *reconciliation) forceDelete(ctx context.Context, obj *stored.Object) error {
	r.Commands.Sync(r.Name, r.UID, nil)
	// Once the workflow has gone nothing would say that its pods are to be killed, so this must succeed first.
	if err := r.Keeper.RemoveAll(ctx, r.Owner(), true); err != nil && !apicall.Denied(err) {
		return err
	}
	done, err := r.removeFinalizers(ctx, obj)
	if done {
		r.Events.Warn(&workflow.Workflow{ObjectMeta: obj.ObjectMeta}, "ForceDeleted",
			"deleted by force, without waiting for any shutdown or cleanup")
	}
	return err
}

// finishUnreadableDeletion is for a workflow whose status cannot be decoded, so that its cleanup cannot run.
// It waits for a person to repair it or delete it by force, unless its namespace is being deleted.
func (r *reconciliation) finishUnreadableDeletion(ctx context.Context, obj *stored.Object) error {
	if obj.DeletionTimestamp == nil {
		return nil
	}
	owesCleanup := obj.WantsCleanup() && slices.Contains(obj.Finalizers, workflow.OnDeleteFinalizer)
	if owesCleanup {
		if _, err := r.lookups.FetchNamespace(ctx); err != nil {
			return err
		}
		if r.Facts.Namespace != facts.NamespaceTerminating {
			r.poll(true)
			return nil
		}
	}
	done, err := r.removeFinalizers(ctx, obj) // the keeper removes what is detached
	if done && owesCleanup {
		r.Events.Warn(r.Version.Workflow, string(workflow.ConditionCleanupAbandoned),
			"the namespace is being deleted, and the workflow has an invalid "+r.Version.StatusErr.Error())
	}
	return err
}

// removeFinalizers removes our finalizers from that very version of the workflow.
func (r *reconciliation) removeFinalizers(ctx context.Context, obj *stored.Object) (done bool, err error) {
	next := obj.WithoutFinalizers(workflow.OnDeleteFinalizer, workflow.ShutdownFinalizer)
	switch err := r.Client.Update(ctx, &stored.Version{Object: next, Workflow: &workflow.Workflow{}}); {
	case apierrors.IsNotFound(err):
		return false, nil
	case apierrors.IsConflict(err):
		r.retryAfterLiveRead()
		return false, nil
	case err != nil:
		r.reporter.denial(obj.Meta(), "removing the finalizers", err)
		return false, fmt.Errorf("removing the workflow's finalizers: %w", err)
	}
	r.memory.finalizersRemoved = true
	return true, nil
}

// VolumesListedFor is how long after a workflow's end its status still lists the PersistentVolumeClaims that were deleted.
// A write right after the end would fail an `argo retry` that waited for it, which does not try again on a conflict.
const VolumesListedFor = 15 * time.Second

// deleteVolumes deletes the PersistentVolumeClaims of a finished workflow, and later takes them off its status.
// While they are listed there the workflow is not idle, so a new leader finishes the job.
func (r *reconciliation) deleteVolumes(ctx context.Context) error {
	if !r.Version.Object.HasClaimsToDelete() {
		return nil
	}
	if !r.memory.verified { // the workflow may have been retried, and be using them again
		r.retryAfterLiveRead()
		return nil
	}
	next := *r.Version.Workflow
	var claims []reference.Object
	for _, volume := range next.Status.PersistentVolumeClaims {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			claims = append(claims, reference.Object{Kind: reference.PersistentVolumeClaim, Name: claim.ClaimName})
		}
	}
	if err := r.provisioner.discard(ctx, claims); err != nil {
		return err
	}
	if due := next.Status.FinishedAt.Add(VolumesListedFor); r.Input.Now.Before(due) {
		r.RetryAt(due)
		return nil
	}
	next.Status.PersistentVolumeClaims = nil
	_, err := r.commit(ctx, &engine.Result{Workflow: &next, Change: engine.Advanced})
	return err
}
