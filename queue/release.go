package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
)

// killPoll is how soon a release that waits for a kill command looks again.
const killPoll = 200 * time.Millisecond

// release is what to do to one pod.
type release struct {
	pod string
	// uid is empty for a pod that is known by its name alone.
	uid  types.UID
	path Path
	stop stopMethod
}

// releasePod stops a pod if need be, and then removes our finalizer. A pod that has gone,
// or whose name another has taken, counts as released.
func (c *PodCleanup) releasePod(ctx context.Context, t task) error {
	if t.uid == "" {
		pod, err := c.getPod(ctx, t)
		if pod == nil || !t.awaitsRelease(pod) {
			return err
		}
		c.enqueue(pod, t.path, leaveAlone)
		return nil
	}
	if _, busy := c.killing.Load(t.uid); busy {
		c.tasks.AddAfter(t, killPoll)
		return nil
	}
	if delay := c.delay(t); delay > 0 {
		return c.releaseLater(ctx, t, delay)
	}
	if err := c.saveLogs(ctx, t); err != nil {
		return err
	}
	var deadline int64
	switch t.stop {
	case remove, purge:
		if err := c.deletePod(ctx, t); err != nil {
			return err
		}
	case expire:
		deadline, _ = c.runKillCommands(ctx, t)
	case hasten:
		c.runKillCommands(ctx, t)
	}
	err := c.patchPod(ctx, t, t.patch(c.config.Collected != nil && c.config.Collected(t.workflow, t.owner), deadline))
	if t.stop == expire && apicall.Denied(err) {
		// A deadline moves a pod into the scope of a Terminating quota, and a policy may forbid any edit of a spec.
		t.stop = remove
		return c.releasePod(ctx, t)
	}
	if err != nil {
		return c.unlessGone(ctx, t, "removing the finalizer", err)
	}
	if c.config.Released != nil {
		c.config.Released(t.path)
	}
	return nil
}

// saveLogs keeps a pod whose logs cannot be saved yet from running on meanwhile.
func (c *PodCleanup) saveLogs(ctx context.Context, t task) error {
	if c.config.SaveLogs == nil {
		return nil
	}
	pod := indexes.Get[corev1.Pod](c.config.Pods, cache.NewObjectName(t.workflow.Namespace, t.pod))
	if pod == nil || pod.UID != t.uid {
		return nil
	}
	err := c.config.SaveLogs(ctx, pod)
	if err != nil && t.stop == expire {
		c.Stop(pod)
	}
	return err
}

// awaitsRelease reports whether a pod is of the task's workflow, and still has our finalizer.
func (t task) awaitsRelease(pod *corev1.Pod) bool {
	return workflow.OwnerUID(pod) == t.owner && slices.Contains(pod.Finalizers, workflow.PodFinalizer)
}

// patch removes our finalizer alone. The UID is immutable, which makes naming it a precondition.
func (r release) patch(collected bool, deadline int64) []byte {
	var label, spec string
	if collected {
		label = fmt.Sprintf(`,%q:"%d"`, workflow.LabelPodGC, time.Now().UnixMilli())
	}
	if deadline > 0 {
		spec = fmt.Sprintf(`,"spec":{"activeDeadlineSeconds":%d}`, deadline)
	}
	return fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:"true"%s},"$deleteFromPrimitiveList/finalizers":[%q]}%s}`,
		r.uid, workflow.LabelCompleted, label, workflow.PodFinalizer, spec)
}

// unlessGone returns the error of an action, if there is one and the pod that it is about still exists.
func (c *PodCleanup) unlessGone(ctx context.Context, t task, action string, err error) error {
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	if apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
		if pod, getErr := c.getPod(ctx, t); getErr == nil && (pod == nil || pod.UID != t.uid) {
			if pod != nil && t.path == PathIndex && t.awaitsRelease(pod) { // the index had the pod that this one replaced
				c.enqueue(pod, PathFallback, leaveAlone)
			}
			return nil
		}
	}
	return fmt.Errorf("%s: %w", action, err)
}

// getPod reads the task's pod live. It returns nil if there is none.
func (c *PodCleanup) getPod(ctx context.Context, t task) (*corev1.Pod, error) {
	var pod *corev1.Pod
	err := c.call(ctx, func(ctx context.Context) (err error) {
		pod, err = c.config.Client.Pods(t.workflow.Namespace).Get(ctx, t.pod, metav1.GetOptions{})
		return err
	})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading the pod: %w", err)
	}
	return pod, nil
}
