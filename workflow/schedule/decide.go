package schedule

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// Input is all that a decision depends on. Decide changes none of it.
type Input struct {
	Cron *workflow.CronWorkflow
	// Invalid says why the spec could not be decoded, or is nil.
	Invalid error
	// Defaults are the controller's workflowDefaults, or nil.
	Defaults *workflow.Workflow
	// Children are the workflows that it owns. An active one that is missing here is taken to be deleted.
	Children []Child
	// Failure is set if the workflow of the claimed slot could not be created.
	Failure *Failure
	Cursor  Cursor
	Now     time.Time
}

// Failure is a failed try at creating a workflow.
type Failure struct {
	Message string
	// Permanent gives the slot up.
	Permanent bool
}

// Cursor tells the slots that come while a controller looks on from those that
// were missed. It is not stored: each controller starts with the zero value.
type Cursor struct {
	schedules string
	// seen is the time of the last decision, and declined the last slot that spec.when turned down.
	seen, declined time.Time
}

// Decision is what a CronWorkflow does next. Store Cron first, if it has
// changed. Only then keep Cursor, create the workflow of a Claimed slot and delete Surplus.
type Decision struct {
	Cron    *workflow.CronWorkflow
	Changed bool
	Cursor  Cursor
	Surplus []Child
	// Forbidden is a slot that has just come and is held back by the concurrency policy, or zero.
	Forbidden time.Time
	// Wake is the next slot, or zero.
	Wake time.Time
}

// Decide counts the workflows that have ended, and claims the slot that is due, if any.
func Decide(in Input) Decision {
	cron := *in.Cron
	cron.ObjectMeta, cron.Status = *in.Cron.ObjectMeta.DeepCopy(), *in.Cron.Status.DeepCopy()
	d := Decision{Cron: &cron, Cursor: Cursor{schedules: fingerprint(&cron.Spec), seen: in.Now, declined: in.Cursor.declined}}
	d.account(in.Children, in.Failure)
	if err := d.checkSpec(in); err != nil {
		d.setCondition(workflow.ConditionSpecError, err.Error())
		d.Cursor = Cursor{} // nothing wakes it, so the slots until it is mended count as missed
	} else {
		d.clearCondition(workflow.ConditionSpecError)
		d.Surplus = surplus(&cron.Spec, in.Children)
		d.schedule(in)
	}
	d.Changed = !equality.Semantic.DeepEqual(cron.Status, in.Cron.Status) || !equality.Semantic.DeepEqual(cron.ObjectMeta, in.Cron.ObjectMeta)
	if d.Changed && cron.Status.Phase == "" {
		cron.Status.Phase = workflow.CronActive
	}
	return d
}

// account brings the active list up to date. A workflow is counted in the same write that takes it off the list, and so once.
func (d *Decision) account(children []Child, failure *Failure) {
	status := &d.Cron.Status
	slot, claimed := Claimed(d.Cron)
	var active []corev1.ObjectReference
	for _, entry := range status.Active {
		i := slices.IndexFunc(children, func(child Child) bool { return refersTo(entry, child.Name, child.UID) })
		isClaim := claimed && entry.UID == "" && entry.Name == childName(d.Cron, slot)
		if i >= 0 && isClaim {
			entry = reference(d.Cron, children[i])
			d.clearCondition(workflow.ConditionSubmissionError)
		}
		switch {
		case i < 0 && isClaim && failure != nil && failure.Permanent:
			status.Failed++
		case i < 0 && (!isClaim || d.Cron.IsSuspended()):
		case i < 0 || !children[i].Phase.Finished():
			active = append(active, entry)
		case children[i].Phase == workflow.Succeeded:
			status.Succeeded++
		default:
			status.Failed++
		}
	}
	status.Active = active
	// Only a slot's first passing failure is stored: each write brings another try, which would defeat the backoff.
	told := func(c workflow.Condition) bool { return strings.HasPrefix(c.Message, slotMessage(slot, "")) }
	if failure != nil && (failure.Permanent || !slices.ContainsFunc(status.Conditions, told)) {
		d.setCondition(workflow.ConditionSubmissionError, slotMessage(slot, failure.Message))
	}
	for _, child := range children { // submitted by a client, or retried
		if !child.Phase.Finished() && !Lists(status, child.Name, child.UID) {
			status.Active = append(status.Active, reference(d.Cron, child))
		}
	}
}

// checkSpec also applies the stop strategy, which can only be found faulty by trying it.
func (d *Decision) checkSpec(in Input) error {
	if in.Invalid != nil {
		return in.Invalid
	}
	if problems := Check(d.Cron); problems != nil {
		return problems
	}
	if problems := CheckWorkflow(d.Cron, in.Defaults, nil); problems != nil {
		return problems
	}
	stop, err := scope{d.Cron}.shouldStop()
	if err != nil {
		return fmt.Errorf("%s: %w", stopField, err)
	}
	if stop {
		d.Cron.Status.Phase = workflow.CronStopped
		metav1.SetMetaDataLabel(&d.Cron.ObjectMeta, workflow.LabelCronStopped, "true")
	}
	return nil
}

func (d *Decision) schedule(in Input) {
	cron := d.Cron
	if cron.IsStopped() {
		d.Cursor = Cursor{}
		return
	}
	// A suspended CronWorkflow wakes too, so that its cursor passes each slot.
	slots, _ := parseTimetable(cron)
	d.Wake = slots.next(in.Now)
	if _, claimed := Claimed(cron); claimed {
		d.Cursor = in.Cursor // a slot that comes meanwhile waits its turn
		return
	}
	slot := slots.latest(floor(in), in.Now)
	if slot.IsZero() {
		return
	}
	// Argo's controller creates a workflow first and records its slot afterwards, unless it is stopped in between.
	if slices.ContainsFunc(in.Children, func(child Child) bool { return child.Name == childName(cron, slot) }) {
		d.take(slot)
		return
	}
	if cron.IsSuspended() || !d.wanted(slot) {
		return
	}
	if cron.Spec.ConcurrencyPolicy == workflow.ConcurrencyForbid && len(cron.Status.Active) > 0 {
		if slot.After(in.Cursor.seen) {
			d.Forbidden = slot
		}
		return
	}
	d.take(slot)
	cron.Status.Active = append(cron.Status.Active, reference(cron, Child{Name: childName(cron, slot)}))
}

func (d *Decision) take(slot time.Time) {
	d.Cron.Status.LastScheduledTime = &metav1.Time{Time: slot}
	metav1.SetMetaDataAnnotation(&d.Cron.ObjectMeta, workflow.AnnotationLastUsedSchedule, d.Cursor.schedules)
}

// floor returns the time up to which slots are past running.
func floor(in Input) time.Time {
	cron, schedules := in.Cron, fingerprint(&in.Cron.Spec)
	floor := in.Now
	if in.Cursor.schedules == schedules {
		floor = in.Cursor.seen
	}
	// Slots from before an edit of the schedules were never due. One that nobody has written to has had no edit.
	unedited := cron.Annotations[workflow.AnnotationLastUsedSchedule] == schedules || cron.Generation == 1 && cron.Status.LastScheduledTime == nil
	if deadline := cron.Spec.StartingDeadlineSeconds; deadline != nil && unedited {
		floor = time.Unix(min(floor.Unix(), max(in.Now.Unix()-*deadline, 0)), 0)
	}
	bounds := []time.Time{floor, in.Cursor.declined, cron.CreationTimestamp.Time}
	if last := cron.Status.LastScheduledTime; last != nil {
		bounds[2] = last.Time
	}
	return slices.MaxFunc(bounds, time.Time.Compare)
}

// wanted asks spec.when, once for each slot.
func (d *Decision) wanted(slot time.Time) bool {
	wanted, err := scope{d.Cron}.when()
	if !wanted {
		d.Cursor.declined = slot
	}
	// The message names the slot, so that a controller which asks again after a restart does not count it again.
	if err != nil && d.setCondition(workflow.ConditionSubmissionError, slotMessage(slot, "spec.when: "+err.Error())) {
		d.Cron.Status.Failed++
	}
	return wanted
}

func slotMessage(slot time.Time, message string) string {
	return "no workflow for " + slot.UTC().Format(time.RFC3339) + ": " + message
}

func (d *Decision) setCondition(conditionType workflow.ConditionType, message string) (changed bool) {
	condition := workflow.Condition{Type: conditionType, Status: metav1.ConditionTrue, Message: message}
	if slices.Contains(d.Cron.Status.Conditions, condition) {
		return false
	}
	d.clearCondition(conditionType)
	d.Cron.Status.Conditions = append(d.Cron.Status.Conditions, condition)
	return true
}

func (d *Decision) clearCondition(conditionType workflow.ConditionType) {
	d.Cron.Status.Conditions = slices.DeleteFunc(d.Cron.Status.Conditions, func(c workflow.Condition) bool { return c.Type == conditionType })
}
