// Package informer builds the controller's informers. Their lists are consistent reads,
// and they never resync: nothing depends on seeing an object twice.
package informer

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// Options describe an informer. Only the first two are required.
type Options struct {
	// Source is called at the first list, by when the config map has said what to watch.
	Source    func() *cache.ListWatch
	Example   runtime.Object
	Indexers  cache.Indexers
	Transform cache.TransformFunc
	// Expected reports whether client-go need not log a failed list or watch. It is tried again either way.
	Expected func(error) bool
}

// New returns an informer that has not yet contacted the API server.
func New(o Options) cache.SharedIndexInformer {
	source := sync.OnceValue(o.Source)
	informer := cache.NewSharedIndexInformer(Current(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return source().ListWithContext(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return source().WatchWithContext(ctx, options)
		},
	}), o.Example, 0, o.Indexers)
	// These fail only once the informer has started.
	utilruntime.Must(informer.SetTransform(o.Transform))
	utilruntime.Must(informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		if o.Expected == nil || !o.Expected(err) {
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
	}))
	return informer
}

// Client is what the dynamic and the metadata client of a resource have in common.
type Client[List runtime.Object] interface {
	List(ctx context.Context, options metav1.ListOptions) (List, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// From lists and watches the client's objects that match a label selector.
func From[List runtime.Object](client Client[List], selector string) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = selector
			return client.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = selector
			return client.Watch(ctx, options)
		},
	}
}

// Labelled lists and watches the objects of a built-in resource that match a label selector.
func Labelled(client cache.Getter, resource, namespace, selector string) *cache.ListWatch {
	return cache.NewFilteredListWatchFromClient(client, resource, namespace, func(o *metav1.ListOptions) {
		o.LabelSelector = selector
	})
}

// Named lists and watches the objects of a built-in resource that have one name, in one namespace or in all.
func Named(client cache.Getter, resource string, name cache.ObjectName) *cache.ListWatch {
	return cache.NewListWatchFromClient(client, resource, name.Namespace, fields.OneTermEqualSelector("metadata.name", name.Name))
}

// Trimming returns a transform that changes each object in place.
func Trimming[T any](trim func(*T)) cache.TransformFunc {
	return func(item any) (any, error) {
		if obj, ok := item.(*T); ok {
			trim(obj)
		}
		return item, nil
	}
}

// OnChange calls changed for each event, with nil for the side that does not exist.
// It returns the function that tells whether changed has seen the initial list.
func OnChange[T any](informer cache.SharedInformer, changed func(before, after *T)) cache.InformerSynced {
	call := func(old, current any) {
		if tombstone, ok := old.(cache.DeletedFinalStateUnknown); ok {
			old = tombstone.Obj
		}
		before, _ := old.(*T)
		after, _ := current.(*T)
		if before != nil || after != nil {
			changed(before, after)
		}
	}
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { call(nil, obj) },
		UpdateFunc: call,
		DeleteFunc: func(obj any) { call(obj, nil) },
	})
	utilruntime.Must(err) // it fails only once the informer has stopped
	return registration.HasSynced
}

// pageTimeout is twice what the server allows itself.
const pageTimeout = 2 * time.Minute

// Current makes every list of an informer a consistent read, in pages.
//
// A streamed list is consistent, but not every server offers one. The informer then lists at version
// "0", which a lagging API server answers from the past, and all in one reply whatever the limit.
func Current(source *cache.ListWatch) *cache.ListWatch {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, pageTimeout)
		defer cancel()
		return source.ListWithContext(ctx, options)
	})
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			list, _, err := pages.ListWithAlloc(ctx, metav1.ListOptions{})
			return list, err
		},
		WatchFuncWithContext: source.WatchWithContext,
	}
}
