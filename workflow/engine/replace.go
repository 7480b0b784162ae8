package engine

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// A pod that never started is replaced, and uses no retry. Its node first stores the pod's UID,
// which lets the pod be released. The new one is created once the name is free.

// restartableReasons are the kubelet's failures that Argo's failedPodRestart covers.
var restartableReasons = []string{"Evicted", "NodeShutdown", "NodeAffinity", "UnexpectedAdmissionError"}

// Replaced reports whether a node waits for this pod to go, so that another can take its name.
func Replaced(node *workflow.Node, pod *corev1.Pod) bool {
	return node != nil && !node.Phase.Settled() && node.RestartingPodUID != "" && node.RestartingPodUID == string(pod.UID)
}

// replace begins the replacement of a pod that has ended, if that is due, and reports whether it is.
func (p *pass) replace(s *templateScope, pod *corev1.Pod, result *steppod.Outcome) bool {
	if !result.NeverStarted || s.node.Phase != workflow.Pending || p.halted(s.call.onExit) {
		return false
	}
	status, restarts := &pod.Status, s.node.FailedPodRestarts
	message := "the pod was deleted before it had started, and is being created again"
	switch {
	case result.Message == steppod.DeletedMessage:
	case slices.Contains(restartableReasons, status.Reason) && restarts < p.in.Settings.FailedPodRestarts:
		restarts++
		message = fmt.Sprintf("Pod auto-restarting due to %s: %s", status.Reason, status.Message)
	default:
		return false
	}
	node := p.edit(s.node.ID)
	node.RestartingPodUID, node.FailedPodRestarts, node.HostNodeName = string(pod.UID), restarts, ""
	p.setPhase(node.ID, workflow.Pending, clip(message))
	p.changed(Advanced)
	p.moves++
	return true
}

// Unschedulable reports whether the scheduler has found no node for a pod.
func Unschedulable(pod *corev1.Pod) bool { return steppod.Unschedulable(pod) }
