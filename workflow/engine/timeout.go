package engine

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

const (
	// deadlineSlack is how long a kubelet has to enforce a pod's own deadline before the step is cut short for it.
	deadlineSlack = 5 * time.Second
	// deletionSlack is how long after a grace period it has to report the pod's end. Then its node is given up.
	deletionSlack = 30 * time.Second
)

// enforceLimits cuts a pod's node short if one of its times is up on our own clock.
// Otherwise it returns the time by which a new pod must be done, or zero.
func (p *pass) enforceLimits(s *templateScope, pod *corev1.Pod) (deadline time.Time, expired bool) {
	node := p.nodes[s.node.ID]
	timeout, timeoutErr := duration("timeout", s.template.Timeout, s)
	pendingTimeout, pendingErr := duration("pendingTimeout", s.template.PendingTimeout, s)
	if err := cmp.Or(timeoutErr, pendingErr); err != nil {
		p.fail(node.ID, err)
		return time.Time{}, true
	}
	limit := func(at time.Time, message string) {
		if !expired && p.due(at) {
			p.cut(node.ID, pod, workflow.Failed, message)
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
		limit(node.StartedAt.Add(timeout), "timeout")
		lower(node.StartedAt.Add(timeout))
	}
	if pendingTimeout > 0 && node.Phase == workflow.Pending {
		limit(node.StartedAt.Add(pendingTimeout), "timeout")
	}
	if attempt := s.call.attempt; attempt != nil && !attempt.deadline.IsZero() {
		limit(attempt.deadline, maxDurationMessage)
		lower(attempt.deadline)
	}
	if pod != nil && pod.Status.StartTime != nil {
		if pod.Spec.ActiveDeadlineSeconds != nil {
			limit(pod.Status.StartTime.Add(seconds(*pod.Spec.ActiveDeadlineSeconds)+deadlineSlack), steppod.DeadlineMessage)
		} else if own := steppod.OwnDeadline(pod); own > 0 {
			limit(pod.Status.StartTime.Add(seconds(own)), steppod.DeadlineMessage)
		}
	}
	if !expired && p.longDeleted(pod) {
		p.finish(node.ID, workflow.Error, podDeletedMessage)
		expired = true
	}
	return deadline, expired
}

// longDeleted reports whether a pod's kubelet should by now have reported its deletion.
func (p *pass) longDeleted(pod *corev1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp != nil && p.due(pod.DeletionTimestamp.Add(deletionSlack))
}
