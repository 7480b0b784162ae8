// Package locklimits watches the objects that set limits: the ConfigMaps of
// semaphores, and the labels of namespaces. It decides nothing and writes nothing.
package locklimits

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// follow calls changed with all the objects of a small list, at first and after each change, until ctx ends.
// It calls refused whenever the list is forbidden, and tries again. No two calls overlap.
func follow[T runtime.Object](ctx context.Context, source *cache.ListWatch, example T, changed func([]T), refused func(error)) {
	reporting := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := source.ListWithContext(ctx, options)
			if apierrors.IsForbidden(err) {
				refused(err)
			}
			return list, err
		},
		WatchFuncWithContext: source.WatchWithContext,
	}
	store := cache.NewUndeltaStore(func(items []any) {
		objects := make([]T, len(items))
		for i, item := range items {
			objects[i] = item.(T)
		}
		changed(objects)
	}, cache.DeletionHandlingMetaNamespaceKeyFunc)
	cache.NewReflector(apicall.Current(reporting), example, store, 0).RunWithContext(ctx)
}
