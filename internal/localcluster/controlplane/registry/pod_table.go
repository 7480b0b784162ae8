package registry

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

func podReadyCell(pod *corev1.Pod) string {
	ready := 0
	for _, status := range pod.Status.ContainerStatuses {
		if status.Ready {
			ready++
		}
	}
	return fmt.Sprintf("%d/%d", ready, len(pod.Spec.Containers))
}

func podRestartsCell(pod *corev1.Pod) string {
	restarts := 0
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		restarts += int(status.RestartCount)
	}
	return strconv.Itoa(restarts)
}

// podStatusCell gives the most specific reason for the pod's state.
func podStatusCell(pod *corev1.Pod) string {
	if pod.DeletionTimestamp != nil && !finished(pod) {
		return "Terminating"
	}
	if pod.Status.Reason != "" {
		return pod.Status.Reason
	}
	if reason := failureReason(pod.Status.InitContainerStatuses); reason != "" {
		return "Init:" + reason
	}
	if pod.Status.Phase == corev1.PodSucceeded {
		return "Completed"
	}
	return cmp.Or(failureReason(pod.Status.ContainerStatuses), string(pod.Status.Phase))
}

func failureReason(statuses []corev1.ContainerStatus) string {
	for _, status := range statuses {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			return waiting.Reason
		}
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return cmp.Or(ended.Reason, "Error")
		}
	}
	return ""
}
