package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
)

// killTimeout bounds a kill command, which only has to deliver a request.
const killTimeout = 10 * time.Second

type stopMethod uint8

const (
	leaveAlone stopMethod = iota
	// expire runs the pod's kill commands and lowers its deadline, which has the kubelet end it and keeps its logs.
	expire
	// hasten runs the kill commands of a pod that will end without a deadline: it is being deleted, or only its courier still runs.
	hasten
	// remove deletes a pod that no kubelet has taken, and so has no logs, or one that may not be expired.
	remove
	// purge frees the name of a deleted pod whose grace period is over, which its kubelet may never do.
	purge
)

func planStop(pod *corev1.Pod) stopMethod {
	switch {
	case atRest(pod):
		return leaveAlone
	case pod.DeletionTimestamp != nil:
		return hasten
	case pod.Spec.NodeName == "":
		return remove
	}
	if courier := lastCourier(pod); courier != nil && courier.Running != nil {
		return hasten
	}
	return expire
}

// lastCourier returns the state of a pod's courier if all the other containers have succeeded, and otherwise nil. A courier that runs
// ends by itself, and may have done so already. A deadline that passed before the kubelet had seen that would fail the pod.
func lastCourier(pod *corev1.Pod) (state *corev1.ContainerState) {
	for i := range pod.Status.ContainerStatuses {
		switch status := &pod.Status.ContainerStatuses[i]; {
		case status.Name == workflow.CourierContainer:
			state = &status.State
		case status.State.Terminated == nil || status.State.Terminated.ExitCode != 0:
			return nil
		}
	}
	return state
}

// atRest reports whether nothing in the pod runs or will. The phase says so a little later than the containers do.
func atRest(pod *corev1.Pod) bool {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return true
	}
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool {
		return s.State.Terminated == nil
	})
}

// stopPod stops a pod and leaves its finalizer on. It notes the time on the pod, so that
// whoever waits for the end can tell, even after a restart, when the kubelet is overdue.
func (c *PodCleanup) stopPod(ctx context.Context, t task) error {
	if t.stop == remove || t.stop == purge {
		return c.deletePod(ctx, t)
	}
	// A command goes to whichever pod has the name when it arrives, so none is sent, or under way, once this one may go.
	c.killing.Store(t.uid, nil)
	defer c.killing.Delete(t.uid)
	deadline, at := int64(1), time.Now()
	if _, releasing := c.queued.Get(t.uid); !releasing {
		deadline, at = c.runKillCommands(ctx, t)
	}
	err := c.patchPod(ctx, t, fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}},"spec":{"activeDeadlineSeconds":%d}}`,
		t.uid, workflow.AnnotationStopAt, at.UTC().Format(time.RFC3339), deadline))
	if apicall.Denied(err) {
		// A deadline moves a pod into the scope of a Terminating quota, and a policy may forbid any edit of a spec.
		return c.deletePod(ctx, t)
	}
	return c.unlessGone(ctx, t, "lowering the pod's deadline", err)
}

// runKillCommands runs the kill-cmd annotation of each container that has not ended. It returns the activeDeadlineSeconds
// that the pod should get, and when they are up: at once, or after a grace period if every such container took its command.
func (c *PodCleanup) runKillCommands(ctx context.Context, t task) (deadline int64, at time.Time) {
	pod := indexes.Get[corev1.Pod](c.config.Pods, cache.NewObjectName(t.workflow.Namespace, t.pod))
	if pod == nil || pod.UID != t.uid {
		return 1, time.Now()
	}
	told := len(pod.Status.ContainerStatuses) > 0
	for _, status := range pod.Status.ContainerStatuses {
		if status.State.Terminated == nil {
			delivered := status.State.Running != nil && c.runKillCommand(ctx, t, pod, status.Name)
			told = told && (delivered || status.Name == workflow.CourierContainer) // which ends with the step, told or not
		}
	}
	start := pod.Status.StartTime
	if !told || start == nil {
		return 1, time.Now()
	}
	grace := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	if courier := lastCourier(pod); courier != nil && courier.Waiting != nil {
		grace = maxKillGrace // it needs the time to pull its image
	}
	deadline = max(0, int64(time.Since(start.Time)/time.Second)) + min(grace, maxKillGrace) + 1
	deadline = min(deadline, ptr.Deref(pod.Spec.ActiveDeadlineSeconds, deadline)) // it may only be lowered
	return deadline, start.Add(time.Duration(deadline) * time.Second)
}

// maxKillGrace is the longest, in seconds, that a container is left to act on its kill command before it gets SIGTERM.
const maxKillGrace = 300

// runKillCommand reports whether the container has a kill command, and that has been delivered.
func (c *PodCleanup) runKillCommand(ctx context.Context, t task, pod *corev1.Pod, container string) (delivered bool) {
	command, err := workflow.KillCommand(pod.Annotations, container)
	if command != nil {
		delivered, err = c.execUnlessGone(ctx, t, container, command)
	}
	if err != nil {
		c.config.Log.WithField("pod", pod.Namespace+"/"+pod.Name).WithField("container", container).WithError(err).
			Warn("The container's kill command failed")
	}
	return delivered
}

// execUnlessGone reads the pod first. An exec takes no UID, and the cache may still show a pod whose name a retry has given to another.
func (c *PodCleanup) execUnlessGone(ctx context.Context, t task, container string, command []string) (ran bool, err error) {
	pod, err := c.getPod(ctx, t)
	if pod == nil || pod.UID != t.uid {
		return false, err
	}
	err = c.call(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, killTimeout)
		defer cancel()
		return c.config.Exec(ctx, pod, container, command)
	})
	return err == nil, err
}

func (c *PodCleanup) deletePod(ctx context.Context, t task) error {
	err := c.write(ctx, t, func(ctx context.Context) error {
		options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(t.uid))}
		if t.stop == purge {
			options.GracePeriodSeconds = new(int64(0))
		}
		return c.config.Client.Pods(t.workflow.Namespace).Delete(ctx, t.pod, options)
	})
	return c.unlessGone(ctx, t, "deleting the pod", err)
}

func (c *PodCleanup) patchPod(ctx context.Context, t task, patch []byte) error {
	return c.write(ctx, t, func(ctx context.Context) error {
		return c.config.Client.RESTClient().Patch(types.StrategicMergePatchType).
			Namespace(t.workflow.Namespace).Resource("pods").Name(t.pod).Param("fieldValidation", metav1.FieldValidationIgnore).
			SetHeader("Accept", apicall.MetadataOnly).Body(patch).Do(ctx).Error()
	})
}
