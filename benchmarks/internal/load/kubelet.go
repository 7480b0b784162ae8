package load

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	argoWaitContainer    = "wait"
	labelOutputsReported = "workflows.argoproj.io/report-outputs-completed"
)

// kubelet stands in for every node. It gives each pod one status write: Succeeded, or
// Running for a pod that is to be held. A pod that runs for a set time gets both.
type kubelet struct {
	client *client
	pool   *pool
}

func (k *kubelet) admit(j *job, pod *corev1.Pod) {
	k.report(j, pod, j.hold || j.podTime > 0)
}

func (k *kubelet) report(j *job, pod *corev1.Pod, running bool) {
	end := time.Now().Add(j.podTime)
	k.pool.add(j, func(ctx context.Context) error {
		var updated *corev1.Pod
		if running && !j.hold {
			updated = &corev1.Pod{}
		}
		if err := k.run(ctx, pod, running, updated); err != nil {
			return fmt.Errorf("simulated kubelet: pod %s: %w", pod.Name, err)
		}
		if updated != nil {
			time.AfterFunc(time.Until(end), func() { k.report(j, updated, false) })
		}
		return nil
	})
}

// run decodes the reply into updated, unless that is nil.
func (k *kubelet) run(ctx context.Context, pod *corev1.Pod, hold bool, updated *corev1.Pod) error {
	if !hold && slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == argoWaitContainer }) {
		if err := k.reportResult(ctx, pod); err != nil {
			return err
		}
	}
	for {
		// The version stays in: a blind status update would also overwrite finalizers.
		update := *pod
		update.ManagedFields = nil
		update.Status = podStatus(pod, hold)
		reply := k.client.core.RESTClient().Put().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
			SubResource("status").Body(&update).Do(ctx)
		err := reply.Error()
		if err == nil && updated != nil {
			return reply.Into(updated)
		}
		if !apierrors.IsConflict(err) {
			return err
		}
		if pod, err = k.client.pods.Get(ctx, pod.Name, metav1.GetOptions{}); err != nil {
			return err
		}
	}
}

// reportResult does what Argo's wait container would: Argo finishes no step without its task result.
func (k *kubelet) reportResult(ctx context.Context, pod *corev1.Pod) error {
	_, err := k.client.write(ctx, http.MethodPost, k.client.path("workflowtaskresults"), &metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: "WorkflowTaskResult"},
		ObjectMeta: metav1.ObjectMeta{
			Name:            pod.Annotations[workflow.AnnotationNodeID],
			Labels:          map[string]string{workflow.LabelWorkflow: pod.Labels[workflow.LabelWorkflow], labelOutputsReported: "true"},
			OwnerReferences: pod.OwnerReferences,
		},
	})
	return err
}

func podStatus(pod *corev1.Pod, hold bool) corev1.PodStatus {
	now := metav1.Now()
	exited := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now, FinishedAt: now}}
	phase, state := corev1.PodSucceeded, exited
	if hold {
		phase, state = corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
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
	for i := range containers {
		statuses[i] = corev1.ContainerStatus{Name: containers[i].Name, Image: containers[i].Image, State: state, Ready: running, Started: ptr.To(running)}
	}
	return statuses
}
