package cli

import (
	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
)

type logsOptions struct {
	cluster                         clusterFlags
	container                       string
	follow, timestamps, prefix, raw bool
	tail                            int64
	since                           durationFlag
}

func newLogsCommand() *cobra.Command {
	var opts logsOptions
	cmd := &cobra.Command{
		Use:     "logs NAME [STEP...]",
		Aliases: []string{"log"},
		Short:   "Print the output of a workflow's steps",
		Long: `Print the output of a workflow's steps, in the order in which they started.
A STEP is a name as get shows it, such as test, build.test or "each(3)", or the
name of a pod or a template. It takes in all that is inside it.`,
		Example: `  tiphys logs @latest -f
  tiphys logs nightly build --tail 50
  tiphys logs nightly test -c database`,
		Args:              nameAndSteps,
		ValidArgsFunction: completeNameAndSteps(&opts.cluster, nil, steps.Names),
		RunE: opts.cluster.with(func(b *batch, args []string) {
			b.each(args[:1], func(stored *client.Stored) {
				r := &logReader{logsOptions: &opts, batch: b, steps: args[1:], seen: map[string]bool{}}
				b.checkFor(stored.Summary, r.run(stored.DecodeOrSummary()))
			})
		}),
	}
	opts.cluster.connection.addFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&opts.follow, "follow", "f", false, "go on, with the steps that start later too, until they have finished")
	flags.StringVarP(&opts.container, "container", "c", "", "only this container of each pod, such as main (default all)")
	flags.Int64Var(&opts.tail, "tail", -1, "only so many of the last lines of each container; -1 is all")
	flags.Var(&opts.since, "since", "only lines newer than this, as in 5m")
	flags.BoolVar(&opts.timestamps, "timestamps", false, "begin each line with its time")
	flags.BoolVar(&opts.prefix, "prefix", true, "put the step's name before each line, unless one pod is asked for")
	flags.BoolVar(&opts.raw, "raw", false, "keep colours and control characters as the steps wrote them")
	return cmd
}
