// Package collector deletes what Kubernetes' controller manager would: objects whose
// owners are gone, and the content of deleted namespaces. It is an ordinary client of
// the API server, and reads only metadata.
package collector

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

type object = metav1.PartialObjectMetadata

func newInformer(
	client metadata.Interface, gvr schema.GroupVersionResource, resync time.Duration, indexers cache.Indexers,
) cache.SharedIndexInformer {
	return metadatainformer.NewFilteredMetadataInformer(client, gvr, metav1.NamespaceAll, resync, indexers, nil).Informer()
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
