package cli

import (
	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

type resubmitOptions struct {
	cluster  clusterFlags
	launch   launch
	memoized bool
}

func newResubmitCommand() *cobra.Command {
	var opts resubmitOptions
	cmd := &cobra.Command{
		Use:   "resubmit NAME...|--all|-l SELECTOR",
		Short: "Start copies of workflows",
		Long:  `Start a copy of a workflow under another name. The workflow itself stays as it is.`,
		Example: `  tiphys resubmit nightly --watch
  tiphys resubmit @latest -p region=eu
  tiphys resubmit nightly --memoized`,
		Args:              opts.cluster.checkSelection,
		PreRunE:           func(*cobra.Command, []string) error { return opts.launch.parse() },
		ValidArgsFunction: completeWorkflows(&opts.cluster, nil),
		RunE: opts.cluster.with(func(b *batch, names []string) {
			for _, wf := range b.summaries(names) {
				if opts.memoized && len(names) == 0 && !wf.Status.Phase.Unsuccessful() {
					continue
				}
				if stored, err := opts.resubmit(b, wf); b.checkFor(wf, err) {
					opts.launch.add(b, stored, "created from "+wf.Name)
				}
			}
			opts.launch.finish(b, len(names) != 1)
		}),
	}
	opts.cluster.addFlags(cmd)
	opts.cluster.addArchiveFlags(cmd)
	opts.launch.addFlags(cmd)
	cmd.Flags().BoolVar(&opts.memoized, "memoized", false, "reuse the results of the steps that succeeded")
	return cmd
}

func (o *resubmitOptions) resubmit(b *batch, summary *workflow.Workflow) (*client.Stored, error) {
	stored, wf, err := b.steering().Read(b.ctx, summary)
	if err != nil {
		return nil, err
	}
	o.launch.noteMisspelled(b.printer, wf.EffectiveSpec().Arguments.Parameters)
	options := clientedit.ResubmitOptions{Memoized: o.memoized, Parameters: byName(o.launch.parameters), Creator: b.user()}
	return b.steering().Resubmit(b.ctx, stored, wf, options)
}
