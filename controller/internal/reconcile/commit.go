package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// commit stores a result and reports whether that is known to have worked. A
// result that can never be stored is replaced by the workflow's end.
func (r *reconciliation) commit(ctx context.Context, result *engine.Result) (bool, error) {
	// Once the result is stored, nothing would list these again.
	if err := errors.Join(r.provisioner.memoize(ctx, result), r.provisioner.discard(ctx, result.Before.Discard)); err != nil {
		return false, err
	}
	before, logBefore := r.Version.Workflow, r.Version.Offloaded()
	err := r.write(ctx, result)
	// A workflow waits for room, since that loses nothing, unless somebody waits for its end.
	mustEnd := before.DeletionTimestamp != nil || before.Spec.Shutdown != ""
	if errors.Is(err, stored.ErrTooLarge) || apierrors.IsInvalid(err) || errors.Is(err, offload.ErrRefused) && mustEnd {
		err = r.writeEnd(ctx, result, err)
	}
	if err != nil {
		// Whether the write was refused or only its reply was lost, what we have may be out of date.
		r.memory.verified = false
		r.memory.needsLiveRead = true
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			r.Metrics.StatusWrites.WithLabelValues("conflict").Inc()
			r.RetryAt(r.Input.Now)
			return false, nil
		}
		r.Metrics.StatusWrites.WithLabelValues("error").Inc()
		r.reporter.denial(&before.ObjectMeta, "storing the status", err)
		return false, fmt.Errorf("writing the status: %w", err)
	}
	m := r.memory
	m.latest = r.Version.Object
	m.verified = true
	m.keep(r.Version)
	excess := cmp.Or(r.Segments.Excess(r.Name, logBefore, r.Version.Offloaded()), r.Residents.note(r.Name, expandedSize(r.Version)))
	if m.tooLarge == "" && excess != "" {
		m.tooLarge = excess
		r.RetryAt(r.Input.Now)
	}
	m.pace.wrote(r.Version, r.Clock.Now())
	m.pods.Stored()
	r.Facts.Stored(r.Name.Name)
	r.reporter.committed(before, result)
	aborted := result.Workflow.Status.Phase != before.Status.Phase ||
		newCondition(before, result.Workflow, workflow.ConditionCleanupAbandoned) != nil
	if before.DeletionTimestamp != nil && !result.After.RemoveFinalizers && aborted {
		r.RetryAt(r.Input.Now) // an abort does not look at what the deletion still waits for
	}
	return true, nil
}

func (r *reconciliation) write(ctx context.Context, result *engine.Result) error {
	next, err := r.encode(result)
	if err != nil {
		return err
	}
	if r.memory.verified && !r.Version.Object.Completed() && r.Version.StatusErr == nil {
		r.Archiver.Ahead(ctx, next)
	}
	if err := r.Client.Update(ctx, next); err != nil {
		return err
	}
	r.Version = next
	return nil
}

func (r *reconciliation) encode(result *engine.Result) (*stored.Version, error) {
	defer r.Shares.compute(r.Name)()
	if r.Version.StatusErr != nil {
		return r.Version.Overwrite(result.Workflow)
	}
	return r.Version.Next(result.Workflow, result.SpecChanged, result.ChangedNodes)
}

func lacksRoom(err error) bool {
	return errors.Is(err, stored.ErrTooLarge) || errors.Is(err, offload.ErrRefused)
}

// writeEnd ends the workflow from the last state that did fit, and if need be without its nodes.
func (r *reconciliation) writeEnd(ctx context.Context, result *engine.Result, cause error) error {
	message := "the API server refused the workflow's status: " + cause.Error()
	if errors.Is(cause, stored.ErrTooLarge) {
		message = cause.Error() + "; split it into several workflows, or pass smaller parameters"
	} else if errors.Is(cause, offload.ErrRefused) {
		message = cause.Error()
	}
	if !r.Input.Workflow.Status.Phase.Finished() { // else it is a cleanup that needs the room
		*result = engine.AbortSafely(r.Input, message)
		err := r.write(ctx, result)
		if !result.Workflow.Status.Phase.Finished() {
			if !lacksRoom(err) && !apierrors.IsInvalid(err) {
				r.RetryAt(r.Input.Now) // to begin the safe shutdowns
				return err
			}
			*result = engine.Abort(r.Input, workflow.Error, message)
			err = r.write(ctx, result)
		}
		if !lacksRoom(err) {
			return err
		}
	}
	if wf := r.Input.Workflow; wf.Status.Phase.Finished() && wf.DeletionTimestamp != nil && len(wf.Status.Nodes) == 0 {
		*result = engine.AbandonCleanup(r.Input, message) // there is no more room to make
		return r.write(ctx, result)
	}
	bare := *r.Input.Workflow
	bare.Status.Nodes = nil
	bare.Status.Outputs = nil
	input := r.Input
	input.Workflow = &bare
	*result = engine.Abort(input, workflow.Error, message+" (its nodes were dropped to make room for this message)")
	result.ChangedNodes = nil // they are against bare
	return r.write(ctx, result)
}
