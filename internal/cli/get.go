package cli

import (
	"cmp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
)

func newGetCommand() *cobra.Command {
	var opts clusterFlags
	var output format
	var view display.View
	cmd := &cobra.Command{
		Use:     "get NAME...|--all|-l SELECTOR",
		Short:   "Show workflows, their steps and outputs, and what they wait for",
		Aliases: []string{"describe"},
		Example: `  tiphys get nightly
  tiphys get @latest -o wide
  tiphys get nightly -o yaml`,
		Args:              opts.checkSelection,
		ValidArgsFunction: completeWorkflows(&opts, nil),
		RunE: opts.with(func(b *batch, names []string) {
			view.Wide = output == "wide"
			if output.isHumanReadable() {
				describe(b, names, view)
			} else {
				export(b, names, output)
			}
		}),
	}
	opts.addFlags(cmd)
	opts.addArchiveFlags(cmd)
	output.addFlag(cmd, "wide")
	cmd.Flags().BoolVar(&view.Unfolded, "unfold", false, "show every item of a long loop, and the outputs of every step")
	return cmd
}

func describe(b *batch, names []string, view display.View) {
	style := display.StyleFor(b.cmd.OutOrStdout())
	var gap []string
	b.each(names, func(stored *client.Stored) {
		b.hintAt(stored, names)
		wf, err := stored.Decode(b.ctx)
		wf = cmp.Or(wf, stored.Summary)
		outputs, hasArtifacts := display.Outputs(wf, view)
		if hasArtifacts {
			outputs = append(outputs, "To download the artifacts: "+b.hints.Command("cp", wf))
		}
		lines := slices.Concat(gap, display.Header(wf, stored.Archived, time.Now(), b.hints.Flags(wf)),
			paragraph(display.Nodes(wf, time.Now(), style, view)), paragraph(outputs), paragraph(b.hints.Approvals(wf)))
		if wf.Status.Phase.Unsuccessful() || wf.Status.Phase == workflow.Pending {
			lines = append(lines, "", "To see why: "+b.hints.Command("why", wf))
		}
		b.print(lines...)
		b.check(err)
		gap = []string{""}
	})
}
