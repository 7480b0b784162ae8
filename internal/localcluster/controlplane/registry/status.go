package registry

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// statusStrategy governs writes to a status subresource. As in Kubernetes they may change
// labels, annotations and finalizers too, but not the spec or the owners.
type statusStrategy[T object] struct{ strategy[T] }

func (statusStrategy[T]) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	spec := func(o runtime.Object) reflect.Value { return reflect.ValueOf(o).Elem().FieldByName("Spec") }
	spec(obj).Set(spec(old))
	obj.(T).SetOwnerReferences(old.(T).GetOwnerReferences())
}

func (statusStrategy[T]) ValidateUpdate(context.Context, runtime.Object, runtime.Object) field.ErrorList {
	return nil
}

func (s statusStrategy[T]) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return s.fieldSet("spec")
}

// statusStorage exposes only the verbs of a status subresource.
type statusStorage struct{ store *genericregistry.Store }

func (s *statusStorage) New() runtime.Object { return s.store.New() }

// Destroy does nothing: the main resource owns the storage.
func (*statusStorage) Destroy() {}

func (s *statusStorage) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return s.store.Get(ctx, name, options)
}

func (s *statusStorage) Update(
	ctx context.Context, name string, info rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admitUpdate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	const allowCreate = false
	return s.store.Update(ctx, name, info, admitCreate, admitUpdate, allowCreate, options)
}

func (s *statusStorage) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return s.store.GetResetFields()
}
