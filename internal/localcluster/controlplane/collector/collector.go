// Package collector deletes what Kubernetes' controller manager would: objects whose
// owners are gone, and the content of deleted namespaces. It is an ordinary client of
// the API server, and reads only metadata.
package collector

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/lru"
)

type object = metav1.PartialObjectMetadata

// Start terminates namespaces, and collects garbage among the resources, until stop is called. Nothing waits for
// the caches to fill, because whatever is missing from them is confirmed live.
func Start(config *rest.Config, resources []metav1.APIResource) (stop func(), err error) {
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	kinds, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	informers := metadatainformer.NewSharedInformerFactoryWithOptions(client, resyncPeriod, metadatainformer.WithTransform(trim))
	n := &namespaces{client: client, discovery: kinds, queue: newQueue[string]()}
	g := &garbage{
		kinds: map[schema.GroupKind]*watched{}, dependents: newQueue[key](), waiting: newQueue[string](), gone: lru.New(20_000),
	}
	_, err = informers.ForResource(namespaceResource).Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    n.observe,
		UpdateFunc: func(_, obj any) { n.observe(obj) },
	})
	for _, resource := range resources {
		gvr := schema.GroupVersionResource{Group: resource.Group, Version: resource.Version, Resource: resource.Name}
		err = errors.Join(err, g.watch(&watched{resource, client.Resource(gvr), informers.ForResource(gvr).Informer()}))
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	informers.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { work(ctx, n.queue, 4, n.terminate) })
	running.Go(func() { work(ctx, g.dependents, 8, g.collect) })
	running.Go(func() { work(ctx, g.waiting, 2, g.finalizeOwners) })
	return func() {
		cancel()
		running.Wait()
		informers.Shutdown()
	}, nil
}

func newQueue[K comparable]() workqueue.TypedRateLimitingInterface[K] {
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[K](10*time.Millisecond, 2*time.Second)
	return workqueue.NewTypedRateLimitingQueue(limiter)
}

// work feeds the queue's keys to handle until ctx ends, retrying those that fail.
func work[K comparable](
	ctx context.Context, queue workqueue.TypedRateLimitingInterface[K], workers int, handle func(context.Context, K) error,
) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, stopped := queue.Get(); !stopped && ctx.Err() == nil; key, stopped = queue.Get() {
				if err := handle(ctx, key); err != nil {
					logrus.WithField("component", "collector").WithError(err).Debug("Will retry")
					queue.AddRateLimited(key)
				} else {
					queue.Forget(key)
				}
				queue.Done(key)
			}
		})
	}
	<-ctx.Done()
	queue.ShutDown()
	running.Wait()
}

// patchList replaces one list in the metadata, provided that obj is still current.
func patchList[T any](ctx context.Context, client metadata.Getter, obj *object, name string, list []T) error {
	patch, err := json.Marshal(map[string]map[string]any{"metadata": {"resourceVersion": obj.ResourceVersion, name: list}})
	if err == nil {
		_, err = client.Namespace(obj.Namespace).Patch(ctx, obj.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("set %s of %s: %w", name, cache.MetaObjectToName(obj), err)
	}
	return nil
}

// awaitsFinalizer reports whether obj is being deleted and still has the finalizer.
func awaitsFinalizer(obj *object, finalizer string) bool {
	return obj.DeletionTimestamp != nil && slices.Contains(obj.Finalizers, finalizer)
}

func removeFinalizer(ctx context.Context, client metadata.Getter, obj *object, finalizer string) error {
	others := slices.DeleteFunc(slices.Clone(obj.Finalizers), func(f string) bool { return f == finalizer })
	return patchList(ctx, client, obj, "finalizers", others)
}

// getIfExists reads an object live, and returns nil if there is none.
func getIfExists(ctx context.Context, client metadata.Getter, namespace, name string) (*object, error) {
	obj, err := client.Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return obj, err
}
