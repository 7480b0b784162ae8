package reconcile

import (
	"context"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// stopIfReplaced stores the stop of a running workflow that a newer one of its concurrency group replaces.
// It reports whether the reconcile can go on. A workflow that is ending already is left to that.
func (r *reconciliation) stopIfReplaced(ctx context.Context) (bool, error) {
	wf := r.Version.Workflow
	readable := r.Version.SpecErr == nil && r.Version.StatusErr == nil
	ending := wf.Spec.Shutdown != "" || wf.DeletionTimestamp != nil
	if root := wf.Status.Nodes[wf.Name]; root != nil && root.Phase.Settled() && !wf.IsSuspended() {
		ending = true // Only exit handlers are left, and a stop would hide its own outcome.
	}
	if !readable || ending || wf.Status.Synchronization == nil || wf.Status.Phase != workflow.Running {
		return true, nil
	}
	group, by, replaced := r.Locks.ReplacedBy(r.Name)
	if !replaced {
		return true, nil
	}
	r.Input.Workflow = wf
	result := engine.Replace(r.Input, group, by)
	return r.commit(ctx, &result)
}
