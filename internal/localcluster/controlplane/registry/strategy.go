package registry

import (
	"context"
	"reflect"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// strategy adapts a kind to the generic registry's create, update and delete hooks.
type strategy[T object] struct {
	runtime.ObjectTyper
	names.NameGenerator
	kind *kind[T]
}

func (s strategy[T]) NamespaceScoped() bool                                   { return !s.kind.clusterScoped }
func (s strategy[T]) AllowCreateOnUpdate(context.Context) bool                { return s.kind.createOnUpdate }
func (strategy[T]) AllowUnconditionalUpdate(context.Context) bool             { return true }
func (strategy[T]) Canonicalize(runtime.Object)                               {}
func (strategy[T]) WarningsOnCreate(context.Context, runtime.Object) []string { return nil }

func (strategy[T]) WarningsOnUpdate(context.Context, runtime.Object, runtime.Object) []string {
	return nil
}

func (s strategy[T]) PrepareForCreate(_ context.Context, obj runtime.Object) {
	if s.kind.prepareCreate != nil {
		s.kind.prepareCreate(obj.(T))
	}
}

func (s strategy[T]) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	if s.kind.copyStatus != nil {
		s.kind.copyStatus(obj.(T), old.(T))
	}
	if s.kind.prepareUpdate != nil {
		s.kind.prepareUpdate(obj.(T), old.(T))
	}
}

func (s strategy[T]) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	validName := s.kind.validName
	if validName == nil {
		validName = apivalidation.NameIsDNSSubdomain
	}
	errs := apivalidation.ValidateObjectMetaAccessor(obj.(T), s.NamespaceScoped(), validName, field.NewPath("metadata"))
	if s.kind.validate != nil {
		errs = append(errs, s.kind.validate(obj.(T))...)
	}
	return errs
}

// ValidateUpdate leaves the metadata to the generic registry, which checks it on updates.
func (s strategy[T]) ValidateUpdate(_ context.Context, obj, old runtime.Object) field.ErrorList {
	var errs field.ErrorList
	if s.kind.validate != nil {
		errs = s.kind.validate(obj.(T))
	}
	if s.kind.validateUpdate != nil {
		errs = append(errs, s.kind.validateUpdate(obj.(T), old.(T))...)
	}
	return errs
}

// GetResetFields keeps a writer from owning the fields that its write cannot change.
func (s strategy[T]) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	if s.kind.copyStatus == nil {
		return nil
	}
	return s.fieldSet("status")
}

func (s strategy[T]) fieldSet(name string) map[fieldpath.APIVersion]*fieldpath.Set {
	version := fieldpath.APIVersion(s.kind.gvr.GroupVersion().String())
	return map[fieldpath.APIVersion]*fieldpath.Set{version: fieldpath.NewSet(fieldpath.MakePathOrDie(name))}
}

type gracefulStrategy[T object] struct{ strategy[T] }

func (s gracefulStrategy[T]) CheckGracefulDelete(_ context.Context, obj runtime.Object, options *metav1.DeleteOptions) bool {
	options.GracePeriodSeconds = new(s.kind.gracePeriod(obj.(T), options.GracePeriodSeconds))
	return true
}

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
type statusStorage struct {
	rest.Patcher
	rest.ResetFieldsStrategy
}

// Destroy does nothing: the main resource owns the storage.
func (*statusStorage) Destroy() {}

func (s *statusStorage) Update(
	ctx context.Context, name string, info rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admitUpdate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	const allowCreate = false
	return s.Patcher.Update(ctx, name, info, admitCreate, admitUpdate, allowCreate, options)
}
