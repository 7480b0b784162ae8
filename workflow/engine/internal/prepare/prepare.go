// Package prepare takes a new or retried workflow to the start of its run: it merges and
// checks the spec, and waits for the workflow's turn and for the objects that it brings with it.
package prepare

import (
	"cmp"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/halt"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/locking"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/rerun"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/validate"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// start is one try at starting a run.
type start struct {
	*state.State
	unknownFields validate.Problems
}

// stages come in this order. Each may be gone through many times before the run begins.
var stages = []func(start) error{
	start.forgetGroupEnding,
	start.mergeSpec,
	start.pinRepository,
	start.checkSpec,
	start.pinPolicies,
	start.applyWorkflowMetadata,
	start.awaitTurn,
	start.provideObjects,
}

// A stage's error is one of these, facts.ErrPending, or any other, which ends the workflow with the phase Error.
type (
	// invalidSpec is a fault in the workflow's own text.
	invalidSpec struct{ error }
	// halted says that the workflow was stopped, deleted, replaced or skipped before its start.
	halted struct{ error }
	// postponed keeps the workflow Pending.
	postponed struct {
		message string
		cause   wait.Cause
	}
)

func (p postponed) Error() string { return p.message }

// Start makes the workflow Running, or ends it, or returns what it waits for.
// unknownFields are those of the stored spec that its type lacks.
func Start(s *state.State, unknownFields validate.Problems) wait.For {
	for _, stage := range stages {
		if err := stage(start{s, unknownFields}); err != nil {
			return notStarted(s, err)
		}
	}
	wf := s.Workflow
	wf.Starting = true
	status := wf.EditStatus()
	if status.StartedAt.IsZero() || status.Phase == workflow.Pending { // the deadline does not count the wait
		status.StartedAt = wf.Timestamp()
	}
	status.Phase, status.Message = workflow.Running, ""
	status.FinishedAt = metav1.Time{}
	status.Conditions = slices.DeleteFunc(slices.Clone(status.Conditions), func(c workflow.Condition) bool {
		return c.Type == workflow.ConditionSpecError
	})
	// No two starts of one workflow are computed from the same version of it.
	wf.SetAnnotation(workflow.AnnotationRun, wf.ResourceVersion)
	wf.SetAnnotation(workflow.AnnotationPodNameFormat, cmp.Or(wf.Annotations[workflow.AnnotationPodNameFormat], "v2"))
	rerun.Prepare(wf)
	return wait.For{}
}

func notStarted(s *state.State, err error) wait.For {
	wf := s.Workflow
	if delay, ok := errors.AsType[postponed](err); ok {
		if wf.Status.Phase != workflow.Pending || wf.Status.Message != delay.message {
			status := wf.EditStatus()
			status.Phase, status.Message = workflow.Pending, delay.message
		}
		return wait.On(delay.cause)
	}
	switch {
	case errors.As(err, new(invalidSpec)):
		wf.SetCondition(workflow.ConditionSpecError, err.Error())
		wf.Abort(workflow.Failed, "invalid spec: "+err.Error())
	case errors.As(err, new(halted)):
		wf.Abort(workflow.Failed, err.Error())
	case errors.Is(err, facts.ErrPending):
		s.ResetWorkflow(wf.Stored) // half a start is not worth a write
		return wait.On(wait.Lookup)
	default:
		wf.Abort(workflow.Error, err.Error())
	}
	s.ResetRequests()
	return wait.For{}
}

// awaitTurn keeps a workflow Pending until it has its concurrency group, its own locks and a place among those that may run.
func (s start) awaitTurn() error {
	wf := s.Workflow
	locks, err := locking.Names(wf.Spec.Synchronization, wf.Namespace, s.Values.Globals)
	if err != nil {
		return err
	}
	group, err := s.joinGroup()
	switch {
	case err != nil || len(locks) == 0 && group == nil && !s.Settings.Limited:
		return err
	case wf.Deleting():
		return halted{errors.New(halt.DeletedMessage)}
	case wf.Spec.Shutdown != "":
		return halted{errors.New(reason.Stopped(wf.Spec.Shutdown).Message())}
	case wf.IsSuspended():
		return s.awaitResume(group)
	case group != nil:
		locks = append(locks, workflow.GroupLock(wf.Namespace, group.Group))
		slices.Sort(locks)
	}
	request := facts.LockRequest{Locks: locks, Group: group}
	grant, err := s.ask(request)
	if err != nil {
		return err
	}
	if !grant.Granted {
		s.Locks.Queue(grant.Lock)
		return postponed{grant.Message, wait.Lock}
	}
	s.Locks.Take(request)
	return nil
}

// awaitResume keeps a suspended workflow out of the queues. In a group, which may be nil, it can be replaced meanwhile.
func (s start) awaitResume(group *facts.GroupRequest) error {
	if group != nil {
		if _, err := s.ask(facts.LockRequest{Group: group}); err != nil {
			return err
		}
	}
	s.Locks.Queue("")
	return postponed{"Waiting to be resumed before it asks for its turn", wait.Person}
}
