package client

import (
	"context"
	"encoding/json"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// maxOutage is how many tries in a row, a second apart, may find the API server unavailable.
const maxOutage = 120

// Follow calls done with each state of a workflow after from, until done returns true or the workflow is gone.
// States are skipped or repeated only when a watch breaks. It survives a restart of the API server.
func (c *Objects) Follow(ctx context.Context, from *metav1.ObjectMeta, done func(*Stored) bool) error {
	selector := fields.OneTermEqualSelector("metadata.name", from.Name).String()
	version := from.ResourceVersion
	follow := func(ctx context.Context) (bool, error) {
		if version != "" {
			opts := &metav1.ListOptions{Watch: true, FieldSelector: selector, ResourceVersion: version}
			version = "" // Once this watch ends, only a list can tell what happened next.
			over := false
			_, err := c.watch(ctx, opts, func(stored *Stored, event watch.EventType) bool {
				over = done(stored) || event == watch.Deleted
				return over
			})
			if over || err != nil {
				return over, err
			}
		}
		over := true
		page, err := c.page(ctx, &metav1.ListOptions{FieldSelector: selector}, func(current *Stored) {
			over = current.Summary.UID != from.UID || done(current)
		})
		if err != nil {
			return false, err
		}
		version = page.ResourceVersion
		return over, nil
	}
	failures := 0
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		over, err := follow(ctx)
		failures++
		// Credentials that have expired may be about to be replaced.
		if (apicall.Unavailable(err) || apierrors.IsUnauthorized(err)) && failures < maxOutage {
			return false, nil
		}
		failures = 0
		return over, err
	})
}

// watch calls done with each event of one watch, until done returns true or the watch ends.
// An expired watch cannot be resumed from its last resource version.
func (c *Objects) watch(ctx context.Context, opts *metav1.ListOptions,
	done func(*Stored, watch.EventType) bool,
) (expired bool, err error) {
	body, err := c.scope(c.api.Get()).VersionedParams(opts, metav1.ParameterCodec).Stream(ctx)
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = body.Close() }()
	for events := json.NewDecoder(body); ; {
		var event metav1.WatchEvent
		if events.Decode(&event) != nil || event.Type == string(watch.Error) {
			return event.Type == string(watch.Error), ctx.Err()
		}
		stored, err := c.parseStored(event.Object.Raw)
		if err != nil || done(stored, watch.EventType(event.Type)) {
			return false, err
		}
	}
}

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
