package rig

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// NoScheduler keeps simulated pods off the real nodes of an existing cluster.
	NoScheduler = "tiphys-benchmarks"
	listPage    = 2000
)

// HasFinalizer reports whether a pod has the controller's finalizer.
func HasFinalizer(pod *metav1.ObjectMeta) bool {
	return slices.Contains(pod.Finalizers, workflow.PodFinalizer)
}

// Release sends a controller's patch: drop the one finalizer and label the pod, if it still has that UID.
func (c *Client) Release(ctx context.Context, name string, uid types.UID) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:"true"},"$deleteFromPrimitiveList/finalizers":[%q]}}`,
		uid, workflow.LabelCompleted, workflow.PodFinalizer)
	err := c.Core.RESTClient().Patch(types.StrategicMergePatchType).Namespace(c.Namespace).Resource("pods").Name(name).
		Body(patch).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("release pod %s: %w", name, err)
	}
	return nil
}

// LivePods lists the namespace's pods with a consistent read.
func (c *Client) LivePods(ctx context.Context) ([]metav1.PartialObjectMetadata, error) {
	pods := c.metadata.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(c.Namespace)
	var all []metav1.PartialObjectMetadata
	options := metav1.ListOptions{Limit: listPage}
	for {
		page, err := pods.List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("list pods: %w", err)
		}
		for _, pod := range page.Items {
			pod.ManagedFields = nil
			all = append(all, pod)
		}
		if page.Continue == "" {
			return all, nil
		}
		options.Continue = page.Continue
	}
}

// SetPhase makes a kubelet's status write. It decodes the reply into updated, unless that is nil.
// It returns NotFound also if another pod has taken the name.
func (c *Client) SetPhase(ctx context.Context, pod *corev1.Pod, phase corev1.PodPhase, updated *corev1.Pod) error {
	return c.setStatus(ctx, pod, podStatus(pod, phase), updated)
}

// Succeed is SetPhase for a pod whose main container leaves a termination message.
func (c *Client) Succeed(ctx context.Context, pod *corev1.Pod, message string) error {
	status := podStatus(pod, corev1.PodSucceeded)
	for i, container := range status.ContainerStatuses {
		if container.Name == workflow.MainContainer {
			end := *container.State.Terminated
			end.Message = message
			status.ContainerStatuses[i].State.Terminated = &end
		}
	}
	return c.setStatus(ctx, pod, status, nil)
}

func (c *Client) setStatus(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus, updated *corev1.Pod) error {
	for uid := pod.UID; pod.UID == uid; {
		// The version stays in: a blind status update would also overwrite finalizers.
		update := *pod
		update.ManagedFields = nil
		update.Status = status
		reply := c.Core.RESTClient().Put().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
			SubResource("status").Body(&update).Do(ctx)
		err := reply.Error()
		if err == nil && updated != nil {
			return reply.Into(updated)
		}
		if !apierrors.IsConflict(err) {
			return err
		}
		if pod, err = c.Pods.Get(ctx, pod.Name, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	return apierrors.NewNotFound(corev1.Resource("pods"), pod.Name)
}

func podStatus(pod *corev1.Pod, phase corev1.PodPhase) corev1.PodStatus {
	now := metav1.Now()
	exit := func(code int32, reason string) corev1.ContainerState {
		end := &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, StartedAt: now, FinishedAt: now}
		return corev1.ContainerState{Terminated: end}
	}
	exited := exit(0, "Completed")
	state := exited
	switch phase {
	case corev1.PodRunning:
		state = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
	case corev1.PodFailed:
		state = exit(1, "Error")
	}
	return corev1.PodStatus{
		Phase:                 phase,
		StartTime:             &now,
		QOSClass:              pod.Status.QOSClass,
		InitContainerStatuses: containerStatuses(pod.Spec.InitContainers, exited),
		ContainerStatuses:     containerStatuses(pod.Spec.Containers, state),
	}
}

func containerStatuses(containers []corev1.Container, state corev1.ContainerState) []corev1.ContainerStatus {
	running := state.Running != nil
	statuses := make([]corev1.ContainerStatus, len(containers))
	for i, c := range containers {
		statuses[i] = corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: state, Ready: running, Started: &running}
	}
	return statuses
}
