package apistep

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// delete requests every deletion before it waits for any, so that the grace periods overlap.
func (s *session) delete(ctx context.Context, targets []*target) error {
	var deleting []*target
	for _, t := range targets {
		repeated, err := s.requestDeletion(ctx, t)
		listed := t.live != nil
		switch {
		case err == nil:
			s.logf("%s deleted", t)
			deleting = append(deleting, t)
		case apierrors.IsNotFound(err) && (s.flags.IgnoreNotFound || repeated || listed), apierrors.IsConflict(err) && listed:
			s.logf("%s not found", t)
		default:
			return fmt.Errorf("delete %s: %w", t, err)
		}
	}
	if !s.flags.Wait || s.flags.DryRun != nil {
		return nil
	}
	return s.awaitDeletion(ctx, deleting...)
}

// requestDeletion also reports whether it retried, in which case NotFound may mean that an earlier attempt succeeded.
func (s *session) requestDeletion(ctx context.Context, t *target) (repeated bool, err error) {
	options := metav1.DeleteOptions{DryRun: s.flags.DryRun, PropagationPolicy: &s.flags.Cascade}
	if s.flags.GracePeriod >= 0 {
		options.GracePeriodSeconds = &s.flags.GracePeriod
	}
	if t.live != nil { // A later object of the same name may not match the selector.
		options.Preconditions = metav1.NewUIDPreconditions(string(t.live.GetUID()))
	}
	attempts := 0
	return retry(ctx, s, apicall.Retryable, func() (bool, error) {
		attempts++
		return attempts > 1, t.api.Delete(ctx, t.name, options)
	})
}

func (s *session) awaitDeletion(ctx context.Context, targets ...*target) error {
	if s.flags.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, s.flags.Timeout, fmt.Errorf("--timeout (%s) has passed", s.flags.Timeout))
		defer cancel()
	}
	for _, t := range targets {
		// An object that is not being deleted is a new one of the same name.
		err := s.follow(ctx, t, func(obj *object) (bool, error) { return obj == nil || obj.GetDeletionTimestamp() == nil, nil })
		if apierrors.IsForbidden(err) {
			s.logf("warning: not waiting for %s to go: %v", t, err)
		} else if err != nil {
			return fmt.Errorf("wait for %s to go: %w", t, err)
		}
	}
	return nil
}
