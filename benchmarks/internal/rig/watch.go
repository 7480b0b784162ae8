package rig

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// Versions returns where the watches of an empty namespace's pods and workflows start.
func (c *Client) Versions(ctx context.Context) (pods, workflows string, err error) {
	podList, err := c.Pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", "", fmt.Errorf("list pods: %w", err)
	}
	workflowList, err := c.Workflows().List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", "", fmt.Errorf("list workflows: %w", err)
	}
	return podList.ResourceVersion, workflowList.ResourceVersion, nil
}

// Stream hands over every event after a version, and returns why it could not go on.
func Stream[T metav1.Object](ctx context.Context, open cache.WatchFuncWithContext, version string, handle func(object T, deleted bool)) error {
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, version, &cache.ListWatch{WatchFuncWithContext: open})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(T)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		handle(object, event.Type == watch.Deleted)
	}
	return context.Canceled
}
