package cli

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/headline"
)

type listOptions struct {
	clusterFlags
	output                   format
	noHeaders, watch, events bool
}

func newListCommand() *cobra.Command {
	var opts listOptions
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List workflows, and say what each waits for or which step failed",
		Example: `  tiphys list -A
  tiphys list --status Failed,Error --since 1d
  tiphys list -l team=data -o name
  tiphys list --running --watch
  tiphys list --archived --prefix nightly --limit 20`,
		Args:              opts.checkArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              opts.run,
	}
	opts.addFlags(cmd)
	opts.addArchiveFlags(cmd)
	opts.addPagingFlags(cmd)
	opts.output.addFlag(cmd, "wide")
	flags := cmd.Flags()
	flags.BoolVar(&opts.noHeaders, "no-headers", false, "leave out the headings")
	flags.BoolVarP(&opts.watch, "watch", "w", false, "go on until Ctrl-C: a live table, or in a pipe a row for each change")
	flags.BoolVar(&opts.events, "output-watch-events", false,
		"with --watch and -o, wrap each workflow in an event, ADDED, MODIFIED or DELETED, as kubectl does")
	return cmd
}

func (o *listOptions) checkArgs(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) > 0:
		return errors.New("list takes no names; get shows a workflow, and --prefix narrows the list")
	case o.watch && o.only:
		return errors.New("the archive cannot be watched; give either --watch or --archived")
	case o.events && (!o.watch || o.output.isHumanReadable() || o.output == "name"):
		return errors.New("--output-watch-events needs --watch, and -o json, yaml or jsonpath")
	}
	return o.checkPaging(cmd)
}

func (o *listOptions) run(cmd *cobra.Command, _ []string) error {
	b, err := o.connect(cmd)
	if err != nil {
		return err
	}
	table := display.Table{Namespaces: o.allNamespaces, Archived: o.only, Wide: o.output == "wide", NoHeaders: o.noHeaders, Now: time.Now()}
	switch {
	case o.watch:
		watch := &listWatch{batch: b, output: o.output, events: o.events, table: table}
		return cmp.Or(watch.run(), b.result())
	case o.output.isHumanReadable():
		b.each(nil, func(stored *client.Stored) { table.Add(stored.Summary, headline.OfStored(stored)) })
		if lines := table.Lines(); len(lines) > 0 {
			b.print(lines...)
		}
	default:
		export(b, nil, o.output)
	}
	return b.result()
}
