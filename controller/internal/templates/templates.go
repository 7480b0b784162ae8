// Package templates reads WorkflowTemplates and ClusterWorkflowTemplates: from
// a cache where it can, and live where the cache has none of that name.
package templates

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

type Library struct {
	api dynamic.Interface
	// Namespaced and Cluster are for the caller to run. Nothing need wait for them.
	Namespaced, Cluster cache.SharedIndexInformer
}

// New returns a library that has not yet contacted the API server. The configuration must be usable.
// Namespace returns the one to watch, or "" for all, and is not called before the informers run.
func New(config *rest.Config, namespace func() string) *Library {
	l := &Library{api: dynamic.NewForConfigOrDie(config)}
	l.Namespaced = newInformer(func() *cache.ListWatch { return informer.From(l.resource(false, namespace()), "") })
	l.Cluster = newInformer(func() *cache.ListWatch { return informer.From(l.resource(true, ""), "") })
	return l
}

func (l *Library) resource(clusterScope bool, namespace string) dynamic.ResourceInterface {
	if clusterScope {
		return l.api.Resource(workflow.GroupVersion.WithResource(workflow.ClusterTemplateResource))
	}
	return l.api.Resource(workflow.GroupVersion.WithResource(workflow.TemplateResource)).Namespace(namespace)
}

func newInformer(source func() *cache.ListWatch) cache.SharedIndexInformer {
	return informer.New(informer.Options{
		Source: source, Example: &unstructured.Unstructured{},
		Transform: func(item any) (any, error) {
			if obj, ok := item.(*unstructured.Unstructured); ok {
				return newEntry(obj)
			}
			return item, nil
		},
		// An install may lack the rights or the CRD. A workflow that needs them is told so.
		Expected: func(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) },
	})
}

// Get returns the resource that a workflow of that namespace refers to, which
// is shared and must not be changed. An error says that asking again may help.
func (l *Library) Get(ctx context.Context, namespace string, ref workflow.WorkflowTemplateRef) (facts.TemplateResource, error) {
	if len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		return facts.TemplateResource{}, nil // nothing has such a name
	}
	cached := indexes.Get[entry](l.Namespaced.GetStore(), cache.NewObjectName(namespace, ref.Name))
	if ref.ClusterScope {
		cached = indexes.Get[entry](l.Cluster.GetStore(), cache.ObjectName{Name: ref.Name})
	}
	if cached != nil {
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
