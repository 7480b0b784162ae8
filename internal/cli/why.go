package cli

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/internal/cli/why"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

func newWhyCommand() *cobra.Command {
	var opts clusterFlags
	cmd := &cobra.Command{
		Use:   "why NAME...|--all|-l SELECTOR",
		Short: "Say what a workflow is waiting for, or why it failed",
		Long: `Say what a workflow is waiting for, or why it failed, and what to do about it:
a lock and its holder, a pod that cannot start, a suspension, an approval,
a finalizer, or the step that failed and the end of its output.`,
		Example: `  tiphys why nightly
  tiphys why @latest
  tiphys why --status Failed --since 1d`,
		Args:              opts.checkSelection,
		ValidArgsFunction: completeWorkflows(&opts, nil),
		RunE: opts.with(func(b *batch, names []string) {
			style := display.StyleFor(b.cmd.OutOrStdout())
			var gap []string
			b.each(names, func(stored *client.Stored) {
				b.hintAt(stored, names)
				wf := b.decode(stored)
				if len(names) != 1 {
					gap = append(gap, style.Mark(wf.Status.Phase)+" "+display.Clean(wf.Namespace+"/"+wf.Name))
				}
				b.print(append(gap, explain(b, wf, style)...)...)
				gap = []string{""}
			})
		}),
	}
	opts.addFlags(cmd)
	opts.addArchiveFlags(cmd)
	return cmd
}

// explain returns the reasons for a workflow's state, and then the commands that change it.
func explain(b *batch, wf *workflow.Workflow, style display.Style) (lines []string) {
	var advice []string
	cluster := why.Cluster{Workflows: b.workflows, Core: b.core, Saved: b.downloads()}
	for _, found := range why.Explain(b.ctx, cluster, wf, time.Now()) {
		lines = append(lines, display.Clean(found.Text))
		for _, line := range found.Log {
			lines = append(lines, style.Faint("  | ")+display.Excerpt(line))
		}
		if len(found.Log) > 0 && advice == nil {
			advice = append(advice, "To read it all: "+b.hints.Command("logs", wf, steps.ShortName(wf, found.Node)))
		}
	}
	tooLarge := reason.TooLarge.Is(wf.Status.Message) // a retry would end the same way
	if wf.Status.Phase.Unsuccessful() && wf.DeletionTimestamp == nil && !tooLarge {
		advice = append(advice, "To run again what failed: "+b.hints.Command("retry", wf))
		newSpec := "--file FILE once its file is mended."
		if wf.Status.StoredSpec != nil || len(wf.Status.StoredTemplates) > 0 {
			newSpec = "--refresh once a template is mended."
		}
		advice = append(advice, style.Faint("  Add -p NAME=VALUE to change a parameter, or "+newSpec))
	}
	return append(lines, paragraph(slices.Concat(advice, b.hints.Remedies(wf), b.hints.Approvals(wf)))...)
}
