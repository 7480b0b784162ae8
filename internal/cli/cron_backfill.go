package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

type backfillOptions struct {
	// submit checks the workflows as that command does.
	submit                   submitOptions
	start, end               timeFlag
	parallelism              int
	dryRun, keepGoing, rerun bool
}

func newBackfillCommand() *cobra.Command {
	opts := backfillOptions{submit: submitOptions{validate: true}}
	cmd := &cobra.Command{
		Use:   "backfill NAME --start TIME [--end TIME]",
		Short: "Run the past slots of a CronWorkflow that have had no workflow",
		Long: fmt.Sprintf(`Run the past slots of a CronWorkflow that have had no workflow, oldest first, and
wait for them. Each gets its slot as workflow.scheduledTime. A time with no zone
is in the CronWorkflow's, and both ends count. The limit is %d slots.

No slot runs twice, so after an interruption or a failure the same command goes on.`, schedule.MaxBackfill),
		Example: `  tiphys cron backfill backup --start 2025-01-01 --end 2025-01-31 --dry-run
  tiphys cron backfill backup --start 2025-03-01T04:30 --end 2025-03-07 --parallelism 4`,
		Args:              cobra.MatchAll(argumentCount(1, 1), opts.checkFlags),
		ValidArgsFunction: completeCrons(&opts.submit.cluster),
		RunE:              opts.run,
	}
	opts.submit.cluster.connection.addFlags(cmd)
	opts.submit.launch.parameterFlags.addFlags(cmd)
	opts.submit.config.addFlags(cmd)
	flags := cmd.Flags()
	flags.Var(&opts.start, "start", "the first day or time, as in 2030-01-31, 2030-01-31T04:30 or 2030-01-31T04:30:00Z")
	flags.Var(&opts.end, "end", "the last day or time (default now)")
	flags.IntVar(&opts.parallelism, "parallelism", 1, "how many slots may run at once")
	flags.BoolVar(&opts.dryRun, "dry-run", false, "only say what would be done with each slot")
	flags.BoolVar(&opts.keepGoing, "keep-going", false, "start the later slots even if one fails")
	flags.BoolVar(&opts.rerun, "rerun", false, "also run the slots that have run before, if their workflows have gone")
	return cmd
}

func (o *backfillOptions) checkFlags(*cobra.Command, []string) error {
	switch {
	case !o.start.isSet():
		return errors.New("give --start, the first day or time to make up; cron get shows which slots were missed")
	case o.parallelism < 1 || o.parallelism > maxWatches:
		return fmt.Errorf("--parallelism %d: want a number from 1 to %d", o.parallelism, maxWatches)
	}
	return o.submit.launch.parse()
}

func (o *backfillOptions) run(cmd *cobra.Command, names []string) error {
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	cmd.SetContext(ctx)
	b, err := o.submit.cluster.connect(cmd)
	if err != nil {
		return err
	}
	fill := &backfill{batch: b, options: o, began: time.Now()}
	if err = fill.plan(names[0]); err == nil && o.dryRun {
		fill.describe()
	} else if err == nil {
		err = fill.run()
	}
	if err = causeOr(ctx, err); err != nil {
		return err
	}
	return b.result()
}

// A backfill is one run of the command. It keeps no state of its own in the cluster: a slot's workflow has the name that
// the controller would give it, and the controller records the slot before anything deletes that workflow.
type backfill struct {
	*batch
	options *backfillOptions
	began   time.Time

	// The plan. The summary is cron's too, in the form that hints take.
	cron    schedule.Summary
	summary *workflow.Workflow
	slots   []schedule.Slot
	// existing has the CronWorkflow's workflows by name.
	existing map[string]*workflow.Workflow
	// archivedFailures are the slots' workflows that have failed and gone since.
	archivedFailures []*workflow.Workflow
	// checked is the workflow of the first slot, from which the others differ in their metadata.
	checked *client.Stored
	// exclusion names the setting by which no run may overlap another, or is "".
	exclusion string

	// The outcome, which batch.mu guards.
	succeeded, unsuccessful int
}

func (f *backfill) plan(name string) error {
	crons := *f.finder
	crons.kind = cronKind(f.workflows)
	stored, err := crons.find(name)
	if err != nil {
		return err
	}
	f.cron, f.summary = schedule.Summarize(stored.JSON, f.began), stored.Summary
	if err := f.chooseSlots(); err != nil {
		return fmt.Errorf("%s: %w", f.summary.Name, err)
	}
	document, err := documentOfCron(stored, f.cron.Backfill(f.slots[0].Time))
	if err != nil {
		return err
	}
	prepared, err := f.options.submit.prepare(f.batch, []manifestfile.Document{document})
	if err != nil {
		return err
	}
	f.checked, f.existing = prepared[0], map[string]*workflow.Workflow{}
	f.exclusion = cmp.Or(exclusion(f.cron.Cron), f.exclusionByGroup(&document))
	if f.exclusion != "" && f.options.parallelism > 1 {
		return fmt.Errorf("%s: its %s, so its slots run one at a time: leave out --parallelism", f.summary.Name, f.exclusion)
	}
	err = f.workflows.Each(f.ctx, runsSelector(f.summary.Name), func(stored *client.Stored) {
		f.existing[stored.Summary.Name] = stored.Summary
	})
	if err == nil {
		f.findArchivedFailures()
	}
	return err
}

// findArchivedFailures looks for the outcomes of the slots that have run. A history limit keeps few workflows that failed.
func (f *backfill) findArchivedFailures() {
	gone := sets.New[string]()
	for _, slot := range slices.Concat(f.slotsFor(actionDone), f.slotsFor(actionUnsure)) {
		gone.Insert(slot.Workflow)
	}
	query := storeapi.WorkflowQuery{
		LabelSelector: runsSelector(f.summary.Name), CreatedAfter: f.slots[0].Time.Add(-time.Second), Limit: storeapi.MaxPageSize,
	}
	for more := len(gone) > 0; more; {
		page, next, err := f.workflows.ListArchived(f.ctx, query)
		if client.NoHistory(err) {
			f.note("note: with no archive, it is not known whether the slots that have run succeeded")
		} else if err != nil {
			f.note("note: it is not known whether the slots that have run succeeded: " + err.Error())
		}
		for _, record := range page { // The last run of a name comes first.
			if wf := record.Summary; gone.Has(wf.Name) && wf.Status.Phase.Unsuccessful() {
				f.archivedFailures = append(f.archivedFailures, wf)
			}
			gone.Delete(record.Summary.Name)
		}
		query.Continue, more = next, next != "" && len(gone) > 0
	}
}

func (f *backfill) chooseSlots() (err error) {
	o, zone := f.options, f.cron.Zone
	start, end := o.start.in(zone), f.began.In(zone)
	if o.end.isSet() {
		end = o.end.endIn(zone)
	}
	period := fmt.Sprintf("from %s to %s", start.Format(time.RFC3339), end.Format(time.RFC3339))
	switch {
	case f.cron.State == schedule.Invalid:
		return errors.New(f.cron.Reason)
	case end.Before(start):
		return fmt.Errorf("the period %s ends before it starts", period)
	}
	if f.slots, err = f.cron.Slots(start, end); err != nil {
		return fmt.Errorf("%s: %w", period, err)
	}
	if len(f.slots) == 0 {
		return fmt.Errorf("its schedules have had no slot %s", period)
	}
	return nil
}

// exclusion names the concurrencyPolicy if by that one workflow of a CronWorkflow would end or shut out another, or is "".
func exclusion(cron *workflow.CronWorkflow) string {
	if policy := cron.Spec.ConcurrencyPolicy; policy == workflow.ConcurrencyForbid || policy == workflow.ConcurrencyReplace {
		return "concurrencyPolicy is " + string(policy)
	}
	return ""
}

// exclusionByGroup is exclusion for a concurrency group, wherever the checked workflow gets its policy from.
func (f *backfill) exclusionByGroup(document *manifestfile.Document) string {
	sources := []*workflow.Workflow{f.checked.Summary}
	if defaults, _ := f.options.submit.defaults.of(document, f.namespace); defaults != nil { // The check has shown any problem.
		sources = append(sources, defaults)
	}
	if ref := f.checked.Summary.Spec.WorkflowTemplateRef; ref != nil {
		if template, _ := templateResources(f.finder, f.namespace)(*ref); template != nil {
			sources = append(sources, &workflow.Workflow{Spec: template.Spec})
		}
	}
	var policies []string
	for _, source := range sources {
		policies = append(policies, source.Annotations[workflow.AnnotationConcurrencyPolicy])
		if meta := source.Spec.WorkflowMetadata; meta != nil {
			policies = append(policies, meta.Annotations[workflow.AnnotationConcurrencyPolicy])
		}
	}
	for _, policy := range policies {
		if policy != "" && policy != string(workflow.GroupQueue) {
			return workflow.AnnotationConcurrencyPolicy + " is " + policy
		}
	}
	return ""
}

// An action is what a backfill does with a slot, in words that follow its time or a count.
type action string

const (
	actionRun      action = "to run"
	actionAwait    action = "already running"
	actionExists   action = "skipped: its workflow is still there"
	actionDone     action = "skipped: has run"
	actionUnsure   action = "skipped: may have run"
	actionDue      action = "skipped: the controller is starting it"
	actionDeclined action = "skipped: spec.when is false"
)

func (f *backfill) actionFor(slot schedule.Slot) action {
	switch wf := f.existing[slot.Workflow]; {
	case wf != nil && wf.Status.Phase.Finished():
		return actionExists
	case wf != nil:
		return actionAwait
	case slot.Declined:
		return actionDeclined
	case slot.Fate == schedule.Due:
		return actionDue
	case slot.Fate == schedule.Owed || f.options.rerun:
		return actionRun
	case slot.Fate == schedule.Unsure:
		return actionUnsure
	}
	return actionDone
}

// describe is the dry run.
func (f *backfill) describe() {
	for _, slot := range f.slots {
		line := fmt.Sprintf("%s  %s  %s", slot.Time.Format(time.RFC3339), slot.Workflow, f.actionFor(slot))
		if wf := f.existing[slot.Workflow]; wf != nil {
			line += " (" + display.State(wf) + ")"
		}
		f.print(display.Clean(line))
	}
	f.announce()
}

// announce counts the slots by what is done with them, and says how that bears on the live ones. It returns how many are to run.
func (f *backfill) announce() int {
	counts := map[action]int{}
	for _, slot := range f.slots {
		counts[f.actionFor(slot)]++
	}
	first, last := f.slots[0].Time, f.slots[len(f.slots)-1].Time
	f.note(f.summary.Name + " has " + display.Slots(schedule.Missed{First: first, Last: last, Count: len(f.slots)}) + ":")
	for _, a := range []action{actionRun, actionAwait, actionExists, actionDone, actionUnsure, actionDue, actionDeclined} {
		if counts[a] > 0 {
			f.note(fmt.Sprintf("%6d %s", counts[a], a))
		}
	}
	if counts[actionDone]+counts[actionUnsure] > 0 {
		f.note("To run those again whose workflows have gone, add --rerun.")
	}
	for _, wf := range f.failedEarlier() {
		f.note("To run again what failed earlier: " + f.hints.Command("retry", wf))
	}
	if counts[actionRun] > 0 {
		f.noteEffects()
	}
	return counts[actionRun]
}

func (f *backfill) failedEarlier() (failed []*workflow.Workflow) {
	for _, slot := range f.slots {
		if wf := f.existing[slot.Workflow]; wf != nil && wf.Status.Phase.Unsuccessful() {
			failed = append(failed, wf)
		}
	}
	return append(failed, f.archivedFailures...)
}

func (f *backfill) noteEffects() {
	spec := &f.cron.Cron.Spec
	clash := "is skipped, or ends that run"
	switch spec.ConcurrencyPolicy {
	case workflow.ConcurrencyForbid:
		clash = "is skipped"
	case workflow.ConcurrencyReplace:
		clash = "terminates that run"
	}
	if f.cron.State != schedule.Active {
		f.note(fmt.Sprintf("note: the CronWorkflow is %s, which does not hold a backfill back", strings.ToLower(string(f.cron.State))))
	} else if f.exclusion != "" {
		f.note(fmt.Sprintf("note: %s, so each run waits for the live one, and a live slot that comes during a run %s", f.exclusion, clash))
	}
	if spec.StopStrategy != nil && f.cron.State != schedule.Stopped {
		f.note("note: these runs count towards the stopStrategy, " + spec.StopStrategy.Expression)
	}
}
