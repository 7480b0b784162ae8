package detached

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

const (
	// annotationOriginal names the object that a clone is a copy of.
	annotationOriginal = "tiphys.io/clone-of"
	// annotationVersion is the version that was copied. It is empty in a
	// placeholder, which waits for an original that does not exist yet.
	annotationVersion = "tiphys.io/clone-of-version"
)

// nameFor is unique to the workflow's UID, so that nobody can have taken the name beforehand.
func nameFor(owner Owner, purpose, of string) string {
	sum := sha256.Sum256([]byte(string(owner.UID) + "/" + of))
	return fmt.Sprintf("%s-%s-%x", owner.Name.Name, purpose, sum[:6])
}

func cloneName(owner Owner, original reference.Object) string {
	return nameFor(owner, "on-delete", string(original.Kind)+"/"+original.Name)
}

// EnsureClone makes a workflow's clone of an object, unless the cache shows it.
func (k *Keeper) EnsureClone(ctx context.Context, owner Owner, original reference.Object) error {
	if k.cached(cloneable[original.Kind], owner.Name.Namespace, cloneName(owner, original)) != nil {
		return nil
	}
	_, err := k.sync(ctx, owner, original, true)
	return err
}

// Resolve returns the name under which a cleanup finds an object: that of its
// clone, brought up to date, if there is one, and else the original's.
func (k *Keeper) Resolve(ctx context.Context, owner Owner, original reference.Object) (string, error) {
	filled, err := k.sync(ctx, owner, original, true)
	switch {
	case filled:
		return cloneName(owner, original), nil
	case err == nil || apicall.Denied(err):
		return original.Name, nil
	}
	return "", fmt.Errorf("cloning %s %q: %w", original.Kind, original.Name, err)
}

// Redirect returns a copy of a cleanup's pod that uses the clones.
func (k *Keeper) Redirect(ctx context.Context, owner Owner, pod *corev1.Pod) (*corev1.Pod, error) {
	pod = pod.DeepCopy()
	var errs []error
	reference.Visit(&pod.Spec, func(kind reference.Kind, name *string) {
		if *name == "" || strings.ContainsAny(*name, "/%") {
			return // the API server will say what is wrong with it
		}
		resolved, err := k.Resolve(ctx, owner, reference.Object{Kind: kind, Name: *name})
		*name = resolved
		errs = append(errs, err)
	})
	return pod, errors.Join(errs...)
}

// refresh brings the clones of an object up to date. They keep their last content when it is deleted.
func (k *Keeper) refresh(ctx context.Context, namespace string, original reference.Object) error {
	resource := cloneable[original.Kind]
	current := k.cached(resource, namespace, original.Name)
	if current == nil {
		return nil
	}
	var errs []error
	for _, clone := range k.indexed(resource, byOriginal, namespace+"/"+original.Name) {
		owner, _ := ownerOf(clone)
		if wf := k.config.Owners.Cached(owner.Name); wf == nil || wf.UID != owner.UID {
			continue
		}
		if clone.Name == cloneName(owner, original) && clone.Annotations[annotationVersion] != current.ResourceVersion {
			_, err := k.sync(ctx, owner, original, false)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func cloneMeta(owner Owner, original reference.Object, version string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: cloneName(owner, original), Labels: owner.labels(workflow.DetachedForCleanup),
		Annotations: map[string]string{annotationOriginal: original.Name, annotationVersion: version},
	}
}

// sync makes a clone match its original, if that exists, and reports whether
// the clone has any content. It makes a missing clone only if create is set.
func (k *Keeper) sync(ctx context.Context, owner Owner, original reference.Object, create bool) (filled bool, err error) {
	if original.Kind == reference.Secret {
		return syncClone(ctx, k.core.Secrets(owner.Name.Namespace), copySecret, owner, original, create)
	}
	return syncClone(ctx, k.core.ConfigMaps(owner.Name.Namespace), copyConfigMap, owner, original, create)
}

func copySecret(meta metav1.ObjectMeta, from *corev1.Secret) *corev1.Secret {
	from = cmp.Or(from, &corev1.Secret{})
	clone := &corev1.Secret{ObjectMeta: meta, Data: from.Data, Type: corev1.SecretTypeOpaque}
	// Only a pull secret's type matters to a pod. Others would have controllers act on the clone.
	if from.Type == corev1.SecretTypeDockerConfigJson || from.Type == corev1.SecretTypeDockercfg {
		clone.Type = from.Type
	}
	return clone
}

func copyConfigMap(meta metav1.ObjectMeta, from *corev1.ConfigMap) *corev1.ConfigMap {
	from = cmp.Or(from, &corev1.ConfigMap{})
	if use, ok := from.Labels[workflow.LabelConfigMapType]; ok {
		meta.Labels[workflow.LabelConfigMapType] = use
	}
	return &corev1.ConfigMap{ObjectMeta: meta, Data: from.Data, BinaryData: from.BinaryData}
}

// api is the part of a typed client that cloning needs.
type api[T any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Create(ctx context.Context, obj T, options metav1.CreateOptions) (T, error)
	Update(ctx context.Context, obj T, options metav1.UpdateOptions) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// syncClone is sync for one kind. copyOf makes a placeholder if it is given nil.
func syncClone[T metav1.Object](
	ctx context.Context, client api[T], copyOf func(metav1.ObjectMeta, T) T, owner Owner, original reference.Object, create bool,
) (bool, error) {
	// The clone is read first, so that an update from an older original is refused as a conflict.
	clone, cloned, err := get(ctx, client, cloneName(owner, original))
	if err != nil {
		return false, err
	}
	filled := cloned && clone.GetAnnotations()[annotationVersion] != ""
	source, exists, err := get(ctx, client, original.Name)
	if err != nil {
		return filled, err
	}
	var version string
	if exists {
		version = source.GetResourceVersion()
	}
	if cloned && (!exists || clone.GetAnnotations()[annotationVersion] == version) || !cloned && !create {
		return filled, nil
	}
	fresh := copyOf(cloneMeta(owner, original, version), source)
	if cloned {
		fresh.SetResourceVersion(clone.GetResourceVersion())
		if _, err = client.Update(ctx, fresh, metav1.UpdateOptions{}); !apierrors.IsInvalid(err) {
			return filled || err == nil, err
		}
		// A Secret's type cannot change in place.
		if err := client.Delete(ctx, clone.GetName(), metav1.DeleteOptions{}); err != nil {
			return filled, err
		}
		fresh.SetResourceVersion("")
	}
	_, err = client.Create(ctx, fresh, metav1.CreateOptions{})
	return exists && err == nil, err
}

// get returns the zero T, which is nil, for an object that does not exist.
func get[T any](ctx context.Context, client api[T], name string) (obj T, found bool, err error) {
	got, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return obj, false, nil
	}
	return got, err == nil, err
}
