package load

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/tiphys-io/tiphys/workflow"
)

// follow feeds the tracker from an empty namespace until ctx ends. It uses plain
// watches, not informers: it caches no object, and a gap, which a relist would
// paper over, could hide a step that ran twice.
func (t *tracker) follow(ctx context.Context, c *client) error {
	pods, err := c.pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	workflows, err := c.workflows().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list workflows: %w", err)
	}
	go func() {
		t.fail(fmt.Errorf("watch pods: %w", stream(ctx, c.pods.Watch, pods.ResourceVersion, t.observePod)))
	}()
	go func() {
		err := stream(ctx, c.workflows().Watch, workflows.ResourceVersion, func(wf *metav1.PartialObjectMetadata, _ bool) {
			t.observePhase(wf.Name, workflow.Phase(wf.Labels[workflow.LabelPhase]))
		})
		t.fail(fmt.Errorf("watch workflows: %w", err))
	}()
	return nil
}

// stream hands over every event after a version, and returns why it could not go on.
func stream[T *corev1.Pod | *metav1.PartialObjectMetadata](ctx context.Context, open cache.WatchFuncWithContext, version string, handle func(object T, deleted bool)) error {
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
