package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/headline"
)

func newListCommand() *cobra.Command {
	var opts clusterFlags
	var output format
	var table display.Table
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List workflows",
		Example: `  tiphys list -A
  tiphys list --status Failed,Error --since 1d
  tiphys list -l team=data -o name
  tiphys list --archived --prefix nightly --limit 20`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("list takes no names; get shows a workflow, and --prefix narrows the list")
			}
			return opts.checkPaging(cmd)
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: opts.with(func(b *batch, _ []string) {
			if !output.isHumanReadable() {
				export(b, nil, output)
				return
			}
			table.Namespaces = opts.allNamespaces
			table.Archived = opts.only
			table.Wide = output == "wide"
			table.Now = time.Now()
			b.each(nil, func(stored *client.Stored) { table.Add(stored.Summary, headline.OfStored(stored)) })
			if lines := table.Lines(); len(lines) > 0 {
				b.print(lines...)
			}
		}),
	}
	opts.addFlags(cmd)
	opts.addArchiveFlags(cmd)
	opts.addPagingFlags(cmd)
	output.addFlag(cmd, "wide")
	cmd.Flags().BoolVar(&table.NoHeaders, "no-headers", false, "leave out the headings")
	return cmd
}
