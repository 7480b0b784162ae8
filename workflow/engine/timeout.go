package engine

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// A kubelet is given this long to report what it did to a pod, with the exit
// code and outputs that only it knows. After that its machine is taken for dead.
const (
	deadlineSlack = 5 * time.Second
	deletionSlack = 30 * time.Second
)

// enforceLimits ends a pod's node if one of its times is up on our own clock.
// Otherwise it returns the time by which a new pod must be done, or zero.
func (p *pass) enforceLimits(s *templateScope, pod *corev1.Pod) (deadline time.Time, expired bool) {
	node := p.nodes[s.node.ID]
	timeout, timeoutErr := duration("timeout", s.template.Timeout, s)
	pendingTimeout, pendingErr := duration("pendingTimeout", s.template.PendingTimeout, s)
	if err := cmp.Or(timeoutErr, pendingErr); err != nil {
		p.fail(node.ID, err)
		return time.Time{}, true
	}
	limit := func(at time.Time, phase workflow.Phase, message string) {
		if !expired && p.due(at) {
			p.finish(node.ID, phase, message)
			expired = true
		}
	}
	lower := func(at time.Time) {
		if deadline.IsZero() || at.Before(deadline) {
			deadline = at
		}
	}
	if !s.call.onExit {
		deadline = p.deadline()
	}
	if timeout > 0 {
		limit(node.StartedAt.Add(timeout), workflow.Failed, "timeout")
		lower(node.StartedAt.Add(timeout))
	}
	if pendingTimeout > 0 && node.Phase == workflow.Pending {
		limit(node.StartedAt.Add(pendingTimeout), workflow.Failed, "timeout")
	}
	if attempt := s.call.attempt; attempt != nil && !attempt.deadline.IsZero() {
		limit(attempt.deadline, workflow.Failed, maxDurationMessage)
		lower(attempt.deadline)
	}
	if pod != nil && pod.Spec.ActiveDeadlineSeconds != nil && pod.Status.StartTime != nil {
		limit(pod.Status.StartTime.Add(seconds(*pod.Spec.ActiveDeadlineSeconds)+deadlineSlack), workflow.Failed,
			"Pod was active on the node longer than the specified deadline")
	}
	if pod != nil && pod.DeletionTimestamp != nil {
		limit(pod.DeletionTimestamp.Add(deletionSlack), workflow.Error, podDeletedMessage)
	}
	return deadline, expired
}
