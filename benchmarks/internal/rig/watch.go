package rig

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Follow passes on every version of the pods and workflows of an empty namespace, until ctx ends. It uses plain watches,
// not informers: a gap, which a relist would paper over, could hide a step that ran twice, and so is reported to fail.
func Follow[W metav1.Object](ctx context.Context, c *Client, watchWorkflows cache.WatchFuncWithContext,
	onPod func(pod *corev1.Pod, deleted bool), onWorkflow func(wf W, deleted bool), fail func(error)) error {
	pods, err := c.Pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	workflows, err := c.Workflows().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list workflows: %w", err)
	}
	go func() { fail(fmt.Errorf("watch pods: %w", stream(ctx, c.Pods.Watch, pods.ResourceVersion, onPod))) }()
	go func() {
		fail(fmt.Errorf("watch workflows: %w", stream(ctx, watchWorkflows, workflows.ResourceVersion, onWorkflow)))
	}()
	return nil
}

// stream hands over every event after a version, and returns why it could not go on. A busy API server cuts off a watcher
// that pauses, so it resumes at once: with client-go's second between tries, it would fall out of the server's history.
func stream[T metav1.Object](ctx context.Context, open cache.WatchFuncWithContext, version string, handle func(T, bool)) error {
	for {
		watcher, err := open(ctx, metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true})
		if err != nil {
			return err
		}
		from := version
		for event := range watcher.ResultChan() {
			object, ok := event.Object.(T)
			if !ok || event.Type == watch.Error {
				err = apierrors.FromObject(event.Object)
				break
			}
			version = object.GetResourceVersion()
			if event.Type != watch.Bookmark {
				handle(object, event.Type == watch.Deleted)
			}
		}
		watcher.Stop()
		if apierrors.IsResourceExpired(err) {
			return err
		}
		if version == from {
			if err := Sleep(ctx, setupPoll); err != nil {
				return err
			}
		}
	}
}
