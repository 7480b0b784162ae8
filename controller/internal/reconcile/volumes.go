package reconcile

import (
	"context"
	"time"

	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// volumesListedFor is how long after a workflow's end its status still lists the PersistentVolumeClaims that were deleted.
// A write right after the end would fail an `argo retry` that waited for it, which does not try again on a conflict.
const volumesListedFor = 15 * time.Second

// deleteVolumes deletes the PersistentVolumeClaims of a finished workflow, and later takes them off its status.
// While they are listed there the workflow is not idle, so a new leader finishes the job.
func (s *session) deleteVolumes(ctx context.Context) error {
	if !s.Version.Object.HasClaimsToDelete() {
		return nil
	}
	if !s.memory.verified { // the workflow may have been retried, and be using them again
		s.retryAfterLiveRead()
		return nil
	}
	next := *s.Version.Workflow
	var claims []reference.Object
	for _, volume := range next.Status.PersistentVolumeClaims {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			claims = append(claims, reference.Object{Kind: reference.PersistentVolumeClaim, Name: claim.ClaimName})
		}
	}
	if err := s.provisioner.discard(ctx, claims); err != nil {
		return err
	}
	if due := next.Status.FinishedAt.Add(volumesListedFor); s.Input.Now.Before(due) {
		s.RetryAt(due)
		return nil
	}
	next.Status.PersistentVolumeClaims = nil
	_, err := s.commit(ctx, &engine.Result{Workflow: &next, Change: engine.Advanced})
	return err
}
