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
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// Input is all that a decision depends on. Decide changes none of it.
type Input struct {
	Cron *workflow.CronWorkflow
	// Invalid says why the spec could not be decoded or the defaults cannot be used, or is nil.
	Invalid error
	// Unknown are the fields of the spec that have no effect.
	Unknown validate.Problems
	// Defaults are those of the namespace's workflows, or nil.
	Defaults *workflow.Workflow
	// Children are the workflows that it owns. An active one that is missing here is taken to be deleted.
	Children []Child
	// Failure is set if the workflow of the reserved slot could not be created.
	Failure *Failure
	Cursor  Cursor
	Now     time.Time
}

// Failure is a failed try at creating a workflow.
type Failure struct {
	Message string
	// Permanent means that the error is not retryable, so the slot is skipped.
	Permanent bool
}

// Cursor tells a slot that has just become due from one that is late.
// It is not stored: each controller starts with the zero value.
type Cursor struct {
	schedules string
	// seen is the time of the last decision.
	seen time.Time
}

// Decision is what a CronWorkflow does next. Store Cron first, if it has
// changed. Only then keep Cursor, report Missed, create the workflow of a Reserved slot and delete Surplus.
type Decision struct {
	Cron    *workflow.CronWorkflow
	Changed bool
	Cursor  Cursor
	Surplus []Child
	// Forbidden is a slot that has just become due and that concurrencyPolicy: Forbid keeps from running, or zero.
	Forbidden time.Time
	// Missed are the slots that this decision skips.
	Missed []Missed
	// Wake is when to decide again, or zero.
	Wake time.Time

	checkpoint checkpoint
	record     record
	// found names the workflows that a controller has created for slots that the record lacked.
	found []string
}

// Decide counts the workflows that have finished, and reserves the slot that is due, if any.
func Decide(in Input) Decision {
	cron := *in.Cron
	cron.ObjectMeta = *in.Cron.ObjectMeta.DeepCopy()
	cron.Status = *in.Cron.Status.DeepCopy()
	stored := readCheckpoint(&cron)
	d := Decision{Cron: &cron, Cursor: Cursor{schedules: fingerprint(&cron.Spec), seen: in.Now}, checkpoint: stored}
	d.record = readRecord(&cron.ObjectMeta, &cron.Status)
	recorded := d.record.String()
	d.recordChildren(in.Children)
	d.updateActive(in.Children, in.Failure)
	d.warnOfUnknown(in.Unknown)
	recordZone(&cron, in.Now)
	if err := d.checkSpec(in); err != nil {
		d.setCondition(workflow.ConditionSpecError, err.Error())
		d.Cursor = Cursor{} // No timer is set, so the slots until the spec is fixed count as missed.
		d.checkpoint.Paused = pauseInvalid
	} else {
		d.clearCondition(workflow.ConditionSpecError)
		d.Surplus = surplus(&cron.Spec, in.Children)
		d.schedule(in)
	}
	if text := d.record.String(); text != recorded {
		metav1.SetMetaDataAnnotation(&cron.ObjectMeta, AnnotationRecord, text)
	}
	if d.checkpoint != stored || differ(&cron, in.Cron) {
		d.checkpoint.writeTo(&cron)
	}
	d.Changed = differ(&cron, in.Cron)
	if d.Changed && cron.Status.Phase == "" {
		cron.Status.Phase = workflow.CronActive
	}
	return d
}

func differ(a, b *workflow.CronWorkflow) bool {
	return !equality.Semantic.DeepEqual(a.Status, b.Status) || !equality.Semantic.DeepEqual(a.ObjectMeta, b.ObjectMeta)
}

// updateActive brings status.active up to date.
// A workflow is counted in the same write that takes it off the list, and so only once.
func (d *Decision) updateActive(children []Child, failure *Failure) {
	status := &d.Cron.Status
	slot, reserved := Reserved(d.Cron)
	var active []corev1.ObjectReference
	for _, entry := range status.Active {
		i := slices.IndexFunc(children, func(child Child) bool { return refersTo(entry, child.Name, child.UID) })
		isReservation := reserved && entry.UID == "" && entry.Name == childName(d.Cron, slot)
		if i >= 0 && isReservation {
			entry = reference(d.Cron, children[i])
			d.clearCondition(workflow.ConditionSubmissionError)
		}
		switch {
		case i < 0 && isReservation && failure != nil && failure.Permanent:
			status.Failed++
		case i < 0 && !isReservation:
		case i < 0 && d.Cron.IsSuspended():
			d.report(Missed{First: slot, Last: slot, Count: 1, Cause: pauseSuspended.cause()})
		case i < 0 || !children[i].Phase.Finished():
			active = append(active, entry)
		case children[i].Phase == workflow.Succeeded:
			status.Succeeded++
		default:
			status.Failed++
		}
	}
	status.Active = active
	// Only a slot's first retryable error is stored: each write triggers another try, which would defeat the backoff.
	slotFailed := reason.SlotFailed(slot)
	stored := slices.ContainsFunc(status.Conditions, func(c workflow.Condition) bool { return slotFailed.Is(c.Message) })
	if failure != nil && (failure.Permanent || !stored) {
		d.setCondition(workflow.ConditionSubmissionError, slotFailed.Message(failure.Message))
	}
	for _, child := range children { // submitted by a client, or retried
		if !child.Phase.Finished() && !isActive(status, child.Name, child.UID) {
			status.Active = append(status.Active, reference(d.Cron, child))
		}
	}
}

func (d *Decision) warnOfUnknown(unknown validate.Problems) {
	if len(unknown) == 0 {
		d.clearCondition(workflow.ConditionSpecWarning)
		return
	}
	var fields []string
	for _, problem := range unknown {
		fields = append(fields, problem.Field)
	}
	slices.Sort(fields)
	message := fmt.Sprintf("these fields have no effect: %.1000s", strings.Join(fields, ", "))
	d.setCondition(workflow.ConditionSpecWarning, message)
}

// checkSpec also applies the stop strategy, since only evaluating it shows whether it is valid.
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
	stop, err := scope{d.Cron, in.Now}.shouldStop()
	if err != nil {
		return fmt.Errorf("%s: %w", stopField, err)
	}
	if stop {
		d.Cron.Status.Phase = workflow.CronStopped
		metav1.SetMetaDataLabel(&d.Cron.ObjectMeta, workflow.LabelCronStopped, "true")
	}
	return nil
}

func (d *Decision) setCondition(conditionType workflow.ConditionType, message string) {
	condition := workflow.Condition{Type: conditionType, Status: metav1.ConditionTrue, Message: message}
	if slices.Contains(d.Cron.Status.Conditions, condition) {
		return
	}
	d.clearCondition(conditionType)
	d.Cron.Status.Conditions = append(d.Cron.Status.Conditions, condition)
}

func (d *Decision) clearCondition(conditionType workflow.ConditionType) {
	status := &d.Cron.Status
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c workflow.Condition) bool { return c.Type == conditionType })
}
