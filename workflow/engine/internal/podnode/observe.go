package podnode

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/takeover"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// assess reads the pod, and asks for its log if the outcome is in there.
func (h *handler) assess() (outcome steppod.Outcome, waits wait.For) {
	var log *steppod.Log
	if fact, ok := h.Facts.Logs[h.podName]; ok {
		log = (*steppod.Log)(&fact)
	}
	outcome = steppod.Assess(h.pod, log)
	switch {
	case outcome.Overdue == nil:
	case h.Workflow.Reached(outcome.OverdueAt):
		outcome = *outcome.Overdue
	default:
		waits = wait.Deadline(outcome.OverdueAt)
	}
	if need := outcome.NeedsLog; need != nil {
		h.Facts.Needs.Logs = append(h.Facts.Needs.Logs,
			facts.LogNeed{Pod: h.podName, Container: need.Container, Lines: need.Lines, Growing: need.Growing})
		waits = waits.And(wait.On(wait.Lookup))
	}
	return outcome, waits
}

// observe copies the pod's state to its node. It decides if the pod has ended.
func observe(h *handler) (wait.For, bool) {
	if h.pod == nil {
		return wait.For{}, false
	}
	outcome, waits := h.assess()
	if beginReplacement(h, &outcome) {
		return waits, true
	}
	nodes := h.Workflow.Nodes
	if h.pod.Spec.NodeName != h.Node.HostNodeName || h.Node.RestartingPodUID != "" {
		node := nodes.Edit(h.id)
		node.HostNodeName = h.pod.Spec.NodeName
		node.RestartingPodUID = ""
	}
	switch {
	case outcome.NeedsLog != nil:
	case outcome.Stranded:
		h.stop(h.pod, workflow.Error, outcome.Message)
		return waits, true
	case outcome.Phase.Finished():
		if err := takeover.AddOutputs(h.Facts, h.id, &outcome); err != nil {
			return waits.And(wait.On(wait.Lookup)), true
		}
		if h.isDaemon() && outcome.Phase == workflow.Succeeded {
			outcome.Phase, outcome.Message = workflow.Failed, "the daemon exited while it was still needed"
		}
		record(h.Step, &outcome)
		return waits, true
	case outcome.Phase == workflow.Running || h.Node.Phase == workflow.Pending:
		observeContainers(h.Step, outcome.Members)
		nodes.SetPhase(h.id, outcome.Phase, outcome.Message)
		followProgress(h)
		if outcome.Ready && h.isDaemon() {
			nodes.MarkReady(h.id, outcome.PodIP)
		}
	}
	return waits, false
}

// followProgress shows the figure that a running step has written to its progress file.
func followProgress(h *handler) {
	container, command := steppod.ProgressCommand(h.pod)
	if container == "" {
		return
	}
	key := "progress " + h.podName + " " + string(h.pod.UID)
	h.After.Exec = append(h.After.Exec,
		plan.Exec{Key: key, NodeID: h.id, Pod: h.podName, Container: container, Command: command, Poll: true})
	showProgress(h.Step, strings.TrimSpace(h.Facts.Execs[key].Stdout))
}

// showProgress ignores any text but a figure.
func showProgress(s *Step, text string) {
	if text == "" || text == s.node().Progress {
		return
	}
	if graph.LeafProgress(text).String() == text {
		s.Workflow.Nodes.Edit(s.Node.ID).Progress = text
	}
}

// A pod that never started is replaced, and uses no retry. Its node first stores the pod's UID,
// which lets the pod be released. The new one is created once the name is free.

// restartableReasons are the kubelet's failures that Argo's failedPodRestart covers.
var restartableReasons = []string{"Evicted", "NodeShutdown", "NodeAffinity", "UnexpectedAdmissionError"}

// beginReplacement returns false, and does nothing, unless the pod has ended and is to be replaced.
func beginReplacement(h *handler, outcome *steppod.Outcome) bool {
	if !outcome.NeverStarted || h.Node.Phase != workflow.Pending || h.Halt != nil {
		return false
	}
	status, restarts := &h.pod.Status, h.Node.FailedPodRestarts
	message := "the pod was deleted before it had started, and is being created again"
	switch {
	case reason.PodDeleted.Is(outcome.Message):
	case reason.Undelivered.Is(outcome.Message): // the new pod has an init container, so this happens once
		message = outcome.Message + "; the pod is being created again"
	case slices.Contains(restartableReasons, status.Reason) && restarts < h.Settings.FailedPodRestarts:
		restarts++
		message = fmt.Sprintf("Pod auto-restarting due to %s: %s", status.Reason, status.Message)
	default:
		return false
	}
	h.Workflow.Nodes.Move(h.id, func(node *workflow.Node) {
		node.RestartingPodUID = string(h.pod.UID)
		node.FailedPodRestarts = restarts
		node.HostNodeName = ""
		node.Message = reason.Clip(message)
	})
	return true
}

// awaitReplacement decides for a step whose former pod still has the name.
func awaitReplacement(h *handler) (wait.For, bool) {
	if h.pod == nil || !h.Node.Replaces(h.pod) {
		return wait.For{}, false
	}
	if h.Halt != nil {
		h.finish(h.Halt.Phase, h.Halt.NoPodMessage)
		return wait.For{}, true
	}
	waits, _ := h.EnforceLimits(nil)
	return waits.And(wait.On(wait.Pod)), true
}
