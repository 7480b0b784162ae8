package why

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

// ExplainCron says whether a CronWorkflow will run, how its last slot went, and which it has missed. The most important comes first.
func ExplainCron(s *schedule.Summary, runs []display.Run, now time.Time) []string {
	e := &cronExplanation{Summary: s, runs: runs, now: now}
	e.state()
	e.trouble()
	e.lastRun()
	e.missed()
	if s.State == schedule.Active {
		e.conditions()
	}
	if s.Warning != "" {
		e.say("Its spec has warnings: %s", s.Warning)
	}
	return e.texts
}

type cronExplanation struct {
	*schedule.Summary
	runs  []display.Run
	now   time.Time
	texts []string
}

func (e *cronExplanation) say(format string, args ...any) {
	e.texts = append(e.texts, sentence(fmt.Sprintf(format, args...)))
}

func (e *cronExplanation) state() {
	cron := e.Cron
	switch {
	case e.State == schedule.Invalid:
		e.say("%s starts nothing until this is mended: %s", cron.Name, e.Reason)
	case e.State == schedule.Stopped:
		e.say("%s was stopped by its stopStrategy%s, with %d succeeded and %d failed. To start it again, change the expression, "+
			"remove the label %s and set status.phase to Active",
			cron.Name, with(", ", e.Reason), cron.Status.Succeeded, cron.Status.Failed, workflow.LabelCronStopped)
	case e.Unattended:
		e.unattended()
	case e.State == schedule.Active && len(e.Next) == 0:
		e.say("%s will never run, since its schedules name no date that exists", cron.Name)
	case e.State == schedule.Active:
		e.say("%s runs next at %s", cron.Name, display.Moment(e.Next[0], e.now))
	}
	switch note := cron.SuspendReason(); {
	case note != "":
		e.say("%s is suspended: %s", cron.Name, note)
	case cron.Spec.Suspend:
		e.say("%s is suspended by spec.suspend", cron.Name)
	case cron.IsSuspended():
		e.say("%s is suspended, and no reason was given", cron.Name)
	}
}

func (e *cronExplanation) unattended() {
	cron := e.Cron
	slot := cmp.Or(e.Unreported.Last, e.LastSlot).In(e.Zone)
	text := "No controller has started the slot of " + cron.Name + " at " + display.Moment(slot, e.now)
	if instance, assigned := cron.Labels[workflow.LabelInstanceID]; assigned {
		e.say("%s. Its label %s leaves it to one whose instanceID is %q", text, workflow.LabelInstanceID, instance)
	} else {
		e.say("%s. Check that one is running, watches namespace %s and has no instanceID", text, cron.Namespace)
	}
}

func (e *cronExplanation) active() string {
	return list(e.Cron.Status.Active, func(entry corev1.ObjectReference) string { return entry.Name })
}

func (e *cronExplanation) trouble() {
	if e.SubmissionError != "" {
		e.say("It could start %s", e.SubmissionError)
	}
	if !e.Waiting.IsZero() {
		e.say("The slot at %s waits for %s to end, since concurrencyPolicy is Forbid. It may start up to %d seconds late",
			display.Moment(e.Waiting, e.now), e.active(), *e.Cron.Spec.StartingDeadlineSeconds)
	}
}

func (e *cronExplanation) lastRun() {
	if e.LastSlot.IsZero() {
		e.say("It has not run on its schedule yet")
		return
	}
	i := slices.IndexFunc(e.runs, func(run display.Run) bool { return run.Workflow.Name == e.LastWorkflow() })
	if i < 0 {
		if e.SubmissionError == "" {
			e.say("It last ran at %s, and that workflow has gone", display.Moment(e.LastSlot, e.now))
		}
		return
	}
	run := e.runs[i]
	verb := "is"
	if run.Workflow.Status.Phase.Finished() {
		verb = "ended as"
	}
	e.say("Its last run, %s at %s, %s %s%s",
		run.Workflow.Name, display.Moment(e.LastSlot, e.now), verb, display.State(run.Workflow), with(": ", run.Headline.Text))
}

func (e *cronExplanation) missed() {
	owed := e.OwedSince(time.Time{})
	switch {
	case owed.Count > 0:
		e.say("It has had no workflow for %s%s", display.Slots(owed), with(". The controller last reported that it ", e.LastMissed))
	case e.LastMissed != "":
		e.say("It once %s", e.LastMissed)
	}
}

// conditions names what may keep the next slot from running as usual.
func (e *cronExplanation) conditions() {
	spec := &e.Cron.Spec
	switch active := e.active(); {
	case active == "" || !e.Waiting.IsZero():
	case spec.ConcurrencyPolicy == workflow.ConcurrencyForbid:
		e.say("No slot starts before the end of %s, since concurrencyPolicy is Forbid", active)
	case spec.ConcurrencyPolicy == workflow.ConcurrencyReplace:
		e.say("The next slot terminates %s if need be, since concurrencyPolicy is Replace", active)
	}
	if spec.When != "" && len(e.Next) > 0 {
		switch allows, err := e.WhenAllows(e.Next[0]); {
		case err != nil:
			e.say("As things stand, its condition fails at the next slot: spec.when: %v", err)
		case allows:
			e.say("As things stand, its condition allows the next slot: %s", spec.When)
		default:
			e.say("As things stand, its condition declines the next slot: %s", spec.When)
		}
	}
	if stop := spec.StopStrategy; stop != nil {
		e.say("It stops for good once %s. So far %d succeeded and %d failed", stop.Expression, e.Cron.Status.Succeeded, e.Cron.Status.Failed)
	}
}
