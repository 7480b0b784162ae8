package schedule

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// MaxBackfill is how many slots one backfill may span.
const MaxBackfill = 10_000

// Fate is what has become of a past slot.
type Fate int

const (
	// Owed is a slot that has had no workflow.
	Owed Fate = iota
	// Done is one that has had a workflow, or that spec.when declined at its time.
	Done
	// Unsure is one that may have had a workflow: it is older than the record, or than the last edit of the schedules.
	Unsure
	// Due is one that the controller is about to start.
	Due
)

// A Slot is a past one.
type Slot struct {
	Time time.Time
	// Workflow is the name that its workflow has, or would have.
	Workflow string
	Fate     Fate
	// Declined means that spec.when is false at its time.
	Declined bool
}

// IsSlot reports whether the schedules name a time, and that time has come.
func (s *Summary) IsSlot(at time.Time) bool {
	return !at.After(s.now) && s.slots.next(at.Add(-time.Second)).Equal(at)
}

// FateOf takes a time of which IsSlot is true.
func (s *Summary) FateOf(slot time.Time) Fate {
	reservation, reserved := Reserved(s.Cron)
	switch recorded := s.record.has(slot); {
	case reserved && reservation.Equal(slot):
		return Due
	case recorded && slot.Unix() <= s.record.Unsure:
		return Unsure
	case recorded:
		return Done
	case s.State == Active && s.now.Sub(slot) < reactionTime && slot.After(readCheckpoint(s.Cron).start(s.Cron)):
		return Due
	}
	return Owed
}

// Slots returns those from start to end, both included, that have come.
func (s *Summary) Slots(start, end time.Time) ([]Slot, error) {
	var slots []Slot
	for at := s.slots.next(start.Add(-time.Nanosecond)); !at.IsZero() && !at.After(end) && !at.After(s.now); at = s.slots.next(at) {
		if len(slots) == MaxBackfill {
			return nil, fmt.Errorf("that is more than %d slots, which is the limit; they end at %s",
				MaxBackfill, slots[len(slots)-1].Time.Format(time.RFC3339))
		}
		slots = append(slots, Slot{Time: at.In(s.Zone), Workflow: childName(s.Cron, at), Fate: s.FateOf(at)})
	}
	return slots, s.applyWhen(slots)
}

// applyWhen evaluates spec.when as at each slot, after the last one that it allowed.
func (s *Summary) applyWhen(slots []Slot) error {
	then := *s.Cron
	then.Status.LastScheduledTime = nil
	for i, slot := range slots {
		wanted, err := scope{&then, slot.Time}.when()
		if err != nil {
			return fmt.Errorf("spec.when, at %s: %w", slot.Time.Format(time.RFC3339), err)
		}
		slots[i].Declined = !wanted
		if wanted {
			then.Status.LastScheduledTime = &metav1.Time{Time: slot.Time}
		}
	}
	return nil
}

// OwedSince returns the slots after a time, and after the creation, that have had no workflow and are not about to.
// They need not be consecutive, and have no Cause.
func (s *Summary) OwedSince(start time.Time) (owed Missed) {
	if s.State == Stopped {
		return Missed{}
	}
	start = time.Unix(max(start.Unix(), s.Cron.CreationTimestamp.Unix(), s.record.Edited), 0)
	for at := s.slots.next(start); !at.IsZero() && !at.After(s.now) && owed.Count < maxCounted; at = s.slots.next(at) {
		if s.record.has(at) {
			at = time.Unix(s.record.Spans[s.record.from(at.Unix())][1], 0)
		} else if s.FateOf(at) == Owed && !at.Equal(s.Waiting) {
			if owed.Count++; owed.Count == 1 {
				owed.First = at.In(s.Zone)
			}
			owed.Last = at.In(s.Zone)
		}
	}
	return owed
}

// RecordWithout returns the value of AnnotationRecord by which some slots, which are in order, are Owed again.
func (s *Summary) RecordWithout(slots []Slot) string {
	r := s.record
	for first, last := 0, 0; last < len(slots); last++ {
		if last+1 == len(slots) || !s.slots.next(slots[last].Time).Equal(slots[last+1].Time) {
			r.remove(slots[first].Time.Unix(), slots[last].Time.Unix())
			first = last + 1
		}
	}
	return r.String()
}

// WorkflowAt is Workflow for a client. It writes the time in the controller's zone, so that steps get the same text from both.
func (s *Summary) WorkflowAt(at time.Time) *workflow.Workflow {
	wf := Workflow(s.Cron, at)
	wf.Annotations[workflow.AnnotationScheduledTime] = at.In(recordedZone(s.Cron)).Format(time.RFC3339)
	return wf
}

// Backfill returns the workflow that makes up a past slot. Its name keeps the slot from having two.
func (s *Summary) Backfill(slot time.Time) *workflow.Workflow {
	wf := s.WorkflowAt(slot)
	wf.Labels[workflow.LabelBackfill] = s.Cron.Name
	return wf
}

// Imminent reports whether the controller is creating a workflow, or will within a moment.
func (s *Summary) Imminent() bool {
	const moment = 500 * time.Millisecond
	_, reserved := Reserved(s.Cron)
	latest := s.slots.latest(s.now.Add(-reactionTime), s.now)
	return reserved || !s.Waiting.IsZero() || !latest.IsZero() && s.FateOf(latest) == Due || len(s.Next) > 0 && s.Next[0].Sub(s.now) < moment
}
