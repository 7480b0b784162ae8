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

func (s *session) get(ctx context.Context, t *target) (*object, error) {
	if t.live != nil {
		return t.live, nil
	}
	obj, err := retry(ctx, s, apicall.Retryable, func() (*object, error) { return s.read(ctx, t) })
	if apierrors.IsNotFound(err) && s.flags.IgnoreNotFound {
		return nil, nil
	}
	return obj, err
}

func (s *session) read(ctx context.Context, t *target) (*object, error) {
	return t.api.Get(ctx, t.name, metav1.GetOptions{}, s.subresources()...)
}

func (s *session) replace(ctx context.Context, t *target) (*object, error) {
	obj, err := s.toWrite(t)
	if err != nil {
		return nil, err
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
	return retry(ctx, s, shouldRetry, func() (*object, error) {
		if unconditional {
			current, err := s.read(ctx, t)
			if err != nil {
				return nil, err
			}
			obj.SetResourceVersion(current.GetResourceVersion())
		}
		return t.api.Update(ctx, obj, options, s.subresources()...)
	})
}

// recreate is replace with --force.
func (s *session) recreate(ctx context.Context, t *target) (*object, error) {
	if _, err := s.requestDeletion(ctx, t); err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	if err := s.awaitDeletion(ctx, t); err != nil {
		return nil, err
	}
	t.manifest.SetResourceVersion("")
	return s.create(ctx, t)
}

func (s *session) patch(ctx context.Context, t *target) (*object, error) {
	strategy, ok := kubectlflags.PatchTypes[cmp.Or(s.Step.MergeStrategy, "strategic")]
	if !ok {
		return nil, fmt.Errorf("mergeStrategy %q is not one of strategic, merge, json", s.Step.MergeStrategy)
	}
	strategy = cmp.Or(s.flags.PatchType, strategy)
	patch, err := s.patchFor(t)
	if err != nil {
		return nil, err
	}
	shouldRetry := apicall.Retryable
	if strategy == types.JSONPatchType {
		shouldRetry = apicall.NotAccepted // Applied twice, it could add or remove two elements of a list.
	}
	options := metav1.PatchOptions{DryRun: s.flags.DryRun, FieldManager: s.flags.FieldManager}
	obj, err := retry(ctx, s, shouldRetry, func() (*object, error) {
		return t.api.Patch(ctx, t.name, strategy, patch, options, s.subresources()...)
	})
	if apierrors.IsUnsupportedMediaType(err) && strategy == types.StrategicMergePatchType {
		return nil, errors.New("a custom resource takes no strategic patch: set mergeStrategy to merge or json")
	}
	return obj, err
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
