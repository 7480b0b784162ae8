package controller

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// A released pod drops out of the watch, and so of memory.
const podSelector = workflow.LabelWorkflow + "," + workflow.LabelCompleted + "=false"

// informers never resync: nothing depends on seeing an object twice.
type informers struct {
	workflows, pods, configMap cache.SharedIndexInformer
	// repositories has each namespace's ConfigMap of artifact repositories.
	repositories cache.SharedIndexInformer
}

func (c *Controller) newInformers() (*informers, error) {
	core := c.clients.cleanupCore.RESTClient()
	pods := c.listWatch(func(namespace, instanceSelector string) *cache.ListWatch {
		return cache.NewFilteredListWatchFromClient(core, "pods", namespace, func(o *metav1.ListOptions) {
			o.LabelSelector = instanceSelector + "," + podSelector
		})
	})
	oneConfigMap := func(namespace, name string) *cache.ListWatch {
		return cache.NewListWatchFromClient(core, "configmaps", namespace, fields.OneTermEqualSelector("metadata.name", name))
	}
	configMap := apicall.Current(oneConfigMap(c.options.Namespace, c.options.ConfigMap))
	repositories := c.listWatch(func(namespace, _ string) *cache.ListWatch {
		return oneConfigMap(namespace, lookup.RepositoriesMap)
	})
	workflows := c.listWatch(c.clients.cleanupWorkflows.ListWatch)
	i := &informers{
		workflows:    cache.NewSharedIndexInformer(workflows, &stored.Object{}, 0, cache.Indexers{}),
		pods:         cache.NewSharedIndexInformer(pods, &corev1.Pod{}, 0, indexes.Pods()),
		configMap:    cache.NewSharedIndexInformer(configMap, &corev1.ConfigMap{}, 0, nil),
		repositories: cache.NewSharedIndexInformer(repositories, &corev1.ConfigMap{}, 0, nil),
	}
	explain := c.explainMissingCRD("The Workflow CRD is not installed; waiting for it")
	return i, errors.Join(i.pods.SetTransform(trimPod), i.workflows.SetWatchErrorHandlerWithContext(explain))
}

// cachedConfigMap returns the controller's config map, which is empty if it does not exist.
func (i *informers) cachedConfigMap() *corev1.ConfigMap {
	if items := i.configMap.GetStore().List(); len(items) > 0 {
		return items[0].(*corev1.ConfigMap)
	}
	return &corev1.ConfigMap{}
}

// explainMissingCRD logs what to do in place of the informer's bare "not found".
func (c *Controller) explainMissingCRD(message string) cache.WatchErrorHandlerWithContext {
	return func(ctx context.Context, reflector *cache.Reflector, err error) {
		if apierrors.IsNotFound(err) {
			c.options.Log.Error(message + " (kubectl apply -k manifests/crds)")
			return
		}
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
	}
}

// listWatch puts off building a ListWatch until its first use, by when the config map
// has said which namespace (empty for all) and which instance are this controller's.
func (c *Controller) listWatch(build func(namespace, instanceSelector string) *cache.ListWatch) *cache.ListWatch {
	built := sync.OnceValue(func() *cache.ListWatch {
		return build(c.settings.ManagedNamespace(), c.settings.InstanceSelector())
	})
	return apicall.Current(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return built().ListWithContext(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return built().WatchWithContext(ctx, options)
		},
	})
}

func trimPod(obj any) (any, error) {
	if pod, ok := obj.(*corev1.Pod); ok {
		engine.TrimPod(pod)
	}
	return obj, nil
}
