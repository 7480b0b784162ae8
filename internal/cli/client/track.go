package client

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// A Tracker is told of the workflows that match a label selector, from one goroutine.
type Tracker interface {
	// Seen gives a state of a workflow, from a list or a watch. It may repeat one.
	Seen(*Stored)
	// Left gives the last state of one that was deleted, or that no longer matches.
	Left(*Stored)
	// Listing begins a list, and Listed ends it. A workflow that was not Seen in between has left.
	Listing()
	Listed()
	// Lost says that the server cannot be reached. The next list ends that.
	Lost(error)
}

// Track lists and watches until ctx ends or the server refuses. Once a list has succeeded, it outlasts any outage.
func (c *Objects) Track(ctx context.Context, selector string, tracker Tracker) error {
	var listed, lost bool
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		version, err := c.listFor(ctx, selector, tracker)
		if err == nil {
			listed, lost = true, false
			err = c.watchFor(ctx, selector, version, tracker)
		}
		// A server that is starting may give any answer.
		passing := lost || apicall.Unavailable(err) || apierrors.IsUnauthorized(err) || apierrors.IsResourceExpired(err)
		if err == nil || ctx.Err() != nil || !listed || !passing {
			return false, err
		}
		if !lost {
			lost = true
			tracker.Lost(err)
		}
		return false, nil
	})
}

func (c *Objects) listFor(ctx context.Context, selector string, tracker Tracker) (version string, err error) {
	tracker.Listing()
	err = apicall.Pages(metav1.ListOptions{LabelSelector: selector}, func(opts metav1.ListOptions) (string, error) {
		page, err := c.page(ctx, &opts, tracker.Seen)
		version = page.ResourceVersion
		return page.Continue, err
	})
	if err == nil {
		tracker.Listed()
	}
	return version, err
}

// watchFor returns nil once the version has expired.
func (c *Objects) watchFor(ctx context.Context, selector, version string, tracker Tracker) error {
	opts := &metav1.ListOptions{Watch: true, AllowWatchBookmarks: true, LabelSelector: selector, ResourceVersion: version}
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		return c.watch(ctx, opts, func(stored *Stored, event watch.EventType) bool {
			opts.ResourceVersion = stored.Summary.ResourceVersion
			if event == watch.Deleted {
				tracker.Left(stored)
			} else if event != watch.Bookmark {
				tracker.Seen(stored)
			}
			return false
		})
	})
}
