package detached

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// cloner copies the objects of one kind.
type cloner interface {
	resource() schema.GroupVersionResource
	// sync makes a clone match its original, if that exists, and reports whether
	// the clone has any content. It makes a missing clone only if create is set.
	sync(
		ctx context.Context, core corev1client.CoreV1Interface, owner Owner, original reference.Object, create bool,
	) (filled bool, err error)
}

var kinds = map[reference.Kind]cloner{
	reference.Secret: kind[*corev1.Secret]{
		gvr: secrets,
		api: func(core corev1client.CoreV1Interface, namespace string) api[*corev1.Secret] {
			return core.Secrets(namespace)
		},
		copy: func(meta metav1.ObjectMeta, from *corev1.Secret) *corev1.Secret {
			from = cmp.Or(from, &corev1.Secret{})
			clone := &corev1.Secret{ObjectMeta: meta, Data: from.Data, Type: corev1.SecretTypeOpaque}
			// Only a pull secret's type matters to a pod. Others would have controllers act on the clone.
			if from.Type == corev1.SecretTypeDockerConfigJson || from.Type == corev1.SecretTypeDockercfg {
				clone.Type = from.Type
			}
			return clone
		},
	},
	reference.ConfigMap: kind[*corev1.ConfigMap]{
		gvr: configMaps,
		api: func(core corev1client.CoreV1Interface, namespace string) api[*corev1.ConfigMap] {
			return core.ConfigMaps(namespace)
		},
		copy: func(meta metav1.ObjectMeta, from *corev1.ConfigMap) *corev1.ConfigMap {
			from = cmp.Or(from, &corev1.ConfigMap{})
			if use, ok := from.Labels[workflow.LabelConfigMapType]; ok {
				meta.Labels[workflow.LabelConfigMapType] = use
			}
			return &corev1.ConfigMap{ObjectMeta: meta, Data: from.Data, BinaryData: from.BinaryData}
		},
	},
}

// api is the part of a typed client that cloning needs.
type api[T any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Create(ctx context.Context, obj T, options metav1.CreateOptions) (T, error)
	Update(ctx context.Context, obj T, options metav1.UpdateOptions) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

type kind[T metav1.Object] struct {
	gvr schema.GroupVersionResource
	api func(core corev1client.CoreV1Interface, namespace string) api[T]
	// copy makes a placeholder if from is nil.
	copy func(meta metav1.ObjectMeta, from T) T
}

func (k kind[T]) resource() schema.GroupVersionResource { return k.gvr }

func (k kind[T]) sync(
	ctx context.Context, core corev1client.CoreV1Interface, owner Owner, original reference.Object, create bool,
) (bool, error) {
	client := k.api(core, owner.Name.Namespace)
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
	fresh := k.copy(cloneMeta(owner, original, version), source)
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
