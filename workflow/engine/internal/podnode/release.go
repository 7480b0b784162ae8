package podnode

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// catchUpTime is how long a pod's status may take to catch up with the end of its step.
const catchUpTime = 10 * time.Second

// awaitStatus waits for the status of a pod whose step has ended. The step's successors do not wait for
// that, but the workflow's end does: Argo's clients stop following logs then, and skip a pod that is Pending.
func awaitStatus(wf *draft.Draft, pod *corev1.Pod) wait.For {
	node := wf.Nodes.Get(pod.Annotations[workflow.AnnotationNodeID])
	if node == nil || !node.Phase.Settled() || wf.Status.Phase.Finished() || wf.Deleting() || !steppod.Settling(pod) {
		return wait.For{}
	}
	if until := node.FinishedAt.Add(catchUpTime); !wf.Reached(until) {
		return wait.On(wait.Pod).And(wait.Deadline(until))
	}
	return wait.For{}
}

// AwaitStatuses returns what the workflow's end has to wait for among its pods.
func AwaitStatuses(wf *draft.Draft, pods map[string]*corev1.Pod) (waits wait.For) {
	for _, pod := range pods {
		waits = waits.And(awaitStatus(wf, pod))
	}
	return waits
}

// Releasable returns the pods that the workflow has no more use for, by name, and what keeps it from releasing others.
func Releasable(s *state.State) (releasable []*corev1.Pod, waits wait.For) {
	wf, suspects := s.Workflow, mayBeRecorded(s)
	s.RecordedPods = sets.New[string]()
	for name := range suspects {
		pod := s.Facts.Pods[name]
		if pod == nil {
			continue
		}
		recorded := workflow.Recorded(&wf.ObjectMeta, wf.Nodes.All(), pod)
		if recorded || workflow.Recorded(&wf.ObjectMeta, wf.Stored.Status.Nodes, pod) { // this step may be discarded
			s.RecordedPods.Insert(name)
		}
		if !recorded {
			continue
		}
		if status := awaitStatus(wf, pod); status.Any() {
			waits = waits.And(status)
		} else {
			releasable = append(releasable, pod)
		}
	}
	slices.SortFunc(releasable, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return releasable, waits
}

// mayBeRecorded yields the names of the pods that are worth a look.
func mayBeRecorded(s *state.State) iter.Seq[string] {
	wf := s.Workflow
	if s.RecordedPods == nil || wf.Status.Phase.Finished() {
		return maps.Keys(s.Facts.Pods)
	}
	for before, after := range wf.Nodes.Changes() {
		if node := cmp.Or(before, after); node != nil && node.Type.HasPod() {
			s.RecordedPods.Insert(workflow.PodName(&wf.ObjectMeta, node))
		}
	}
	return maps.Keys(s.RecordedPods)
}
