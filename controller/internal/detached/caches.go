package detached

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

func (k *Keeper) watch(resource schema.GroupVersionResource, selector string, kind reference.Kind) error {
	informer := cache.NewSharedIndexInformer(apicall.Current(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = selector
			return k.metadata.Resource(resource).Namespace(k.config.Namespace()).List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = selector
			return k.metadata.Resource(resource).Namespace(k.config.Namespace()).Watch(ctx, options)
		},
	}), &metav1.PartialObjectMetadata{}, 0, cache.Indexers{byOwner: indexByOwner, byOriginal: indexByOriginal})
	k.informers[resource] = informer
	changed := func(item any) {
		if obj, ok := item.(*metav1.PartialObjectMetadata); ok {
			k.enqueue(obj, kind)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: changed, UpdateFunc: func(_, item any) { changed(item) },
	})
	return errors.Join(err, informer.SetTransform(trim), informer.SetWatchErrorHandlerWithContext(
		func(ctx context.Context, reflector *cache.Reflector, err error) {
			// The rights to ConfigMaps and Secrets are optional. Asking again now and then notices when they are granted.
			if kind == "" || !apierrors.IsForbidden(err) {
				cache.DefaultWatchErrorHandler(ctx, reflector, err)
			}
		}))
}

// Watch fills the caches until ctx ends. Nothing waits for them: an object that they show late is dealt with late.
func (k *Keeper) Watch(ctx context.Context) {
	var running sync.WaitGroup
	for _, informer := range k.informers {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	running.Wait()
}

func (k *Keeper) cached(resource schema.GroupVersionResource, namespace, name string) *metav1.PartialObjectMetadata {
	item, _, _ := k.informers[resource].GetStore().GetByKey(namespace + "/" + name) // an in-memory store has no errors
	obj, _ := item.(*metav1.PartialObjectMetadata)
	return obj
}

func (k *Keeper) indexed(resource schema.GroupVersionResource, index, key string) []*metav1.PartialObjectMetadata {
	items, _ := k.informers[resource].GetIndexer().ByIndex(index, key) // fails only for an index that does not exist
	objects := make([]*metav1.PartialObjectMetadata, len(items))
	for i, item := range items {
		objects[i] = item.(*metav1.PartialObjectMetadata)
	}
	slices.SortFunc(objects, func(a, b *metav1.PartialObjectMetadata) int { return cmp.Compare(a.Name, b.Name) })
	return objects
}

func (o Owner) key() string { return o.Name.String() + "/" + string(o.UID) }

func indexByOwner(item any) ([]string, error) {
	if owner, ok := ownerOf(item.(*metav1.PartialObjectMetadata)); ok {
		return []string{owner.key()}, nil
	}
	return nil, nil
}

func indexByOriginal(item any) ([]string, error) {
	if obj := item.(*metav1.PartialObjectMetadata); obj.Annotations[annotationOriginal] != "" {
		return []string{obj.Namespace + "/" + obj.Annotations[annotationOriginal]}, nil
	}
	return nil, nil
}

// trim also keeps a Secret's last-applied annotation, which holds its data, out of memory.
func trim(item any) (any, error) {
	obj, ok := item.(*metav1.PartialObjectMetadata)
	if !ok {
		return item, nil
	}
	meta := metav1.ObjectMeta{Namespace: obj.Namespace, Name: obj.Name, ResourceVersion: obj.ResourceVersion}
	if owner, ok := ownerOf(obj); ok {
		meta.UID = obj.UID
		meta.DeletionGracePeriodSeconds = obj.DeletionGracePeriodSeconds
		meta.Labels = owner.labels(obj.Labels[workflow.LabelDetached])
		if original := obj.Annotations[annotationOriginal]; original != "" {
			meta.Annotations = map[string]string{annotationOriginal: original, annotationVersion: obj.Annotations[annotationVersion]}
		}
	}
	return &metav1.PartialObjectMetadata{ObjectMeta: meta}, nil
}
