package reconcile

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// commit stores a result and reports whether that is known to have worked. A
// result that can never be stored is replaced by the workflow's end.
func (s *session) commit(ctx context.Context, result *engine.Result) (bool, error) {
	// Once the result is stored, nothing would list these again.
	if err := errors.Join(s.provisioner.memoize(ctx, result), s.provisioner.discard(ctx, result.Before.Discard)); err != nil {
		return false, err
	}
	before := s.Version.Workflow
	err := s.write(ctx, result)
	if errors.Is(err, stored.ErrTooLarge) || apierrors.IsInvalid(err) {
		err = s.writeEnd(ctx, result, err)
	}
	if err != nil {
		// Whether the write was refused or only its reply was lost, what we have may be out of date.
		s.memory.verified = false
		s.memory.needsLiveRead = true
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			s.Metrics.StatusWrites.WithLabelValues("conflict").Inc()
			s.RetryAt(s.Input.Now)
			return false, nil
		}
		s.Metrics.StatusWrites.WithLabelValues("error").Inc()
		s.reporter.denial(&before.ObjectMeta, "storing the status", err)
		return false, fmt.Errorf("writing the status: %w", err)
	}
	m := s.memory
	m.latest = s.Version.Object
	m.verified = true
	m.keep(s.Version)
	m.pace.wrote(s.Version, s.Clock.Now())
	m.pods.Stored()
	s.Facts.Stored()
	s.reporter.committed(before, result)
	aborted := result.Workflow.Status.Phase != before.Status.Phase ||
		newCondition(before, result.Workflow, workflow.ConditionCleanupAbandoned) != nil
	if before.DeletionTimestamp != nil && !result.After.RemoveFinalizers && aborted {
		s.RetryAt(s.Input.Now) // an abort does not look at what the deletion still waits for
	}
	return true, nil
}

func (s *session) write(ctx context.Context, result *engine.Result) error {
	var next *stored.Version
	var err error
	if s.Version.StatusErr != nil {
		next, err = s.Version.Overwrite(result.Workflow)
	} else {
		next, err = s.Version.Next(result.Workflow, result.SpecChanged)
	}
	if err != nil {
		return err
	}
	if err := s.Client.Update(ctx, next); err != nil {
		return err
	}
	s.Version = next
	return nil
}

// writeEnd ends the workflow from the last state that did fit, and if need be without its nodes.
func (s *session) writeEnd(ctx context.Context, result *engine.Result, cause error) error {
	message := "the API server refused the workflow's status: " + cause.Error()
	if errors.Is(cause, stored.ErrTooLarge) {
		message = cause.Error() + "; split it into several workflows, or pass smaller parameters"
	}
	if !s.Input.Workflow.Status.Phase.Finished() { // else it is a cleanup that needs the room
		*result = engine.AbortSafely(s.Input, message)
		err := s.write(ctx, result)
		if !result.Workflow.Status.Phase.Finished() {
			if !errors.Is(err, stored.ErrTooLarge) && !apierrors.IsInvalid(err) {
				s.RetryAt(s.Input.Now) // to begin the safe shutdowns
				return err
			}
			*result = engine.Abort(s.Input, workflow.Error, message)
			err = s.write(ctx, result)
		}
		if !errors.Is(err, stored.ErrTooLarge) {
			return err
		}
	}
	if wf := s.Input.Workflow; wf.Status.Phase.Finished() && wf.DeletionTimestamp != nil && len(wf.Status.Nodes) == 0 {
		*result = engine.AbandonCleanup(s.Input, message) // there is no more room to make
		return s.write(ctx, result)
	}
	bare := *s.Input.Workflow
	bare.Status.Nodes = nil
	bare.Status.Outputs = nil
	input := s.Input
	input.Workflow = &bare
	*result = engine.Abort(input, workflow.Error, message+" (its nodes were dropped to make room for this message)")
	return s.write(ctx, result)
}
