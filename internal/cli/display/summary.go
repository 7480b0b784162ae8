package display

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxCellWidth keeps one long reason or message from stretching a whole table.
const maxCellWidth = 80

// A Table shows workflows or CronWorkflows, one to a row.
type Table struct {
	// Namespaces adds a first column with the namespace.
	Namespaces bool
	// Archived adds the UID, since several runs may have had one name, and leaves out the columns on suspension.
	Archived bool
	// Wide adds the duration and what each was made from, and cuts no text.
	Wide, NoHeaders bool
	Now             time.Time

	rows [][]string
	// widths are those of the columns that Flush has returned.
	widths []int
}

// A cell is a workflow's text in a column, which a table may not have.
type cell struct {
	heading, text string
	shown         bool
}

// Add appends a workflow's row.
func (t *Table) Add(wf *workflow.Workflow, line headline.Headline) {
	t.add(t.cells(wf, State(wf), line))
}

// AddDeleted appends the last row of a workflow that has gone.
func (t *Table) AddDeleted(wf *workflow.Workflow) { t.add(t.cells(wf, "Deleted", headline.Headline{})) }

// Key returns a text that changes with a workflow's row, but not with the time.
func (t *Table) Key(wf *workflow.Workflow, line headline.Headline) string {
	timeless := Table{Namespaces: t.Namespaces, Wide: t.Wide}
	_, row := timeless.texts(timeless.cells(wf, State(wf), line))
	return strings.Join(row, "\t")
}

func (t *Table) cells(wf *workflow.Workflow, state string, line headline.Headline) []cell {
	return []cell{
		{"NAMESPACE", wf.Namespace, t.Namespaces},
		{"NAME", wf.Name, true},
		{"STATUS", state, true},
		{"SUSPENDED", strconv.FormatBool(wf.IsSuspended()), !t.Archived},
		{"PROGRESS", wf.Status.Progress, true},
		{"AGE", age(wf.CreationTimestamp.Time, t.Now), true},
		{"DURATION", Elapsed(wf.Status.StartedAt, wf.Status.FinishedAt, t.Now), t.Wide},
		{"FROM", origin(wf), t.Wide},
		{"UID", string(wf.UID), t.Archived},
		{"REASON", wf.SuspendReason(), !t.Archived},
		{"MESSAGE", message(wf, line), true},
	}
}

// texts returns the headings and the texts of the cells that are shown.
func (t *Table) texts(cells []cell) (headings, row []string) {
	for i, c := range cells {
		text := strings.ReplaceAll(Clean(c.text), "\t", " ")
		if !t.Wide && i > 1 { // a name is never cut
			text = Clip(text, maxCellWidth)
		}
		if c.shown {
			headings, row = append(headings, c.heading), append(row, text)
		}
	}
	return headings, row
}

func (t *Table) add(cells []cell) {
	headings, row := t.texts(cells)
	if len(t.rows) == 0 && !t.NoHeaders {
		t.rows = append(t.rows, headings)
	}
	t.rows = append(t.rows, row)
}

// Lines returns the headings and the rows, or nothing if there is no row.
func (t *Table) Lines() []string {
	if len(t.rows) == 0 {
		return nil
	}
	return align(t.rows)
}

// Flush is Lines for a table that goes on. It returns each row once, and its columns never narrow.
func (t *Table) Flush() []string {
	if len(t.rows) == 0 {
		return nil
	}
	if t.widths == nil {
		t.widths = make([]int, len(t.rows[0]))
	}
	lines := alignTo(t.widths, t.rows)
	t.rows, t.NoHeaders = nil, true
	return lines
}

// message leaves out a suspension, which has columns of its own.
func message(wf *workflow.Workflow, line headline.Headline) string {
	if line.Kind == headline.Suspended {
		return wf.Status.Message
	}
	return line.Text
}

// origin names what a workflow was made from, as submit --from would.
func origin(wf *workflow.Workflow) string {
	for _, source := range [][2]string{
		{"cronwf/", workflow.LabelCron}, {"wftmpl/", workflow.LabelTemplate}, {"cwft/", workflow.LabelClusterTemplate},
	} {
		if name := wf.Labels[source[1]]; name != "" {
			return source[0] + name
		}
	}
	return ""
}

func align(rows [][]string) []string { return alignTo(make([]int, len(rows[0])), rows) }

// alignTo widens the columns that are too narrow.
func alignTo(widths []int, rows [][]string) []string {
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i, cell := range row {
			lines[n] += cell + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)+3)
		}
		lines[n] = strings.TrimRight(lines[n], " ")
	}
	return lines
}

// State is a workflow's phase, or Terminating once it is deleted.
func State(wf *workflow.Workflow) string {
	if wf.DeletionTimestamp != nil {
		return "Terminating"
	}
	return string(cmp.Or(wf.Status.Phase, workflow.Pending))
}

func age(created, now time.Time) string {
	return duration.HumanDuration(max(0, now.Sub(created)))
}

// Header returns a workflow's state, what it waits for and the remedies.
// The flags are added to each command that it suggests.
func Header(wf *workflow.Workflow, archived bool, now time.Time, flags string) []string {
	var rows [][]string
	add := func(label, value string) {
		if value != "" {
			rows = append(rows, []string{label, Clean(value)})
		}
	}
	add("NAME", wf.Name)
	add("NAMESPACE", wf.Namespace)
	add("STATUS", State(wf))
	if archived {
		add("ARCHIVED", string(wf.UID))
	}
	add("SUSPENDED", strconv.FormatBool(wf.IsSuspended()))
	add("REASON", wf.SuspendReason())
	add("PROGRESS", wf.Status.Progress)
	add("AGE", age(wf.CreationTimestamp.Time, now))
	add("DURATION", Elapsed(wf.Status.StartedAt, wf.Status.FinishedAt, now))
	add("FROM", origin(wf))
	for _, row := range people(wf) {
		add(row[0], row[1])
	}
	add("MESSAGE", message(wf, headline.Of(wf)))
	addAll := func(label string, parameters []workflow.Parameter) {
		for _, p := range parameters {
			if p.Value != nil {
				add(label, Clip(p.Name+"="+string(*p.Value), maxMessageWidth))
				label = ""
			}
		}
	}
	addAll("PARAMETERS", wf.EffectiveSpec().Arguments.Parameters)
	if wf.Status.Outputs != nil {
		addAll("OUTPUTS", wf.Status.Outputs.Parameters)
	}
	if wf.DeletionTimestamp != nil {
		add("FINALIZERS", strings.Join(wf.Finalizers, ", "))
	}
	lines := align(rows)
	if advice := slices.Concat(Blockers(wf), Remedies(wf, flags)); len(advice) > 0 {
		lines = slices.Concat(lines, []string{""}, advice)
	}
	return lines
}

// Blockers returns a line for each condition about a workflow's deadlock, shutdown or cleanup.
func Blockers(wf *workflow.Workflow) []string {
	var lines []string
	for _, kind := range []workflow.ConditionType{
		workflow.ConditionDeadlocked, workflow.ConditionAborting, workflow.ConditionTooLarge,
		workflow.ConditionDraining, workflow.ConditionDrainFailed,
		workflow.ConditionCleanupPending, workflow.ConditionCleanupFailed, workflow.ConditionCleanupAbandoned,
	} {
		if condition := wf.Status.FindCondition(kind); condition != nil {
			lines = append(lines, Clean(string(kind)+": "+condition.Message))
		}
	}
	return lines
}

// Remedies returns a line for each thing that a person can do to end a workflow's wait.
func Remedies(wf *workflow.Workflow, flags string) []string {
	var lines []string
	add := func(format string) { lines = append(lines, Clean(fmt.Sprintf(format, Program(), flags+" "+wf.Name))) }
	deleted := wf.DeletionTimestamp != nil
	if wf.IsSuspended() && !deleted && !wf.Status.Phase.Finished() {
		add("To resume: %s resume %s")
	}
	if workflow.IsForceDeleted(&wf.ObjectMeta) {
		return lines
	}
	shutdownFailed := wf.Status.FindCondition(workflow.ConditionDrainFailed) != nil
	if shutdownFailed {
		lines = append(lines, Clean("To go on without that step, delete its pod: kubectl delete pod "+flags+" POD"))
	}
	if shutdownFailed || wf.Status.FindCondition(workflow.ConditionDraining) != nil {
		add("To kill the steps and delete the workflow, with no cleanup: %s delete --force %s")
	} else if deleted && slices.Contains(wf.Finalizers, workflow.OnDeleteFinalizer) {
		add("To give up the cleanup, remove the annotation " + workflow.AnnotationOnDelete + ", or: %s delete --force %s")
	}
	return lines
}
