package client

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// Mirror lists and then watches the workflow of that name, or with "" every one. It calls see with each state, and
// listed between the list and the watch. It returns nil when the watch has expired, and the caller must start again.
func (c *Objects) Mirror(ctx context.Context, name string, listed func(), see func(stored *Stored, deleted bool)) error {
	var selector string
	if name != "" {
		selector = fields.OneTermEqualSelector("metadata.name", name).String()
	}
	changes := &metav1.ListOptions{Watch: true, AllowWatchBookmarks: true, FieldSelector: selector}
	for opts := (metav1.ListOptions{FieldSelector: selector, Limit: apicall.PageSize}); ; {
		page, err := c.page(ctx, &opts, func(stored *Stored) { see(stored, false) })
		if err != nil {
			return err
		}
		opts.Continue = page.Continue
		changes.ResourceVersion = page.ResourceVersion
		if page.Continue == "" {
			break
		}
	}
	listed()
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		return c.watch(ctx, changes, func(stored *Stored, event watch.EventType) bool {
			changes.ResourceVersion = stored.Summary.ResourceVersion
			if event != watch.Bookmark {
				see(stored, event == watch.Deleted)
			}
			return false
		})
	})
}
