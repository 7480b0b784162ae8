package podnode

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/halt"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// MaxDurationMessage ends a step, and its Retry node, at the retry strategy's maxDuration.
const MaxDurationMessage = "Max duration limit exceeded"

// deadlineSlack is how long a kubelet has to enforce a pod's own deadline before the step is stopped for it.
const deadlineSlack = 5 * time.Second

// limit is a time at which a step fails.
type limit struct {
	at      time.Time
	message string
	// givenToPod is set if a new pod is to know of it.
	givenToPod bool
}

// limits returns those of a step, in order of precedence. The pod may be nil.
func (s *Step) limits(pod *corev1.Pod) ([]limit, error) {
	timeout, timeoutErr := scope.Duration("timeout", s.Template.Timeout, s.Invocation)
	pendingTimeout, pendingErr := scope.Duration("pendingTimeout", s.Template.PendingTimeout, s.Invocation)
	var limits []limit
	node := s.node()
	if timeout > 0 {
		limits = append(limits, limit{node.StartedAt.Add(timeout), "timeout", true})
	}
	if pendingTimeout > 0 && node.Phase == workflow.Pending {
		limits = append(limits, limit{node.StartedAt.Add(pendingTimeout), "timeout", false})
	}
	if !s.AttemptDeadline.IsZero() {
		limits = append(limits, limit{s.AttemptDeadline, MaxDurationMessage, true})
	}
	if pod != nil && pod.Status.StartTime != nil {
		start := pod.Status.StartTime
		if seconds := pod.Spec.ActiveDeadlineSeconds; seconds != nil {
			limits = append(limits, limit{start.Add(tmpl.Seconds(*seconds) + deadlineSlack), steppod.DeadlineMessage, false})
		} else if seconds := steppod.OwnDeadline(pod); seconds > 0 {
			limits = append(limits, limit{start.Add(tmpl.Seconds(seconds)), steppod.DeadlineMessage, false})
		}
	}
	return limits, cmp.Or(timeoutErr, pendingErr)
}

func enforceLimits(h *handler) (wait.For, bool) { return h.EnforceLimits(h.pod) }

// EnforceLimits stops the step if one of its times is up on our own clock, and else returns the next. The pod may be nil.
func (s *Step) EnforceLimits(pod *corev1.Pod) (waits wait.For, expired bool) {
	limits, err := s.limits(pod)
	if err != nil {
		s.Fail(s.Node.ID, err)
		return wait.For{}, true
	}
	for _, limit := range limits {
		if s.Workflow.Reached(limit.at) {
			s.stop(pod, workflow.Failed, limit.message)
			return wait.For{}, true
		}
		waits = waits.And(wait.Deadline(limit.at))
	}
	deletedBy := deletionReportedBy(pod)
	if passed(s.Workflow, deletedBy) {
		s.finish(workflow.Error, reason.PodDeleted.Message())
		return wait.For{}, true
	}
	return waits.And(wait.Deadline(deletedBy)), false
}

// deadline returns the time by which a new pod must be done, or zero.
func (s *Step) deadline() (deadline time.Time) {
	if !s.InExitHandler {
		deadline = halt.Deadline(s.Workflow)
	}
	limits, _ := s.limits(nil) // a step whose limits are wrong has failed by now
	for _, limit := range limits {
		if limit.givenToPod && (deadline.IsZero() || limit.at.Before(deadline)) {
			deadline = limit.at
		}
	}
	return deadline
}
