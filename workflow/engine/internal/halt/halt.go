// Package halt decides whether a whole workflow is to end early, and with what outcome.
package halt

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// Halt is a reason to end the workflow early. It outranks suspension.
type Halt struct {
	Phase   workflow.Phase
	Message string
	// PodMessage is for a step whose pod was created, and NoPodMessage for one whose pod was not.
	PodMessage, NoPodMessage string
	// Final stops exit handlers too.
	Final bool
	// AtOnce lets no further step begin. Other halts let one begin and fail.
	AtOnce bool
}

// DeletedMessage is that of a workflow which was deleted while it ran.
const DeletedMessage = "the workflow was deleted"

// rules are in order of precedence. Each returns nil if it does not apply.
var rules = []func(*draft.Draft) *Halt{Aborting, deleted, stopped, TooLarge, pastDeadline}

// Of returns the workflow's halt. If there is none, it returns the deadline that would bring one.
func Of(wf *draft.Draft) (*Halt, wait.For) {
	for _, rule := range rules {
		if halt := rule(wf); halt != nil {
			return halt, wait.For{}
		}
	}
	return nil, wait.Deadline(Deadline(wf))
}

func uniform(phase workflow.Phase, message string, final bool) *Halt {
	return &Halt{Phase: phase, Message: message, PodMessage: message, NoPodMessage: message, Final: final}
}

// Aborting returns the halt of an abort that waits for steps to shut down safely, or nil.
func Aborting(wf *draft.Draft) *Halt {
	cause := wf.Status.FindCondition(workflow.ConditionAborting)
	if cause == nil {
		return nil
	}
	halt := uniform(workflow.Error, reason.Aborted.Message(), true)
	halt.Message = cause.Message
	return halt
}

func deleted(wf *draft.Draft) *Halt {
	if !wf.Deleting() {
		return nil
	}
	return uniform(workflow.Failed, DeletedMessage, true)
}

func stopped(wf *draft.Draft) *Halt {
	strategy := wf.Spec.Shutdown
	if strategy == "" {
		return nil
	}
	return &Halt{
		Phase:        workflow.Failed,
		Message:      reason.Stopped(strategy).Message(),
		PodMessage:   reason.StoppedPod(strategy, true).Message(),
		NoPodMessage: reason.StoppedPod(strategy, false).Message(),
		Final:        strategy == workflow.ShutdownTerminate,
	}
}

// TooLarge returns the halt of a workflow that has outgrown a limit, or nil.
func TooLarge(wf *draft.Draft) *Halt {
	cause := wf.Status.FindCondition(workflow.ConditionTooLarge)
	if cause == nil {
		return nil
	}
	halt := uniform(workflow.Error, reason.Outgrown.Message(), false)
	halt.Message = cause.Message
	halt.AtOnce = true
	return halt
}

// MayForSize is false once a workflow is halted for its size, or has only its exit handler left.
func MayForSize(wf *draft.Draft) bool {
	phase, _ := wf.Outcome()
	return wf.Status.Phase == workflow.Running && phase == workflow.Running && TooLarge(wf) == nil
}

// ForSize stores that a workflow has outgrown a limit, if it may.
func ForSize(wf *draft.Draft, limit string) {
	if MayForSize(wf) {
		wf.SetCondition(workflow.ConditionTooLarge, reason.TooLarge.Message(limit))
	}
}

func pastDeadline(wf *draft.Draft) *Halt {
	if deadline := Deadline(wf); deadline.IsZero() || !wf.Reached(deadline) {
		return nil
	}
	return uniform(workflow.Failed, reason.DeadlineExceeded.Message(), false)
}

// Deadline returns when the workflow's time is up, or zero.
func Deadline(wf *draft.Draft) time.Time {
	if wf.Spec.ActiveDeadlineSeconds == nil {
		return time.Time{}
	}
	return wf.Status.StartedAt.Add(tmpl.Seconds(*wf.Spec.ActiveDeadlineSeconds))
}

// OrTooDeep returns the halt, which may be nil, unless a call under the named root was nested too deeply and
// that stops more. Failing that branch alone would let a recursion that forks run on.
func (h *Halt) OrTooDeep(wf *draft.Draft, root string) *Halt {
	for name := range wf.Nodes.Count.TooDeep {
		final := nodename.InExitHandler(name) || nodename.InCleanup(wf.Name, name)
		if strings.HasPrefix(name, root) && (h == nil || final && !h.Final) {
			h = uniform(workflow.Error, reason.TooDeep.Message(), final)
		}
	}
	return h
}

// AbortSafely ends a workflow with an error. If it has steps that shut down safely, this only stores
// the cause as a condition, which Aborting reads from then on. A second call waits for nothing.
func AbortSafely(wf *draft.Draft, pods map[string]*corev1.Pod, message string) {
	if wf.Stored.Status.Phase != workflow.Running || Aborting(wf) != nil || !wf.HasFinalizer(workflow.ShutdownFinalizer) {
		wf.Abort(workflow.Error, message)
		return
	}
	wf.SetCondition(workflow.ConditionAborting, message)
	// The other steps end unread, as in any abort: their outputs may be what does not fit.
	endsAtOnce := func(node *workflow.Node) bool {
		if !node.Type.HasPod() || node.Phase.Settled() || wf.InCleanup(node) {
			return false
		}
		pod := pods[workflow.PodName(&wf.ObjectMeta, node)]
		return pod != nil && steppod.Shutdown(pod) == nil
	}
	for _, id := range wf.Nodes.Select(endsAtOnce) {
		wf.Nodes.Finish(id, workflow.Error, reason.Aborted.Message())
	}
}
