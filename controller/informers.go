package controller

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/cron"
	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// A released pod drops out of the watch, and so of memory.
const podSelector = workflow.LabelWorkflow + "," + workflow.LabelCompleted + "=false"

type informers struct {
	workflows, pods, configMap cache.SharedIndexInformer
	// repositories has each namespace's ConfigMap of artifact repositories.
	repositories cache.SharedIndexInformer
	// defaults has the ConfigMaps of namespaces' workflow defaults.
	defaults cache.SharedIndexInformer
}

func (c *Controller) newInformers() *informers {
	oneConfigMap := func(namespace func() string, name string) cache.SharedIndexInformer {
		return informer.New(informer.Options{Example: &corev1.ConfigMap{}, Indexers: byNamespace(), Source: func() *cache.ListWatch {
			return informer.Named(c.clients.unlimited.core.RESTClient(), "configmaps", cache.NewObjectName(namespace(), name))
		}})
	}
	indexers := cron.Indexes()
	maps.Copy(indexers, lookup.Indexes())
	return &informers{
		workflows:    c.newStoredInformer(workflow.Resource, indexers, "The Workflow CRD is not installed; waiting for it"),
		pods:         c.newPodInformer(podSelector, engine.TrimPod),
		configMap:    oneConfigMap(func() string { return c.options.Namespace }, c.options.ConfigMap),
		repositories: oneConfigMap(c.settings.ManagedNamespace, lookup.RepositoriesMap),
		defaults: informer.New(informer.Options{
			Source: func() *cache.ListWatch {
				core := c.clients.unlimited.core.RESTClient()
				return informer.Labelled(core, "configmaps", c.settings.ManagedNamespace(), config.DefaultsSelector)
			},
			Example: &corev1.ConfigMap{}, Indexers: byNamespace(), Transform: informer.Trimming(lookup.TrimDefaults),
		}),
	}
}

func byNamespace() cache.Indexers {
	return cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
}

// newPodInformer watches those of this controller's pods that match a selector.
func (c *Controller) newPodInformer(selector string, trim func(*corev1.Pod)) cache.SharedIndexInformer {
	core := c.clients.unlimited.core.RESTClient()
	return informer.New(informer.Options{
		Source: func() *cache.ListWatch {
			return informer.Labelled(core, "pods", c.settings.ManagedNamespace(), c.settings.InstanceSelector()+","+selector)
		},
		Example: &corev1.Pod{}, Indexers: indexes.Pods(), Transform: informer.Trimming(trim),
	})
}

// newStoredInformer watches this controller's workflows or CronWorkflows. It logs missingCRD in place of a bare "not found".
func (c *Controller) newStoredInformer(resource string, indexers cache.Indexers, missingCRD string) cache.SharedIndexInformer {
	return informer.New(informer.Options{
		Source: func() *cache.ListWatch {
			return c.clients.unlimited.workflows.ListWatch(resource, c.settings.ManagedNamespace(), c.settings.InstanceSelector())
		},
		Example: &stored.Object{}, Indexers: indexers,
		Expected: func(err error) bool {
			if apierrors.IsNotFound(err) {
				c.options.Log.Error(missingCRD + " (kubectl apply -k manifests/crds)")
			}
			return apierrors.IsNotFound(err)
		},
	})
}

// cachedConfigMap returns the controller's config map, which is empty if it does not exist.
func (i *informers) cachedConfigMap() *corev1.ConfigMap {
	if items := i.configMap.GetStore().List(); len(items) > 0 {
		return items[0].(*corev1.ConfigMap)
	}
	return &corev1.ConfigMap{}
}
