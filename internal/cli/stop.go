package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/steer"
	"github.com/tiphys-io/tiphys/workflow"
)

type shutdownOptions struct {
	clusterFlags
	strategy workflow.ShutdownStrategy
	outcome  string
	wait     bool
	// rejection is used with --node-field-selector, which makes stop reject suspend steps, as argo stop does.
	rejection decision
}

func newStopCommand() *cobra.Command {
	opts := shutdownOptions{strategy: workflow.ShutdownStop, outcome: "stopped", rejection: decision{phase: workflow.Failed}}
	cmd := opts.command(&cobra.Command{
		Use:        "stop NAME...|--all|-l SELECTOR",
		Short:      "End workflows, but run their exit handlers",
		SuggestFor: []string{"cancel", "abort"},
		Example: `  tiphys stop nightly
  tiphys stop -l team=data --wait`,
	})
	cmd.Flags().StringVar(&opts.rejection.nodeSelector, nodeSelectorFlag, "",
		"only reject the suspend steps that match, as in displayName=review")
	cmd.Flags().StringVarP(&opts.rejection.message, "message", "m", "", "a note to leave on the steps that are rejected")
	cmd.MarkFlagsMutuallyExclusive(nodeSelectorFlag, "wait")
	return cmd
}

func newTerminateCommand() *cobra.Command {
	opts := shutdownOptions{strategy: workflow.ShutdownTerminate, outcome: "terminated"}
	return opts.command(&cobra.Command{
		Use:        "terminate NAME...|--all|-l SELECTOR",
		Short:      "End workflows at once, with no exit handler",
		SuggestFor: []string{"kill"},
		Example: `  tiphys terminate nightly
  tiphys terminate --all`,
	})
}

func (o *shutdownOptions) command(cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, names []string) error {
		if o.rejection.message != "" && o.rejection.nodeSelector == "" {
			return errors.New("--message is for the steps that --" + nodeSelectorFlag + " chooses")
		}
		return o.checkSelection(cmd, names)
	}
	cmd.ValidArgsFunction = completeWorkflows(&o.clusterFlags, unfinished)
	cmd.RunE = o.with(o.run)
	o.addFlags(cmd)
	cmd.Flags().BoolVar(&o.wait, "wait", false, "return only when the workflows have ended")
	return cmd
}

func (o *shutdownOptions) run(b *batch, names []string) {
	var ending []*workflow.Workflow
	b.change(names, func(wf *workflow.Workflow) (string, error) {
		switch finished := wf.Status.Phase.Finished(); {
		case finished && len(names) > 0:
			return "", fmt.Errorf("the workflow has already finished (%s)", wf.Status.Phase)
		case finished:
			return "", nil
		case o.rejection.nodeSelector != "":
			return o.rejection.apply(b, wf)
		case wf.Spec.Shutdown == workflow.ShutdownTerminate: // A stop would make its exit handler run.
			ending = append(ending, wf)
			return "is already being terminated", nil
		}
		err := steer.Shutdown(b.ctx, b.objects(wf), wf, o.strategy)
		if err == nil {
			ending = append(ending, wf)
		}
		return o.outcome, err
	})
	for _, wf := range ending {
		if o.wait {
			_, err := followToEnd(b.ctx, b, wf, nil)
			b.checkFor(wf, err)
		}
	}
}
