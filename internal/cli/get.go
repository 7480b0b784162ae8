package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
)

func newGetCommand() *cobra.Command {
	var opts remote
	var output format
	cmd := &cobra.Command{
		Use:   "get NAME...|--all|-l SELECTOR",
		Short: "Show workflows, their steps and what they wait for",
		Example: `  tiphys get nightly
  tiphys get nightly -o yaml`,
		Args: opts.checkSelection,
		RunE: func(cmd *cobra.Command, names []string) error {
			b, err := opts.connect(cmd)
			if err != nil {
				return err
			}
			if output != "" {
				b.export(names, output)
			} else {
				b.describe(names)
			}
			return b.result()
		},
	}
	opts.addFlags(cmd)
	output.addFlag(cmd)
	return cmd
}

func (b *batch) describe(names []string) {
	style := display.StyleFor(b.cmd.OutOrStdout())
	var gap []string
	b.each(names, func(stored *client.Stored) {
		b.print(append(gap, display.Header(stored.Summary, time.Now(), b.flags())...)...)
		gap = []string{""}
		if wf, err := stored.Decode(); b.check(err) && len(wf.Status.Nodes) > 0 {
			b.print(append([]string{""}, display.Nodes(wf, time.Now(), style)...)...)
		}
	})
}

func newListCommand() *cobra.Command {
	var opts remote
	var output format
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List workflows",
		Example: `  tiphys list -A
  tiphys list -l team=data -o name`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			b, err := opts.connect(cmd)
			if err != nil {
				return err
			}
			if output != "" {
				b.export(nil, output)
				return b.result()
			}
			table := display.Table{Namespaces: opts.allNamespaces, Now: time.Now()}
			b.each(nil, func(stored *client.Stored) { table.Add(stored.Summary) })
			if lines := table.Lines(); len(lines) > 0 {
				b.print(lines...)
			}
			return b.result()
		},
	}
	opts.addFlags(cmd)
	output.addFlag(cmd)
	cmd.Flags().BoolVarP(&opts.allNamespaces, "all-namespaces", "A", false, "list the workflows of every namespace")
	return cmd
}
