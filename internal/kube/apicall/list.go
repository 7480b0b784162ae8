package apicall

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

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
