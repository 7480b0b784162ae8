package housekeeping

import (
	"cmp"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
)

// defaultDelay gives a log collector the time to read a pod's last lines.
const defaultDelay = 5 * time.Second

type verdict uint8

const (
	// undecided waits for a change of the pod or of its workflow.
	undecided verdict = iota
	keep
	remove
	// removeIfSucceeded depends on the phase of the pod's step.
	removeIfSucceeded
)

// judge says what becomes of a marked pod, and if it is to be removed, when.
// The owner is the cached workflow of that name, or nil.
func judge(pod *corev1.Pod, owner *stored.Object, settings *config.Config) (verdict, time.Time) {
	var never time.Time
	switch {
	case (owner == nil || owner.UID != workflow.OwnerUID(pod)) && len(pod.OwnerReferences) > 0:
		return undecided, never // it is the garbage collector's, which deletes it or takes the reference off
	case owner == nil || owner.UID != workflow.OwnerUID(pod) || !mayCollect(owner):
		return keep, never
	case owner.PodGC == nil || owner.DeletionTimestamp != nil:
		return undecided, never
	case !selects(owner.PodGC.LabelSelector, pod):
		return keep, never
	}
	policy := owner.PodGC
	summary := owner.Summary
	released, _ := strconv.ParseInt(pod.Labels[workflow.LabelPodGC], 10, 64)
	from := time.UnixMilli(released)
	switch policy.Strategy {
	case workflow.PodGCOnPodCompletion:
	case workflow.PodGCOnPodSuccess:
		return removeIfSucceeded, from.Add(delay(policy, settings))
	case workflow.PodGCOnWorkflowCompletion, workflow.PodGCOnWorkflowSuccess:
		if summary == nil {
			return undecided, never
		}
		if policy.Strategy == workflow.PodGCOnWorkflowSuccess && summary.Phase != workflow.Succeeded {
			return keep, never
		}
		if summary.FinishedAt.After(from) {
			from = summary.FinishedAt
		}
	default:
		return keep, never
	}
	return remove, from.Add(delay(policy, settings))
}

// selects is true without a selector, and false of one that makes no sense.
func selects(selector *metav1.LabelSelector, pod *corev1.Pod) bool {
	parsed, err := metav1.LabelSelectorAsSelector(cmp.Or(selector, &metav1.LabelSelector{}))
	return err == nil && parsed.Matches(labels.Set(pod.Labels))
}

func delay(policy *workflow.PodGC, settings *config.Config) time.Duration {
	if own, err := time.ParseDuration(policy.DeleteDelayDuration); err == nil && own >= 0 {
		return own
	}
	return cmp.Or(settings.PodGCDeleteDelayDuration, &metav1.Duration{Duration: defaultDelay}).Duration
}
