package display

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

// AddCron appends a CronWorkflow's row. The result is the phase of its last slot's workflow, or "" if that has gone.
func (t *Table) AddCron(s *schedule.Summary, result string) {
	var next, last string
	if len(s.Next) > 0 {
		next = Relative(s.Next[0], t.Now)
	}
	if !s.LastSlot.IsZero() {
		last = Relative(s.LastSlot, t.Now)
	}
	cron := s.Cron
	t.add([]cell{
		{"NAMESPACE", cron.Namespace, t.Namespaces},
		{"NAME", cron.Name, true},
		{"STATUS", string(s.State), true},
		{"SCHEDULES", strings.Join(s.Schedules, "; "), true},
		{"TIMEZONE", s.Zone.String(), true},
		{"NEXT RUN", next, true},
		{"LAST RUN", last, true},
		{"RESULT", result, true},
		{"ACTIVE", strconv.Itoa(len(cron.Status.Active)), true},
		{"SUCCEEDED", strconv.FormatInt(cron.Status.Succeeded, 10), t.Wide},
		{"FAILED", strconv.FormatInt(cron.Status.Failed, 10), t.Wide},
		{"POLICY", policy(cron), t.Wide},
		{"AGE", age(cron.CreationTimestamp.Time, t.Now), t.Wide},
		{"MESSAGE", CronMessage(s), true},
	})
}

func policy(cron *workflow.CronWorkflow) string {
	return string(cmp.Or(cron.Spec.ConcurrencyPolicy, workflow.ConcurrencyAllow))
}

// CronMessage says in one line, unescaped, why a CronWorkflow does not run or what it has missed. It may be empty.
func CronMessage(s *schedule.Summary) string {
	if s.State != schedule.Active {
		return s.Reason
	}
	if owed := s.OwedSince(s.LastSlot); owed.Count > 0 && cronTrouble(s) == "" {
		return "missed " + countSlots(owed) + " since the last run"
	}
	return cronTrouble(s)
}

func cronTrouble(s *schedule.Summary) string {
	switch {
	case s.Unattended:
		return "no controller has started a slot that is due"
	case s.SubmissionError != "":
		return s.SubmissionError
	case !s.Waiting.IsZero():
		return "a slot waits for the earlier workflow to end"
	}
	return ""
}

func countSlots(missed schedule.Missed) string {
	if missed.Capped() {
		return "at least " + Count(missed.Count, "slot")
	}
	return Count(missed.Count, "slot")
}

// Slots counts some slots, and gives the first and the last.
func Slots(missed schedule.Missed) string {
	if missed.Count == 1 {
		return "the slot at " + missed.First.Format(time.RFC3339)
	}
	return fmt.Sprintf("%s from %s to %s", countSlots(missed), missed.First.Format(time.RFC3339), missed.Last.Format(time.RFC3339))
}

// Relative returns text such as "in 5m" or "3h ago".
func Relative(at, now time.Time) string {
	if at.After(now) {
		return "in " + age(now, at)
	}
	return age(at, now) + " ago"
}

// Moment returns a time in the form that flags take, and how far off it is.
func Moment(at, now time.Time) string {
	return at.Format(time.RFC3339) + " (" + Relative(at, now) + ")"
}

// CronHeader returns a CronWorkflow's settings and state.
func CronHeader(s *schedule.Summary, now time.Time) []string {
	var rows [][]string
	add := func(label string, values ...string) {
		for _, value := range values {
			if value != "" {
				rows, label = append(rows, []string{label, value}), ""
			}
		}
	}
	cron, spec := s.Cron, &s.Cron.Spec
	add("NAME", cron.Name)
	add("NAMESPACE", cron.Namespace)
	add("STATUS", string(s.State))
	add("REASON", s.Reason)
	add("SCHEDULES", s.Schedules...)
	add("TIMEZONE", s.Zone.String())
	add("POLICY", policy(cron))
	if spec.StartingDeadlineSeconds != nil {
		add("DEADLINE", fmt.Sprintf("%ds", *spec.StartingDeadlineSeconds))
	}
	add("WHEN", spec.When)
	if spec.StopStrategy != nil {
		add("STOPS IF", spec.StopStrategy.Expression)
	}
	add("AGE", age(cron.CreationTimestamp.Time, now))
	var next []string
	for _, slot := range s.Next {
		next = append(next, Moment(slot, now))
	}
	add("NEXT RUNS", next...)
	if !s.LastSlot.IsZero() {
		add("LAST RUN", Moment(s.LastSlot, now))
	}
	add("RUNS", fmt.Sprintf("%d active, %d succeeded, %d failed", len(cron.Status.Active), cron.Status.Succeeded, cron.Status.Failed))
	if owed := s.OwedSince(time.Time{}); owed.Count > 0 {
		add("MISSED", Slots(owed))
	}
	add("MESSAGE", cronTrouble(s))
	add("WARNING", s.Warning)
	return alignClean(rows)
}

// A Run is a workflow of a CronWorkflow.
type Run struct {
	Workflow *workflow.Workflow
	Headline headline.Headline
}

// Slot returns the run's workflow.scheduledTime.
func (r Run) Slot() time.Time {
	if slot, err := time.Parse(time.RFC3339, r.Workflow.Annotations[workflow.AnnotationScheduledTime]); err == nil {
		return slot
	}
	return r.Workflow.CreationTimestamp.Time
}

// Runs returns a table of the runs for the latest slots.
func Runs(runs []Run, zone *time.Location, now time.Time, style Style) []string {
	const shown = 10
	if len(runs) == 0 {
		return nil
	}
	runs = slices.SortedStableFunc(slices.Values(runs), func(a, b Run) int { return b.Slot().Compare(a.Slot()) })
	hidden := max(0, len(runs)-shown)
	runs = runs[:len(runs)-hidden]
	rows := [][]string{{"WORKFLOW", "SLOT", "STATUS", "DURATION", "MESSAGE"}}
	for _, run := range runs {
		wf := run.Workflow
		rows = append(rows, []string{
			wf.Name, run.Slot().In(zone).Format(time.RFC3339), State(wf), Elapsed(wf.Status.StartedAt, wf.Status.FinishedAt, now),
			Clip(run.Headline.Text, maxCellWidth),
		})
	}
	lines := alignClean(rows)
	lines[0] = "  " + lines[0]
	for i, run := range runs {
		lines[i+1] = style.Mark(run.Workflow.Status.Phase) + " " + lines[i+1]
	}
	if hidden > 0 {
		lines = append(lines, style.Faint(fmt.Sprintf("  … %d more", hidden)))
	}
	return lines
}
