package schedule

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// catchUpWindow is how late a slot that no controller saw may run, if startingDeadlineSeconds is not set.
// It covers the loss of a node, and is too short to start last night's job in the afternoon.
const catchUpWindow = time.Hour

// schedule reserves the latest slot if it may run, and skips those that cannot.
func (d *Decision) schedule(in Input) {
	cron := d.Cron
	if cron.IsStopped() {
		d.Cursor = Cursor{}
		d.checkpoint.Paused = pauseStopped
		return
	}
	d.handleScheduleEdit(in)
	// A suspended CronWorkflow wakes too, so that its cursor moves past each slot.
	slots, _ := parseTimetable(cron)
	d.Wake = slots.next(in.Now)
	if _, reserved := Reserved(cron); reserved {
		d.Cursor = in.Cursor // A slot that becomes due meanwhile is handled once this one has its workflow.
		return
	}
	slot := slots.latest(d.checkpoint.start(cron), in.Now)
	// Argo's controller creates a workflow first and records its slot afterwards, unless it is stopped in between.
	if slices.Contains(d.found, childName(cron, slot)) {
		d.skipThrough(slots, slot.Add(-time.Second), d.causeOfDelay())
		d.markScheduled(slot)
		return
	}
	if cron.IsSuspended() {
		d.skipWhileSuspended(slots, slot)
		return
	}
	if !slot.IsZero() {
		d.skipThrough(slots, slot.Add(-time.Second), d.causeOfDelay())
		d.runOrSkip(in, slots, slot)
	}
	d.checkpoint.Paused = ""
}

// handleScheduleEdit drops the slots from before an edit of the schedules, which were never due.
func (d *Decision) handleScheduleEdit(in Input) {
	schedules := d.Cursor.schedules
	if d.checkpoint.Schedules == schedules {
		return
	}
	if d.checkpoint.Schedules == "" && d.record.Through == 0 { // Its past may have been wiped, as by kubectl replace.
		d.record.assume(d.Cron.CreationTimestamp.Unix(), in.Now.Unix())
	}
	d.checkpoint.Schedules = schedules
	d.checkpoint.Through = in.Now
	if spans := d.record.Spans; len(spans) > 0 { // They stood for other slots.
		d.record.Unsure = max(d.record.Unsure, spans[len(spans)-1][1])
	}
	if in.Cursor.schedules == schedules { // This controller had seen these schedules at its last decision.
		d.checkpoint.Through = in.Cursor.seen
	}
	d.record.Edited = d.checkpoint.Through.Unix()
}

// skipWhileSuspended stores and reports the first slot of a suspension. The others cost no write, and are reported
// when it ends. Under startingDeadlineSeconds the latest may still run then, so none is skipped before.
func (d *Decision) skipWhileSuspended(slots timetable, slot time.Time) {
	if slot.IsZero() || d.checkpoint.Paused == pauseSuspended || d.Cron.Spec.StartingDeadlineSeconds != nil {
		return
	}
	d.checkpoint.Paused = pauseSuspended
	d.skipThrough(slots, slot, pauseSuspended.cause())
}

// runOrSkip reserves the latest slot, or skips it.
func (d *Decision) runOrSkip(in Input, slots timetable, slot time.Time) {
	cron := d.Cron
	onTime := in.Cursor.schedules == d.Cursor.schedules && slot.After(in.Cursor.seen)
	switch {
	case d.record.has(slot): // by a backfill
		d.checkpoint.Through = slot
	case !onTime && !d.mayRunLate(slot, in.Now):
		d.skipThrough(slots, slot, d.causeOfDelay())
	case !d.whenAllows(slots, slot, in.Now):
		d.checkpoint.Through = slot
	case forbidden(cron, in.Children, slot, onTime):
		if slot.After(in.Cursor.seen) {
			d.Forbidden = slot
		}
		d.waitOrSkip(slots, slot, in.Now)
	default:
		d.markScheduled(slot)
		cron.Status.Active = append(cron.Status.Active, reference(cron, Child{Name: childName(cron, slot)}))
	}
}

func (d *Decision) mayRunLate(slot, now time.Time) bool {
	if deadline := d.Cron.Spec.StartingDeadlineSeconds; deadline != nil {
		return now.Unix()-slot.Unix() < *deadline
	}
	return d.checkpoint.Paused == "" && now.Sub(slot) < catchUpWindow
}

// forbidden applies the policy Forbid. With no deadline, a late slot gets the answer that it would have got on time.
func forbidden(cron *workflow.CronWorkflow, children []Child, slot time.Time, onTime bool) bool {
	switch {
	case cron.Spec.ConcurrencyPolicy != workflow.ConcurrencyForbid:
		return false
	case len(cron.Status.Active) > 0:
		return true
	case onTime || cron.Spec.StartingDeadlineSeconds != nil:
		return false
	}
	return slices.ContainsFunc(children, func(child Child) bool { return child.FinishedAt.After(slot) })
}

// waitOrSkip lets a forbidden slot wait for as long as startingDeadlineSeconds allows.
func (d *Decision) waitOrSkip(slots timetable, slot, now time.Time) {
	deadline := d.Cron.Spec.StartingDeadlineSeconds
	if deadline == nil || !d.mayRunLate(slot, now) {
		d.skipThrough(slots, slot, causeForbidden)
		return
	}
	if *deadline < d.Wake.Unix()-slot.Unix() {
		d.Wake = time.Unix(slot.Unix()+*deadline, 0)
	}
}

// causeOfDelay says why slots were not handled on time.
func (d *Decision) causeOfDelay() string {
	switch {
	case d.checkpoint.Paused != "":
		return d.checkpoint.Paused.cause()
	case d.Cron.Spec.StartingDeadlineSeconds != nil:
		return causeDeadline
	}
	return causeNotSeen
}

func (d *Decision) markScheduled(slot time.Time) {
	d.Cron.Status.LastScheduledTime = &metav1.Time{Time: slot}
	d.record.Through = slot.Unix()
	metav1.SetMetaDataAnnotation(&d.Cron.ObjectMeta, workflow.AnnotationLastUsedSchedule, d.Cursor.schedules)
}

// whenAllows evaluates spec.when. An error counts as a failed workflow.
func (d *Decision) whenAllows(slots timetable, slot, now time.Time) bool {
	wanted, err := scope{d.Cron, now}.when()
	if err != nil {
		d.setCondition(workflow.ConditionSubmissionError, reason.SlotFailed(slot).Message("spec.when: "+err.Error()))
		d.Cron.Status.Failed++
	} else if !wanted {
		d.record.add(slots, slot)
	}
	return wanted
}
