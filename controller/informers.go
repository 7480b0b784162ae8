package controller

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// Objects with an instance ID are another controller's. A released pod drops out of the watch, and so of memory.
const (
	workflowSelector = "!" + workflow.LabelInstanceID
	podSelector      = workflowSelector + "," + workflow.LabelWorkflow + "," + workflow.LabelCompleted + "=false"
)

// informers never resync: nothing depends on seeing an object twice.
type informers struct {
	workflows, pods, configMap cache.SharedIndexInformer
}

func newInformers(clients *clients, options *Options) (*informers, error) {
	core := clients.cleanupCore.RESTClient()
	pods := cache.NewFilteredListWatchFromClient(core, "pods", options.ManagedNamespace, func(o *metav1.ListOptions) {
		o.LabelSelector = podSelector
	})
	configMap := cache.NewListWatchFromClient(core, "configmaps", options.Namespace, fields.OneTermEqualSelector("metadata.name", options.ConfigMap))
	i := &informers{
		workflows: cache.NewSharedIndexInformer(clients.cleanupWorkflows.ListWatch(options.ManagedNamespace, workflowSelector), &stored.Object{}, 0, nil),
		pods:      cache.NewSharedIndexInformer(pods, &corev1.Pod{}, 0, indexes.Pods()),
		configMap: cache.NewSharedIndexInformer(configMap, &corev1.ConfigMap{}, 0, nil),
	}
	explain := func(ctx context.Context, reflector *cache.Reflector, err error) {
		if apierrors.IsNotFound(err) {
			options.Log.Error("The Workflow CRD is not installed; waiting for it (kubectl apply -k manifests/crds)")
			return
		}
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
	}
	return i, errors.Join(i.pods.SetTransform(trimPod), i.workflows.SetWatchErrorHandlerWithContext(explain))
}

func (i *informers) all() []cache.SharedIndexInformer {
	return []cache.SharedIndexInformer{i.workflows, i.pods, i.configMap}
}

func trimPod(obj any) (any, error) {
	if pod, ok := obj.(*corev1.Pod); ok {
		engine.TrimPod(pod)
	}
	return obj, nil
}
