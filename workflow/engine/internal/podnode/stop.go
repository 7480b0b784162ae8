package podnode

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/takeover"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// A step that is stopped is over only when its containers are. Until then its node stays unsettled, and so keeps
// its locks and its place under parallelism, and its next attempt waits. Its message says why it is being stopped.

// stop ends a step early. If there is a pod, that only begins the end. A daemon that succeeds by it has no message.
func (s *Step) stop(pod *corev1.Pod, phase workflow.Phase, message string) {
	if pod == nil {
		s.finish(phase, message)
		return
	}
	cause := cmp.Or(message, reason.DaemonNotNeeded.Message())
	s.Workflow.Nodes.Move(s.Node.ID, func(node *workflow.Node) {
		if steppod.Shutdown(pod) != nil && node.Phase == workflow.Running {
			node.Message = reason.Shutdown{Since: s.Workflow.Now, Cause: cause}.Message()
		} else {
			node.Message = reason.Clip(reason.Stopping.Message(cause))
		}
	})
}

// stopOutcome returns the phase and the message that stop was given.
func stopOutcome(node *workflow.Node) (workflow.Phase, string) {
	cause, _ := reason.Stopping.Detail(node.Message)
	switch reason.Fixed(cause) {
	case reason.DaemonNotNeeded:
		return workflow.Succeeded, ""
	case reason.Aborted, reason.TooDeep, reason.Outgrown:
		return workflow.Error, cause
	}
	if reason.Undelivered.Is(cause) {
		return workflow.Error, cause
	}
	return workflow.Failed, cause
}

// followStop decides for a step that is being stopped.
func followStop(h *handler) (wait.For, bool) {
	if !reason.IsStopping(h.Node) {
		return wait.For{}, false
	}
	phase, message := stopOutcome(h.Node)
	if h.pod == nil {
		if h.Facts.ConfirmGone(h.podName) != nil {
			return wait.On(wait.Lookup), true
		}
		h.finish(phase, message)
		return wait.For{}, true
	}
	outcome, waits := h.assess()
	if !outcome.Phase.Finished() {
		if unreachable(h.Workflow, h.pod) {
			h.finish(phase, message)
			return wait.For{}, true
		}
		return waits.And(requestStop(h.State, h.pod)), true
	}
	if err := takeover.AddOutputs(h.Facts, h.id, &outcome); err != nil {
		return waits.And(wait.On(wait.Lookup)), true
	}
	if outcome.NeverStarted {
		outcome.ExitCode = nil
		outcome.Members = nil
	}
	for name, member := range outcome.Members {
		if member.Phase != workflow.Succeeded {
			outcome.Members[name] = steppod.Member{Phase: phase, Message: message, FinishedAt: member.FinishedAt}
		}
	}
	recordStopped(h.Step, &outcome, phase, message)
	return wait.For{}, true
}

// Abandon stops the pod of a node that no walk will visit again, and fails the node once that pod has ended.
func Abandon(s *state.State, node *workflow.Node, message string) wait.For {
	if node.InAgent() { // the agent drops it once that is stored
		s.Workflow.Nodes.SetPhase(node.ID, workflow.Failed, message)
		return wait.For{}
	}
	name := workflow.PodName(&s.Workflow.ObjectMeta, node)
	pod := s.Facts.Pods[name]
	created := node.Phase == workflow.Running || s.Facts.Created[name]
	if pod == nil && created && s.Facts.ConfirmGone(name) != nil {
		return wait.On(wait.Lookup)
	}
	if pod == nil || HasEnded(pod) || unreachable(s.Workflow, pod) {
		s.Workflow.Nodes.SetPhase(node.ID, workflow.Failed, message)
		return wait.For{}
	}
	if !reason.IsStopping(node) {
		s.Workflow.Nodes.Move(node.ID, func(node *workflow.Node) { node.Message = reason.Stopping.Message(message) })
	}
	return requestStop(s, pod)
}

// requestStop has the pod told to stop, unless it has been.
func requestStop(s *state.State, pod *corev1.Pod) wait.For {
	reportedBy := endReportedBy(pod)
	if reportedBy.IsZero() {
		s.After.Stop = append(s.After.Stop, pod)
	}
	return wait.On(wait.Pod).And(wait.Deadline(reportedBy))
}

// HasEnded reports whether a pod has its final phase.
func HasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// reportSlack is how long after a grace period a kubelet has to report a pod's end. Then its Node is given up.
const reportSlack = 30 * time.Second

// StopTimeout is how long a pod may take to report its end, once it has been told to stop.
func StopTimeout(pod *corev1.Pod) time.Duration {
	grace := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	return tmpl.Seconds(grace) + reportSlack
}

// deletionReportedBy returns when a kubelet should have reported the end of a deleted pod. It is zero for nil or any other pod.
func deletionReportedBy(pod *corev1.Pod) time.Time {
	if pod == nil || pod.DeletionTimestamp == nil {
		return time.Time{}
	}
	return pod.DeletionTimestamp.Add(reportSlack)
}

// endReportedBy is deletionReportedBy, also for a pod that has been told to stop.
func endReportedBy(pod *corev1.Pod) time.Time {
	toldAt, err := time.Parse(time.RFC3339, pod.Annotations[workflow.AnnotationStopAt])
	if pod.DeletionTimestamp != nil || err != nil {
		return deletionReportedBy(pod)
	}
	return toldAt.Add(StopTimeout(pod))
}

// unreachable reports whether no kubelet is expected to report a stopped pod's end.
func unreachable(wf *draft.Draft, pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && pod.Spec.NodeName == "" || passed(wf, endReportedBy(pod))
}

// passed reports whether a time is set and has come.
func passed(wf *draft.Draft, at time.Time) bool { return !at.IsZero() && wf.Reached(at) }
