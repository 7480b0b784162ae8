package metrics

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
)

// addWaits shows what is stuck, which no count can: a busy controller always has something waiting, but not for long.
func (o Observed) addWaits(f factory) {
	f.tally("longest_pod_wait_seconds", "The longest that a pod with our finalizer has been in each state.",
		"state", nil, o.podWaits)
	f.tally("longest_workflow_wait_seconds", "The age of the oldest workflow in each state.", "state", nil, o.workflowWaits)
	f.tally("longest_finalizer_wait_seconds", "The longest that each finalizer has been on a deleted workflow.",
		"finalizer", nil, o.finalizerWaits)
}

// longestWaits holds the longest wait, in seconds, for each of a fixed set of labels.
type longestWaits map[string]float64

func (w longestWaits) note(label string, since time.Time) {
	if longest, wanted := w[label]; wanted {
		w[label] = max(longest, time.Since(since).Seconds())
	}
}

func (o Observed) podWaits() map[string]float64 {
	w := longestWaits{"pending": 0, "ended": 0, "terminating": 0}
	for _, item := range o.Pods.List() {
		switch pod := item.(*corev1.Pod); {
		case !slices.Contains(pod.Finalizers, workflow.PodFinalizer):
		case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
			w.note("ended", lastExit(pod))
		case pod.DeletionTimestamp != nil: // which is when its grace period ends
			w.note("terminating", pod.DeletionTimestamp.Time)
		case pod.Status.Phase == corev1.PodPending:
			w.note("pending", pod.CreationTimestamp.Time)
		}
	}
	return w
}

// lastExit falls back on the pod's creation if no container says when it ended.
func lastExit(pod *corev1.Pod) time.Time {
	last := pod.CreationTimestamp.Time
	for _, status := range pod.Status.ContainerStatuses {
		if end := status.State.Terminated; end != nil && end.FinishedAt.After(last) {
			last = end.FinishedAt.Time
		}
	}
	return last
}

func (o Observed) workflowWaits() map[string]float64 {
	states := map[workflow.Phase]string{"": "new", workflow.Pending: "pending", workflow.Running: "running"}
	w := longestWaits{"new": 0, "pending": 0, "running": 0}
	for _, item := range o.Workflows.List() {
		if obj := item.(*stored.Object); !obj.Completed() && obj.DeletionTimestamp == nil {
			w.note(states[workflow.Phase(obj.Labels[workflow.LabelPhase])], obj.CreationTimestamp.Time)
		}
	}
	return w
}

func (o Observed) finalizerWaits() map[string]float64 {
	w := longestWaits{workflow.ShutdownFinalizer: 0, workflow.OnDeleteFinalizer: 0, workflow.ArtifactGCFinalizer: 0}
	for _, item := range o.Workflows.List() {
		if obj := item.(*stored.Object); obj.DeletionTimestamp != nil {
			for _, finalizer := range obj.Finalizers {
				w.note(finalizer, obj.DeletionTimestamp.Time)
			}
		}
	}
	return w
}
