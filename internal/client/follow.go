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

	"github.com/tiphys-io/tiphys/internal/apicall"
)

// maxOutage is how many tries in a row, a second apart, may find the API server away.
const maxOutage = 120

// Follow shows done the states of a workflow that come after from, the last one included,
// until it returns true or the workflow is gone. Only a broken watch skips or repeats states.
// It outlasts a restart of the API server.
func (c *Objects) Follow(ctx context.Context, from *metav1.ObjectMeta, done func(*Stored) bool) error {
	selector, version := fields.OneTermEqualSelector("metadata.name", from.Name).String(), from.ResourceVersion
	follow := func(ctx context.Context) (bool, error) {
		if version != "" {
			over, err := c.stream(ctx, &metav1.ListOptions{Watch: true, FieldSelector: selector, ResourceVersion: version}, done)
			if version = ""; over || err != nil {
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
		if failures++; apicall.Unavailable(err) && failures < maxOutage {
			return false, nil
		}
		failures = 0
		return over, err
	})
}

// stream returns false and no error when only a fresh read can tell what happened next.
func (c *Objects) stream(ctx context.Context, opts *metav1.ListOptions, done func(*Stored) bool) (over bool, err error) {
	_, err = c.events(ctx, opts, func(stored *Stored, event watch.EventType) bool {
		over = done(stored) || event == watch.Deleted
		return over
	})
	return over, err
}

// events shows done those of one watch, until it returns true or the watch ends. lost says that it cannot be resumed.
func (c *Objects) events(ctx context.Context, opts *metav1.ListOptions, done func(*Stored, watch.EventType) bool) (lost bool, err error) {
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
		stored, err := parseStored(event.Object.Raw)
		if err != nil || done(stored, watch.EventType(event.Type)) {
			return false, err
		}
	}
}
