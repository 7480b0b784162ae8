package schedule

import (
	"cmp"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// State says whether a CronWorkflow starts workflows.
type State string

// Only an Active one does. Of the others, the first that applies counts.
const (
	Invalid   State = "Invalid"
	Stopped   State = "Stopped"
	Suspended State = "Suspended"
	Active    State = "Active"
)

const (
	// reactionTime is how long a running controller may take to act on a slot.
	reactionTime = 10 * time.Second
	// upcoming is how many slots a Summary looks ahead.
	upcoming = 3
)

// A Summary is what a client can tell of a CronWorkflow at some time, from that object alone.
// It holds users' text, unescaped. Its times are in Zone.
type Summary struct {
	// Cron lacks the fields that could not be decoded. Its status has the active workflows and the counts.
	Cron  *workflow.CronWorkflow
	State State
	// Reason is the fault of an Invalid one, the expression of a Stopped one, or the note of a Suspended one. It may be empty.
	Reason    string
	Schedules []string
	// Zone is that of spec.timezone, or else the controller's.
	Zone *time.Location
	// Next has the next few slots of an Active one.
	Next []time.Time
	// LastSlot is the last that got a workflow, or zero.
	LastSlot time.Time
	// LastMissed is the controller's latest report of missed slots, or "".
	LastMissed string
	// Unreported are the slots since then that have had no workflow: those of a pause that still lasts,
	// or those that no controller has seen. Its Count is 0 if there are none.
	Unreported Missed
	// Waiting is a slot that Forbid holds back, and that may still start within startingDeadlineSeconds, or zero.
	Waiting time.Time
	// Unattended means that a controller should have acted by now, and none has.
	Unattended bool
	// SubmissionError says why the last slot has no workflow, and Warning names the fields that have no effect.
	SubmissionError, Warning string

	// slots is nil if the schedules are invalid.
	slots  timetable
	record record
	now    time.Time
}

// Summarize takes a CronWorkflow as the API server stores it, which may not fit our types.
func Summarize(manifest []byte, now time.Time) Summary {
	cron, problems, _ := validate.DecodeCron(manifest)
	// The decoder may have stopped before these two. A field of the wrong type is left empty.
	_ = json.Unmarshal(manifest, &struct {
		Metadata *metav1.ObjectMeta   `json:"metadata"`
		Status   *workflow.CronStatus `json:"status"`
	}{&cron.ObjectMeta, &cron.Status})
	zone, _ := zoneOf(cron, recordedZone(cron)) // Check reports it.
	s := Summary{
		Cron: cron, Schedules: cron.Spec.AllSchedules(), Zone: cmp.Or(zone, time.UTC),
		LastMissed:      cron.Annotations[annotationLastMissed],
		SubmissionError: conditionMessage(cron, workflow.ConditionSubmissionError),
		Warning:         conditionMessage(cron, workflow.ConditionSpecWarning),
		record:          readRecord(&cron.ObjectMeta, &cron.Status), now: now,
	}
	if last := cron.Status.LastScheduledTime; last != nil {
		s.LastSlot = last.In(s.Zone)
	}
	if slots, wrong := parseTimetableIn(cron, s.Zone); wrong == nil {
		s.slots = slots
	}
	if problems == nil {
		problems = Check(cron)
	}
	s.State, s.Reason = stateOf(cron, problems)
	for slot := s.slots.next(now); s.State == Active && !slot.IsZero() && len(s.Next) < upcoming; slot = s.slots.next(slot) {
		s.Next = append(s.Next, slot.In(s.Zone))
	}
	s.findUnreported()
	return s
}

func stateOf(cron *workflow.CronWorkflow, problems validate.Problems) (state State, why string) {
	switch fault := conditionMessage(cron, workflow.ConditionSpecError); {
	case problems != nil:
		return Invalid, problems.Error()
	case fault != "":
		return Invalid, fault
	case cron.IsStopped() && cron.Spec.StopStrategy != nil:
		return Stopped, cron.Spec.StopStrategy.Expression
	case cron.IsStopped():
		return Stopped, ""
	case cron.IsSuspended():
		return Suspended, cron.SuspendReason()
	}
	return Active, ""
}

func conditionMessage(cron *workflow.CronWorkflow, conditionType workflow.ConditionType) string {
	for _, c := range cron.Status.Conditions {
		if c.Type == conditionType && c.Status == metav1.ConditionTrue {
			return c.Message
		}
	}
	return ""
}

func (s *Summary) findUnreported() {
	cron := s.Cron
	stored := readCheckpoint(cron)
	// A stopped one has no more slots, and after an edit of the schedules it is unknown which were due.
	if s.State == Stopped || stored.Schedules != fingerprint(&cron.Spec) {
		return
	}
	start, end := stored.start(cron), s.now.Add(-reactionTime)
	_, reserved := Reserved(cron)
	switch deadline := cron.Spec.StartingDeadlineSeconds; {
	case s.State == Invalid:
		s.Unreported = s.slots.missed(start, end, pauseInvalid.cause())
	case s.State == Suspended:
		s.Unreported = s.slots.missed(start, end, pauseSuspended.cause())
	case reserved: // Later slots wait until this one has its workflow.
		s.Unattended = s.SubmissionError == "" && s.LastSlot.Before(end)
	default:
		due := s.slots.missed(start, end, causeNotSeen)
		if due.Count == 1 && deadline != nil && end.Unix()-due.Last.Unix() < *deadline && forbidden(cron, nil, due.Last, true) {
			s.Waiting = due.Last.In(s.Zone)
		} else {
			s.Unreported, s.Unattended = due, due.Count > 0
		}
	}
}

// LastWorkflow returns the name of the workflow of LastSlot.
func (s *Summary) LastWorkflow() string { return childName(s.Cron, s.LastSlot) }

// WhenAllows evaluates spec.when at a slot that is still to come, with the status as it is now.
func (s *Summary) WhenAllows(slot time.Time) (bool, error) { return scope{s.Cron, slot}.when() }
