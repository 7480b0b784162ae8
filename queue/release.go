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

	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/workflow"
)

// release is what to do to one pod.
type release struct {
	pod string
	// uid is empty for a pod that is known by its name alone.
	uid  types.UID
	path Path
	stop stopMethod
}

type stopMethod uint8

const (
	leaveAlone stopMethod = iota
	// expire lowers the pod's deadline, which has the kubelet end it and keeps its logs.
	expire
	// remove deletes a pod that no kubelet has taken, and so has no logs, or one that may not be expired.
	remove
)

func planRelease(pod *corev1.Pod, path Path, stop bool) release {
	r := release{pod: pod.Name, uid: pod.UID, path: path}
	switch {
	case !stop || pod.DeletionTimestamp != nil || atRest(pod):
		r.stop = leaveAlone
	case pod.Spec.NodeName == "":
		r.stop = remove
	default:
		r.stop = expire
	}
	return r
}

// atRest reports whether nothing in the pod runs or will. The phase says so a little later than the containers do.
func atRest(pod *corev1.Pod) bool {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return true
	}
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated == nil })
}

// releasePod stops a pod if need be, and then lets it go. A pod that has gone,
// or whose name another has taken, counts as released.
func (c *PodCleanup) releasePod(ctx context.Context, t task) error {
	pods := c.config.Client.Pods(t.workflow.Namespace)
	if t.uid == "" {
		pod, err := c.getPod(ctx, t)
		if pod == nil || workflow.OwnerUID(pod) != t.owner || !slices.Contains(pod.Finalizers, workflow.PodFinalizer) {
			return err
		}
		c.enqueue(pod, t.path, false)
		return nil
	}
	if t.stop == remove {
		err := c.call(ctx, func(ctx context.Context) error {
			return pods.Delete(ctx, t.pod, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(t.uid))})
		})
		if err != nil {
			return c.unlessGone(ctx, t, fmt.Errorf("deleting the pod: %w", err))
		}
	}
	patch := t.patch(c.config.Collected != nil && c.config.Collected(t.workflow, t.owner))
	err := c.call(ctx, func(ctx context.Context) error {
		_, err := pods.Patch(ctx, t.pod, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldValidation: metav1.FieldValidationIgnore})
		return err
	})
	if t.stop == expire && apicall.Denied(err) {
		// A deadline moves a pod into the scope of a Terminating quota, and a policy may forbid any edit of a spec.
		t.stop = remove
		return c.releasePod(ctx, t)
	}
	if err != nil {
		return c.unlessGone(ctx, t, fmt.Errorf("removing the finalizer: %w", err))
	}
	if c.config.Released != nil {
		c.config.Released(t.path)
	}
	return nil
}

// patch removes our finalizer alone. The UID is immutable, which makes naming it a precondition.
func (r release) patch(collected bool) []byte {
	var label, spec string
	if collected {
		label = fmt.Sprintf(`,%q:"%d"`, workflow.LabelPodGC, time.Now().UnixMilli())
	}
	if r.stop == expire {
		spec = `,"spec":{"activeDeadlineSeconds":1}`
	}
	return fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:"true"%s},"$deleteFromPrimitiveList/finalizers":[%q]}%s}`,
		r.uid, workflow.LabelCompleted, label, workflow.PodFinalizer, spec)
}

// unlessGone returns err if the pod that it is about still exists.
func (c *PodCleanup) unlessGone(ctx context.Context, t task, err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	if apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
		if pod, getErr := c.getPod(ctx, t); getErr == nil && (pod == nil || pod.UID != t.uid) {
			return nil
		}
	}
	return err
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
