package cli

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
	"github.com/tiphys-io/tiphys/workflow"
)

func newGetCommand() *cobra.Command {
	var opts remote
	var output format
	var view display.View
	cmd := &cobra.Command{
		Use:     "get NAME...|--all|-l SELECTOR",
		Short:   "Show workflows, their steps and what they wait for",
		Aliases: []string{"describe"},
		Example: `  tiphys get nightly
  tiphys get @latest -o wide
  tiphys get nightly -o yaml`,
		Args:              opts.checkSelection,
		ValidArgsFunction: opts.completeWorkflows(nil),
		RunE: opts.with(func(b *batch, names []string) {
			if view.Wide = output == "wide"; output.forPeople() {
				b.describe(names, view)
			} else {
				b.export(names, output)
			}
		}),
	}
	opts.addFlags(cmd)
	opts.filter.addFlags(cmd)
	output.addWideFlag(cmd)
	cmd.Flags().BoolVar(&view.Unfolded, "unfold", false, "show every item of a long loop")
	return cmd
}

func (b *batch) describe(names []string, view display.View) {
	style := display.StyleFor(b.cmd.OutOrStdout())
	var gap []string
	b.each(names, func(stored *client.Stored) {
		wf, err := stored.Decode()
		if err != nil {
			wf = stored.Summary
		}
		lines := slices.Concat(gap, display.Header(wf, time.Now(), b.flags(wf)),
			paragraph(display.Nodes(wf, time.Now(), style, view)), paragraph(b.approvals(wf)))
		if wf.Status.Phase.Unsuccessful() || wf.Status.Phase == workflow.Pending {
			lines = append(lines, "", "To see why: "+b.suggest("why", wf))
		}
		b.print(lines...)
		b.check(err)
		gap = []string{""}
	})
}

// paragraph puts an empty line before lines, if there are any.
func paragraph(lines []string) []string {
	if len(lines) == 0 {
		return nil
	}
	return append([]string{""}, lines...)
}
