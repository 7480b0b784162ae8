package apistep

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/mergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

func (s *session) apply(ctx context.Context, t *target) (*object, error) {
	if s.flags.ServerSide {
		return retry(ctx, s, apicall.Retryable, func() (*object, error) { return s.applyOnServer(ctx, t) })
	}
	// Someone else may write between the read and the write, unless the manifest insists on a version.
	shouldRetry := func(err error) bool {
		conflict := apierrors.IsConflict(err) && t.manifest.GetResourceVersion() == ""
		return apicall.Retryable(err) || apierrors.IsAlreadyExists(err) || conflict
	}
	return retry(ctx, s, shouldRetry, func() (*object, error) { return s.applyOnClient(ctx, t) })
}

func (s *session) applyOptions() metav1.PatchOptions {
	return metav1.PatchOptions{DryRun: s.flags.DryRun, FieldManager: s.flags.FieldManager, FieldValidation: s.flags.Validation}
}

func (s *session) applyOnServer(ctx context.Context, t *target) (*object, error) {
	data, err := t.manifest.MarshalJSON()
	if err != nil {
		return nil, err
	}
	options := s.applyOptions()
	options.Force = &s.flags.ForceConflicts
	return t.api.Patch(ctx, t.name, types.ApplyPatchType, data, options, s.subresources()...)
}

// applyOnClient keeps kubectl's annotation, so that a step and kubectl can apply the same object.
func (s *session) applyOnClient(ctx context.Context, t *target) (*object, error) {
	wanted, err := withLastApplied(t.manifest)
	if err != nil {
		return nil, err
	}
	current, err := s.read(ctx, t)
	if apierrors.IsNotFound(err) {
		return t.api.Create(ctx, wanted, s.createOptions())
	}
	if err != nil {
		return nil, err
	}
	strategy, patch, err := threeWayPatch(wanted, current, s.flags.Overwrite)
	if err != nil {
		return nil, err
	}
	if string(patch) == "{}" {
		return current, nil
	}
	return t.api.Patch(ctx, t.name, strategy, patch, s.applyOptions())
}

// threeWayPatch sets what is wanted, removes what was applied before and no longer is, and leaves the rest.
func threeWayPatch(wanted, current *object, overwrite bool) (types.PatchType, []byte, error) {
	before := []byte(current.GetAnnotations()[corev1.LastAppliedConfigAnnotation])
	after, afterErr := wanted.MarshalJSON()
	now, nowErr := current.MarshalJSON()
	if err := cmp.Or(afterErr, nowErr); err != nil {
		return "", nil, err
	}
	builtIn, err := scheme.Scheme.New(wanted.GroupVersionKind())
	if runtime.IsNotRegisteredError(err) {
		patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(before, after, now)
		return types.MergePatchType, patch, mergeError(err)
	}
	if err != nil {
		return "", nil, err
	}
	rules, err := strategicpatch.NewPatchMetaFromStruct(builtIn)
	if err != nil {
		return "", nil, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(before, after, now, rules, overwrite)
	return types.StrategicMergePatchType, patch, mergeError(err)
}

// mergeError rewords a conflict, whose own text quotes the object's values, even a Secret's.
func mergeError(err error) error {
	switch {
	case err == nil:
		return nil
	case mergepatch.IsConflict(err):
		return errors.New("someone has changed a field that the manifest sets, and --overwrite is false")
	}
	return fmt.Errorf("merge the manifest with the object: %w", err)
}
