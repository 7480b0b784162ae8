package registry

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/names"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

// object is a pointer to an API type.
type object interface {
	runtime.Object
	metav1.Object
}

func newObject[T object]() T { return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T) }

// kind declares how one API type behaves. Every function is optional.
type kind[T object] struct {
	gvr           schema.GroupVersionResource
	shortNames    []string
	categories    []string
	clusterScoped bool
	// createOnUpdate lets an update create an object that is missing.
	createOnUpdate bool
	// ttl is how long an object lasts after its last write; zero is forever.
	ttl time.Duration

	// setDefaults runs on everything decoded, from a request or from storage.
	setDefaults   func(obj T)
	prepareCreate func(obj T)
	prepareUpdate func(obj, old T)
	// validName defaults to the rule for DNS subdomains.
	validName      apivalidation.ValidateNameFunc
	validate       func(obj T) field.ErrorList
	validateUpdate func(obj, old T) field.ErrorList
	// copyStatus gives the kind a status subresource, which alone can change the status.
	copyStatus func(to, from T)
	// gracePeriod makes deletion graceful. requested is nil if the client named none.
	gracePeriod func(obj T, requested *int64) int64
	// fields returns the selectable fields besides the name and the namespace.
	fields func(obj T) fields.Set
	// watchIndex is the field by which Kubernetes indexes the kind's watchers. With such an index, the watch
	// cache lets a watcher fall up to 1,000 events behind, and not 100, before it cuts it off.
	watchIndex string
	// columns come after Name. Age comes after them, but before the wide ones.
	columns      []column[T]
	noNameAndAge bool
}

func (k *kind[T]) name() string { return reflect.TypeFor[T]().Elem().Name() }

func (k *kind[T]) newList() runtime.Object {
	list, err := clientscheme.Scheme.New(k.gvr.GroupVersion().WithKind(k.name() + "List"))
	utilruntime.Must(err)
	return list
}

func (k *kind[T]) resource() metav1.APIResource {
	return metav1.APIResource{
		Group: k.gvr.Group, Version: k.gvr.Version, Name: k.gvr.Resource, Kind: k.name(), Namespaced: !k.clusterScoped,
	}
}

func (k *kind[T]) register(scheme *runtime.Scheme) {
	// The API server converts through an internal version. Ours is the same type.
	scheme.AddKnownTypes(schema.GroupVersion{Group: k.gvr.Group, Version: runtime.APIVersionInternal}, newObject[T](), k.newList())
	if k.setDefaults != nil {
		scheme.AddTypeDefaultingFunc(newObject[T](), func(obj any) { k.setDefaults(obj.(T)) })
	}
	selectable := k.selectableFields(newObject[T]())
	utilruntime.Must(scheme.AddFieldLabelConversionFunc(k.gvr.GroupVersion().WithKind(k.name()),
		func(label, value string) (string, string, error) {
			if !selectable.Has(label) {
				return "", "", fmt.Errorf("field label not supported: %s", label)
			}
			return label, value, nil
		}))
}

func (k *kind[T]) selectableFields(obj T) fields.Set {
	set := fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
	if k.fields != nil {
		maps.Copy(set, k.fields(obj))
	}
	return set
}

func (k *kind[T]) attributes(obj runtime.Object) (labels.Set, fields.Set, error) {
	return obj.(T).GetLabels(), k.selectableFields(obj.(T)), nil
}

func (k *kind[T]) storage(scheme *runtime.Scheme, options generic.RESTOptionsGetter) (map[string]rest.Storage, error) {
	rules := strategy[T]{ObjectTyper: scheme, NameGenerator: names.SimpleNameGenerator, kind: k}
	store := &genericregistry.Store{
		NewFunc:                   func() runtime.Object { return newObject[T]() },
		NewListFunc:               k.newList,
		DefaultQualifiedResource:  k.gvr.GroupResource(),
		SingularQualifiedResource: schema.GroupResource{Group: k.gvr.Group, Resource: strings.ToLower(k.name())},
		CreateStrategy:            rules,
		UpdateStrategy:            rules,
		DeleteStrategy:            rules,
		ResetFieldsStrategy:       rules,
		TableConvertor:            k.table(),
	}
	if k.gracePeriod != nil {
		store.DeleteStrategy = gracefulStrategy[T]{rules}
		store.ReturnDeletedObject = true
	}
	if k.ttl > 0 {
		store.TTLFunc = func(runtime.Object, uint64, bool) (uint64, error) { return uint64(k.ttl.Seconds()), nil }
	}
	storeOptions := &generic.StoreOptions{RESTOptions: options, AttrFunc: k.attributes}
	if k.watchIndex != "" {
		value := func(obj runtime.Object) string { return k.selectableFields(obj.(T))[k.watchIndex] }
		storeOptions.TriggerFunc = storage.IndexerFuncs{k.watchIndex: value}
	}
	if err := store.CompleteWithOptions(storeOptions); err != nil {
		return nil, err
	}

	byPath := map[string]rest.Storage{k.gvr.Resource: &resourceStorage{store, k.shortNames, k.categories}}
	if k.copyStatus != nil {
		status := *store
		status.UpdateStrategy = statusStrategy[T]{rules}
		status.ResetFieldsStrategy = statusStrategy[T]{rules}
		byPath[k.gvr.Resource+"/status"] = &statusStorage{Patcher: &status, ResetFieldsStrategy: &status}
	}
	return byPath, nil
}

type resourceStorage struct {
	*genericregistry.Store
	shortNames, categories []string
}

func (s *resourceStorage) ShortNames() []string { return s.shortNames }
func (s *resourceStorage) Categories() []string { return s.categories }

// column is one column of kubectl get.
type column[T object] struct {
	name string
	cell func(T) string
	// wide columns show only with -o wide.
	wide bool
}

func age(t metav1.Time) string { return metatable.ConvertToHumanReadableDateType(t) }

// table is a rest.TableConvertor.
type table[T object] []column[T]

func (k *kind[T]) table() table[T] {
	if k.noNameAndAge {
		return k.columns
	}
	t := append(table[T]{{name: "Name", cell: T.GetName}}, k.columns...)
	end := len(t)
	for t[end-1].wide {
		end--
	}
	return slices.Insert(t, end, column[T]{name: "Age", cell: func(obj T) string { return age(obj.GetCreationTimestamp()) }})
}

func (t table[T]) ConvertToTable(_ context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	out := &metav1.Table{}
	if opts, ok := options.(*metav1.TableOptions); !ok || opts == nil || !opts.NoHeaders {
		for _, c := range t {
			out.ColumnDefinitions = append(out.ColumnDefinitions, c.definition())
		}
	}
	if single, ok := obj.(T); ok {
		out.ResourceVersion = single.GetResourceVersion()
		out.Rows = []metav1.TableRow{t.row(single)}
		return out, nil
	}
	list, err := meta.ListAccessor(obj)
	if err != nil {
		return nil, fmt.Errorf("print %T as a table: %w", obj, err)
	}
	out.ResourceVersion = list.GetResourceVersion()
	out.Continue = list.GetContinue()
	out.RemainingItemCount = list.GetRemainingItemCount()
	err = meta.EachListItem(obj, func(item runtime.Object) error {
		out.Rows = append(out.Rows, t.row(item.(T)))
		return nil
	})
	return out, err
}

func (c column[T]) definition() metav1.TableColumnDefinition {
	definition := metav1.TableColumnDefinition{Name: c.name, Type: "string"}
	if c.name == "Name" {
		definition.Format = "name"
	}
	if c.wide {
		definition.Priority = 1
	}
	return definition
}

func (t table[T]) row(obj T) metav1.TableRow {
	row := metav1.TableRow{Object: runtime.RawExtension{Object: obj}}
	for _, c := range t {
		row.Cells = append(row.Cells, c.cell(obj))
	}
	return row
}
