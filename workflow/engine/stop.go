package engine

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// A step that is cut short is over only when its containers are. Until then its node stays unfinished, and so keeps
// its locks and its place under parallelism, and holds back its next attempt. Its message says why it is being stopped.

const stoppingPrefix = "stopping: "

// Stopping reports whether a node's pod is to be stopped, and its end waited for.
func Stopping(node *workflow.Node) bool {
	return node != nil && node.Type.HasPod() && !node.Phase.Settled() && strings.HasPrefix(node.Message, stoppingPrefix)
}

// cut ends a pod's node early. If the pod exists, that only begins the end. A daemon that succeeds by it has no message.
func (p *pass) cut(id string, pod *corev1.Pod, phase workflow.Phase, message string) {
	switch node, cause := p.nodes[id], cmp.Or(message, retiredCause); {
	case pod == nil:
		p.finish(id, phase, message)
		return
	case steppod.Shutdown(pod) != nil && node.Phase == workflow.Running:
		p.setPhase(id, workflow.Running, drain{since: p.now.Time, cause: cause}.String())
	default:
		p.setPhase(id, node.Phase, clip(stoppingPrefix+cause))
	}
	p.changed(Advanced)
	p.moves++
}

// stopOutcome returns the phase and the message that cut was given.
func stopOutcome(node *workflow.Node) (workflow.Phase, string) {
	switch cause := strings.TrimPrefix(node.Message, stoppingPrefix); cause {
	case retiredCause:
		return workflow.Succeeded, ""
	case abortedMessage, tooDeepMessage:
		return workflow.Error, cause
	default:
		return workflow.Failed, cause
	}
}

// runStop sees a stop through, and reports whether the node is in one.
func (p *pass) runStop(s *templateScope, name string, pod *corev1.Pod) bool {
	if !Stopping(s.node) {
		return false
	}
	phase, message := stopOutcome(s.node)
	if pod == nil && p.in.Facts.Gone[name] {
		p.finish(s.node.ID, phase, message)
		return true
	}
	if pod == nil {
		p.needs.Pods = append(p.needs.Pods, name)
		p.waiting = true
		return true
	}
	switch result := p.assess(pod); {
	case result.Phase.Finished():
		if result.Foreign && !p.completeForeign(s.node.ID, &result) {
			return true
		}
		p.recordStop(s, &result, phase, message)
	case p.unreachable(pod):
		p.finish(s.node.ID, phase, message)
	default:
		if _, told := stopTime(pod); !told && pod.DeletionTimestamp == nil {
			p.stops = append(p.stops, pod)
		}
		p.waiting = true
	}
	return true
}

// recordStop keeps what a stopped pod has left, under the outcome that its stop decides.
func (p *pass) recordStop(s *templateScope, result *steppod.Outcome, phase workflow.Phase, message string) {
	if result.NeverStarted {
		result.ExitCode, result.Members = nil, nil
	}
	for name, member := range result.Members {
		if member.Phase != workflow.Succeeded {
			result.Members[name] = steppod.Member{Phase: phase, Message: message, FinishedAt: member.FinishedAt}
		}
	}
	_ = p.recordOutputs(s, result) // what a stopped command did not get to write is no fault
	result.Phase, result.Message = phase, message
	p.recordEnd(s, result)
}

// unreachable reports whether no kubelet is expected to report a stopped pod's end.
func (p *pass) unreachable(pod *corev1.Pod) bool {
	if pod.DeletionTimestamp != nil {
		return pod.Spec.NodeName == "" || p.longDeleted(pod)
	}
	at, told := stopTime(pod)
	grace := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	return told && p.due(at.Add(seconds(grace)+deletionSlack))
}

func stopTime(pod *corev1.Pod) (at time.Time, told bool) {
	at, err := time.Parse(time.RFC3339, pod.Annotations[workflow.AnnotationStopAt])
	return at, err == nil
}
