package apistep

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/protocol/kubectlflags"
)

func (s *session) get(ctx context.Context, t *target) (err error) {
	if t.live == nil {
		t.live, err = retry(ctx, s, apicall.Retryable, func() (*object, error) { return s.read(ctx, t) })
	}
	switch {
	case apierrors.IsNotFound(err) && s.flags.IgnoreNotFound:
		s.logf("%s not found", t)
		return nil
	case err == nil:
		s.logf("%s found", t)
	}
	return err
}

func (s *session) read(ctx context.Context, t *target) (*object, error) {
	return t.api.Get(ctx, t.name, metav1.GetOptions{}, s.subresources()...)
}

func (s *session) replace(ctx context.Context, t *target) error {
	if s.flags.Force {
		return s.recreate(ctx, t)
	}
	obj, err := s.toWrite(t)
	if err != nil {
		return err
	}
	// A manifest without a resourceVersion replaces any version. Some kinds require one, so it is read first.
	unconditional := obj.GetResourceVersion() == ""
	shouldRetry := apicall.Retryable
	if unconditional && obj.GetUID() == "" {
		shouldRetry = retryableOrConflict
	}
	options := metav1.UpdateOptions{
		DryRun: s.flags.DryRun, FieldManager: s.flags.FieldManager, FieldValidation: s.flags.Validation,
	}
	t.live, err = retry(ctx, s, shouldRetry, func() (*object, error) {
		if unconditional {
			current, err := s.read(ctx, t)
			if err != nil {
				return nil, err
			}
			obj.SetResourceVersion(current.GetResourceVersion())
		}
		return t.api.Update(ctx, obj, options, s.subresources()...)
	})
	if err == nil {
		s.logf("%s replaced", t)
	}
	return err
}

func (s *session) recreate(ctx context.Context, t *target) error {
	if _, err := s.requestDeletion(ctx, t); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err := s.awaitDeletion(ctx, t); err != nil {
		return err
	}
	t.manifest.SetResourceVersion("")
	return s.create(ctx, t)
}

func (s *session) patch(ctx context.Context, t *target) error {
	strategy, ok := kubectlflags.PatchTypes[cmp.Or(s.Step.MergeStrategy, "strategic")]
	if !ok {
		return fmt.Errorf("mergeStrategy %q is not one of strategic, merge, json", s.Step.MergeStrategy)
	}
	strategy = cmp.Or(s.flags.PatchType, strategy)
	patch, err := s.patchFor(t)
	if err != nil {
		return err
	}
	shouldRetry := apicall.Retryable
	if strategy == types.JSONPatchType {
		shouldRetry = apicall.NotAccepted // Applied twice, it could add or remove two elements of a list.
	}
	options := metav1.PatchOptions{DryRun: s.flags.DryRun, FieldManager: s.flags.FieldManager}
	t.live, err = retry(ctx, s, shouldRetry, func() (*object, error) {
		return t.api.Patch(ctx, t.name, strategy, patch, options, s.subresources()...)
	})
	switch {
	case apierrors.IsUnsupportedMediaType(err) && strategy == types.StrategicMergePatchType:
		return errors.New("a custom resource takes no strategic patch: set mergeStrategy to merge or json")
	case err == nil:
		s.logf("%s patched", t)
	}
	return err
}

// patchFor returns --patch if it is set, and otherwise the manifest.
func (s *session) patchFor(t *target) ([]byte, error) {
	if s.flags.Patch == "" && t.manifest != nil {
		return t.manifest.MarshalJSON()
	}
	all, err := documents(cmp.Or(s.flags.Patch, s.Step.Manifest))
	if err != nil {
		return nil, fmt.Errorf("read the patch: %w", err)
	}
	if len(all) != 1 {
		return nil, fmt.Errorf("the manifest or --patch must hold one patch, not %d", len(all))
	}
	return all[0], nil
}
