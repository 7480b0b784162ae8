package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/internal/cli/why"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

func newCronCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cron",
		Short: "Show, pause and backfill CronWorkflows",
		Long:  "Show, pause and backfill CronWorkflows. kubectl applies and deletes them, and lint checks them.",
		Example: `  tiphys cron list -A
  tiphys cron why backup`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	const apply = "kubectl apply -f FILE creates or updates a CronWorkflow, and lint FILE checks it first"
	cmd.AddCommand(
		newCronListCommand(), newCronGetCommand(), newCronWhyCommand(),
		forCrons(newSuspendCommand(), "Pause CronWorkflows, and say why", `  tiphys cron suspend backup -m "the disk is being replaced"`),
		forCrons(newResumeCommand(), "Let suspended CronWorkflows go on", `  tiphys cron resume backup`),
		newBackfillCommand(),
		redirect("create", apply), redirect("update", apply),
		redirect("delete", "kubectl delete cwf NAME deletes a CronWorkflow and its workflows; cron suspend NAME only pauses it"),
		redirect("lint", "lint FILE checks CronWorkflows too: leave out the word cron"),
	)
	return cmd
}

// forCrons makes a command that has the flag --cron take nothing else.
func forCrons(cmd *cobra.Command, short, example string) *cobra.Command {
	cmd.Use, cmd.Short, cmd.Long, cmd.Example = cmd.Name()+" NAME...|--all|-l SELECTOR", short, "", example
	_ = cmd.Flags().Set(cronFlag, "true")
	_ = cmd.Flags().MarkHidden(cronFlag)
	_ = cmd.Flags().MarkHidden(nodeSelectorFlag) // Only resume has it.
	describeCronSelection(cmd)
	return cmd
}

func describeCronSelection(cmd *cobra.Command) {
	cmd.Flag("selector").Usage = "take the CronWorkflows whose labels match, as in team=data"
	cmd.Flag("all").Usage = "take every CronWorkflow in the namespace"
}

// withCrons is with for a command whose names and selection are of CronWorkflows.
func (c *clusterFlags) withCrons(work func(b *batch, args []string)) func(*cobra.Command, []string) error {
	return c.with(func(b *batch, args []string) {
		b.kind = cronKind(b.workflows)
		work(b, args)
	})
}

func newCronListCommand() *cobra.Command {
	var opts clusterFlags
	var output format
	var table display.Table
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List CronWorkflows, with their next and last runs",
		Example: `  tiphys cron list -A
  tiphys cron list -l team=data -o wide`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("cron list takes no names; cron get shows a CronWorkflow")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: opts.withCrons(func(b *batch, _ []string) {
			if !output.isHumanReadable() {
				export(b, nil, output)
				return
			}
			table.Namespaces, table.Wide, table.Now = opts.allNamespaces, output == "wide", time.Now()
			listCrons(b, &table)
		}),
	}
	opts.addUnfilteredFlags(cmd)
	describeCronSelection(cmd)
	output.addFlag(cmd, "wide")
	cmd.Flags().BoolVar(&table.NoHeaders, "no-headers", false, "leave out the headings")
	return cmd
}

func listCrons(b *batch, table *display.Table) {
	var crons []schedule.Summary
	b.each(nil, func(stored *client.Stored) { crons = append(crons, schedule.Summarize(stored.JSON, table.Now)) })
	if len(crons) == 0 {
		return
	}
	phases := map[types.NamespacedName]string{}
	err := b.workflows.Metadata().Each(b.ctx, workflow.LabelCron, func(stored *client.Stored) {
		wf := stored.Summary
		phases[types.NamespacedName{Namespace: wf.Namespace, Name: wf.Name}] = cmp.Or(wf.Labels[workflow.LabelPhase], string(workflow.Pending))
	})
	for i := range crons {
		cron := &crons[i]
		table.AddCron(cron, phases[types.NamespacedName{Namespace: cron.Cron.Namespace, Name: cron.LastWorkflow()}])
	}
	b.print(table.Lines()...)
	b.check(err)
}

func newCronGetCommand() *cobra.Command {
	var opts clusterFlags
	var output format
	cmd := &cobra.Command{
		Use:     "get NAME...|--all|-l SELECTOR",
		Aliases: []string{"describe"},
		Short:   "Show CronWorkflows, their next slots, their runs and what they have missed",
		Example: `  tiphys cron get backup
  tiphys cron get backup -o yaml`,
		Args:              opts.checkCronSelection,
		ValidArgsFunction: completeCrons(&opts),
		RunE: opts.withCrons(func(b *batch, names []string) {
			if !output.isHumanReadable() {
				export(b, names, output)
				return
			}
			style := display.StyleFor(b.cmd.OutOrStdout())
			showCrons(b, names, func(cron *schedule.Summary, runs []display.Run, now time.Time) []string {
				return append(display.CronHeader(cron, now), paragraph(display.Runs(runs, cron.Zone, now, style))...)
			})
		}),
	}
	opts.addUnfilteredFlags(cmd)
	describeCronSelection(cmd)
	output.addFlag(cmd, "wide")
	return cmd
}

func newCronWhyCommand() *cobra.Command {
	var opts clusterFlags
	cmd := &cobra.Command{
		Use:   "why NAME...|--all|-l SELECTOR",
		Short: "Say when a CronWorkflow runs next, or why it does not",
		Long: `Say when a CronWorkflow runs next, or why it does not: a suspension, a fault in
its spec, its stopStrategy, concurrencyPolicy or condition, a workflow that could
not be created, or no controller. Also say how its last run went, and which
slots it has missed.`,
		Example:           `  tiphys cron why backup`,
		Args:              opts.checkCronSelection,
		ValidArgsFunction: completeCrons(&opts),
		RunE: opts.withCrons(func(b *batch, names []string) {
			showCrons(b, names, func(cron *schedule.Summary, runs []display.Run, now time.Time) (lines []string) {
				if len(names) != 1 {
					lines = append(lines, display.Clean(cron.Cron.Namespace+"/"+cron.Cron.Name))
				}
				for _, text := range why.ExplainCron(cron, runs, now) {
					lines = append(lines, display.Clean(text))
				}
				return lines
			})
		}),
	}
	opts.addUnfilteredFlags(cmd)
	describeCronSelection(cmd)
	return cmd
}

// showCrons prints what show says of each CronWorkflow, and then the commands that help.
func showCrons(b *batch, names []string, show func(*schedule.Summary, []display.Run, time.Time) []string) {
	var gap []string
	b.each(names, func(stored *client.Stored) {
		now := time.Now()
		cron := schedule.Summarize(stored.JSON, now)
		runs, err := runsOf(b, stored.Summary)
		b.print(slices.Concat(gap, show(&cron, runs, now), paragraph(cronAdvice(b, stored.Summary, &cron, runs)))...)
		b.checkFor(stored.Summary, err)
		gap = []string{""}
	})
}

// runsSelector matches the workflows of a CronWorkflow, and those of an earlier one of its name.
func runsSelector(cron string) string { return workflow.LabelCron + "=" + cron }

func runsOf(b *batch, cron *workflow.Workflow) (runs []display.Run, err error) {
	if len(cron.Name) > schedule.MaxName { // It has never run, and its name may be too long for a label.
		return nil, nil
	}
	err = b.workflows.In(cron.Namespace).Each(b.ctx, runsSelector(cron.Name), func(stored *client.Stored) {
		if metav1.IsControlledBy(stored.Summary, cron) {
			runs = append(runs, display.Run{Workflow: stored.Summary, Headline: headline.OfStored(stored)})
		}
	})
	if err != nil {
		return runs, fmt.Errorf("list its workflows: %w", err)
	}
	return runs, nil
}

func cronAdvice(b *batch, summary *workflow.Workflow, cron *schedule.Summary, runs []display.Run) (lines []string) {
	if cron.Cron.IsSuspended() {
		lines = append(lines, "To resume: "+b.hints.Command("cron resume", summary))
	}
	for _, run := range runs {
		if run.Workflow.Name == cron.LastWorkflow() && run.Headline.Kind != "" {
			lines = append(lines, "For more on the last run: "+b.hints.Command("why", run.Workflow))
		}
	}
	if owed := cron.OwedSince(time.Time{}); owed.Count > 0 && cron.State != schedule.Invalid {
		lines = append(lines, "To make up what it missed: "+backfillHint(b, summary, owed))
	}
	return lines
}

func backfillHint(b *batch, cron *workflow.Workflow, owed schedule.Missed) string {
	return b.hints.Command("cron backfill", cron, "--start", owed.First.Format(time.RFC3339), "--end", owed.Last.Format(time.RFC3339))
}
