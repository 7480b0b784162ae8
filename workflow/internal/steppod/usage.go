package steppod

import (
	"cmp"
	"iter"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
)

var (
	// assumedRequests stand in for a container that sets no request or limit.
	assumedRequests = cpuAndMemory("100m", "100Mi")
	// units are the amounts that count as one. For any other resource that is 1.
	units = map[corev1.ResourceName]float64{
		corev1.ResourceMemory:           100 << 20,
		corev1.ResourceStorage:          10 << 30,
		corev1.ResourceEphemeralStorage: 10 << 30,
	}
)

// resourcesDuration sums, over the containers that have ended, seconds run
// times the amount requested, rounded down.
func resourcesDuration(pod *corev1.Pod) workflow.ResourcesDuration {
	var total workflow.ResourcesDuration
	for status := range containerStatuses(pod) {
		end := status.State.Terminated
		if end == nil || !isSet(end.StartedAt) {
			continue
		}
		if total == nil {
			total = workflow.ResourcesDuration{}
		}
		seconds := float64(max(0, end.FinishedAt.Unix()-end.StartedAt.Unix()))
		for name, amount := range requestsOf(pod, status.Name) {
			total[name] += int64(float64(amount.MilliValue()) * seconds / (1000 * max(1, units[name])))
		}
	}
	return total
}

// requestsOf charges pod-level resources to main alone, so that they count once.
func requestsOf(pod *corev1.Pod, name string) corev1.ResourceList {
	var declared *corev1.ResourceRequirements
	if name == workflow.MainContainer {
		declared = pod.Spec.Resources
	}
	container := cmp.Or(findContainer(pod.Spec.Containers, name), findContainer(pod.Spec.InitContainers, name))
	if container != nil && hasResources(&container.Resources) {
		declared = &container.Resources
	}
	if declared == nil {
		return assumedRequests
	}
	return defaults.Union(declared.Requests, defaults.Union(declared.Limits, assumedRequests))
}

func hasResources(r *corev1.ResourceRequirements) bool { return len(r.Requests)+len(r.Limits) > 0 }

// containerStatuses yields the statuses of the init containers, then the others.
func containerStatuses(pod *corev1.Pod) iter.Seq[*corev1.ContainerStatus] {
	return func(yield func(*corev1.ContainerStatus) bool) {
		for _, list := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}
