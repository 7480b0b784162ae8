// Package templates reads WorkflowTemplates and ClusterWorkflowTemplates: from
// a cache where it can, and live where the cache has none of that name.
package templates

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// Library holds the template resources.
type Library struct {
	api                 dynamic.Interface
	namespaced, cluster cache.SharedIndexInformer
}

// New returns a library that has not yet contacted the API server. Namespace
// returns the one to watch, or "" for all, and is not called before Watch.
func New(config *rest.Config, namespace func() string) (*Library, error) {
	api, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	l := &Library{api: api}
	var errs [2]error
	l.namespaced, errs[0] = newInformer(func() dynamic.ResourceInterface { return l.resource(false, namespace()) })
	l.cluster, errs[1] = newInformer(func() dynamic.ResourceInterface { return l.resource(true, "") })
	return l, errors.Join(errs[:]...)
}

func (l *Library) resource(clusterScope bool, namespace string) dynamic.ResourceInterface {
	if clusterScope {
		return l.api.Resource(workflow.GroupVersion.WithResource(workflow.ClusterTemplateResource))
	}
	return l.api.Resource(workflow.GroupVersion.WithResource(workflow.TemplateResource)).Namespace(namespace)
}

func newInformer(resource func() dynamic.ResourceInterface) (cache.SharedIndexInformer, error) {
	informer := cache.NewSharedIndexInformer(apicall.Current(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return resource().List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return resource().Watch(ctx, options)
		},
	}), &unstructured.Unstructured{}, 0, nil)
	return informer, errors.Join(
		informer.SetTransform(func(item any) (any, error) {
			if obj, ok := item.(*unstructured.Unstructured); ok {
				return newEntry(obj)
			}
			return item, nil
		}),
		informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
			// An install may lack the rights or the CRD. A workflow that needs them is told so.
			if !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
				cache.DefaultWatchErrorHandler(ctx, reflector, err)
			}
		}))
}

// Watch fills the caches until ctx ends. Nothing need wait for them.
func (l *Library) Watch(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { l.namespaced.RunWithContext(ctx) })
	running.Go(func() { l.cluster.RunWithContext(ctx) })
	running.Wait()
}

// Get returns the resource that a workflow of that namespace refers to, which
// is shared and must not be changed. An error says that asking again may help.
func (l *Library) Get(ctx context.Context, namespace string, ref workflow.WorkflowTemplateRef) (facts.TemplateResource, error) {
	if len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		return facts.TemplateResource{}, nil // nothing has such a name
	}
	informer := l.namespaced
	key := namespace + "/" + ref.Name
	if ref.ClusterScope {
		informer = l.cluster
		key = ref.Name
	}
	item, _, _ := informer.GetStore().GetByKey(key) // an in-memory store has no errors
	if cached, ok := item.(*entry); ok {
		return cached.decoded(), nil
	}
	obj, err := l.resource(ref.ClusterScope, namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return facts.TemplateResource{}, nil
	case apierrors.IsForbidden(err):
		return facts.TemplateResource{Err: err}, nil
	case err != nil:
		return facts.TemplateResource{}, fmt.Errorf("reading %s %q: %w", ref.Kind(), ref.Name, err)
	}
	live, err := newEntry(obj)
	if err != nil {
		return facts.TemplateResource{}, err
	}
	return live.decoded(), nil
}

// entry is a cached resource. It stays JSON until a workflow uses it, so one that is malformed troubles no other.
type entry struct {
	metav1.PartialObjectMetadata
	decoded func() facts.TemplateResource
}

func newEntry(obj *unstructured.Unstructured) (*entry, error) {
	raw, err := json.Marshal(obj.Object["spec"])
	if err != nil {
		return nil, err
	}
	e := &entry{}
	e.TypeMeta = metav1.TypeMeta{APIVersion: obj.GetAPIVersion(), Kind: obj.GetKind()}
	e.ObjectMeta = metav1.ObjectMeta{
		Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(),
		Labels: obj.GetLabels(), Annotations: obj.GetAnnotations(),
	}
	delete(e.Annotations, "kubectl.kubernetes.io/last-applied-configuration") // a second copy of the spec
	e.decoded = sync.OnceValue(func() facts.TemplateResource {
		spec, problems, unknown := validate.DecodeSpec(raw)
		if problems != nil {
			return facts.TemplateResource{Err: problems}
		}
		resource := &workflow.WorkflowTemplate{TypeMeta: e.TypeMeta, ObjectMeta: e.ObjectMeta, Spec: spec}
		return facts.TemplateResource{Object: resource, UnknownFields: unknown}
	})
	return e, nil
}
