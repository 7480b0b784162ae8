package client

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tiphys-io/tiphys/internal/apicall"
)

// Mirror shows see the workflow of that name, or with "" every one, calls listed, and then shows see
// each change. It returns nil when the server has forgotten changes, and the caller must start afresh.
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
		if opts.Continue, changes.ResourceVersion = page.Continue, page.ResourceVersion; page.Continue == "" {
			break
		}
	}
	listed()
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		return c.events(ctx, changes, func(stored *Stored, event watch.EventType) bool {
			if changes.ResourceVersion = stored.Summary.ResourceVersion; event != watch.Bookmark {
				see(stored, event == watch.Deleted)
			}
			return false
		})
	})
}
