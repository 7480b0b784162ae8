package engine

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// settleTime is how long a pod's status may take to catch up with the end of its step.
const settleTime = 10 * time.Second

// Recorded reports whether a workflow with these nodes has no more use for one of its pods.
func Recorded(wf *metav1.ObjectMeta, nodes workflow.Nodes, pod *corev1.Pod) bool {
	node := nodes[pod.Annotations[workflow.AnnotationNodeID]]
	return node == nil || node.Phase.Settled() || Replaced(node, pod) || !workflow.SameRun(wf, pod)
}

func (p *pass) releasable() []*corev1.Pod {
	var pods []*corev1.Pod
	for _, pod := range p.in.Pods {
		if Recorded(&p.wf.ObjectMeta, p.nodes, pod) && !p.settling(pod) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods
}

// settling reports whether a pod stays in sight although its step has ended. Its successors do not wait
// for that, but the workflow's end does: Argo's clients stop following logs then, and skip a pod that is Pending.
func (p *pass) settling(pod *corev1.Pod) bool {
	node := p.nodes[pod.Annotations[workflow.AnnotationNodeID]]
	if node == nil || !node.Phase.Settled() || p.wf.Status.Phase.Finished() || p.deleting() || !steppod.Settling(pod) {
		return false
	}
	return !p.due(node.FinishedAt.Add(settleTime))
}

// awaitSettling reports whether the workflow's end has to wait for a pod.
func (p *pass) awaitSettling() bool {
	for _, pod := range p.in.Pods {
		if p.settling(pod) {
			p.waiting = true
			return true
		}
	}
	return false
}
