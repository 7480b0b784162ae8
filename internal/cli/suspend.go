package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/steer"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

const cronFlag = "cron"

// addCronFlag lets a command take CronWorkflows in place of unfinished workflows.
func addCronFlag(cmd *cobra.Command, opts *clusterFlags, crons *bool) {
	cmd.Flags().BoolVar(crons, cronFlag, false, "take CronWorkflows in place of workflows")
	cmd.Args = func(cmd *cobra.Command, names []string) error {
		if *crons {
			return opts.checkCronSelection(cmd, names)
		}
		return opts.checkSelection(cmd, names)
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, given []string, typed string) ([]string, cobra.ShellCompDirective) {
		if *crons {
			return completeCrons(opts)(cmd, given, typed)
		}
		return completeWorkflows(opts, unfinished)(cmd, given, typed)
	}
}

// changeEither is change for workflows and CronWorkflows alike.
func changeEither(b *batch, names []string, crons bool, act func(*workflow.Workflow) (string, error)) {
	usual := workflowKind(b.workflows)
	if crons {
		usual = cronKind(b.workflows)
	}
	b.kind = usual
	if len(names) == 0 {
		b.change(nil, act)
	}
	for _, name := range names {
		b.kind = usual
		if prefix, _, ok := strings.Cut(name, "/"); ok && slices.Contains(cronNames, prefix) {
			b.kind = cronKind(b.workflows)
		}
		b.change([]string{name}, act)
	}
}

func newSuspendCommand() *cobra.Command {
	var opts clusterFlags
	var crons bool
	var message string
	cmd := &cobra.Command{
		Use:   "suspend [cron/]NAME...|--all|-l SELECTOR",
		Short: "Pause workflows or CronWorkflows, and say why",
		Long: `Set the annotation ` + workflow.AnnotationSuspended + `, and nothing else. Steps that are
running go on, and nothing new starts. A CronWorkflow skips its slots.`,
		Example: `  tiphys suspend nightly -m "waiting for the schema change"
  tiphys suspend -l team=data
  tiphys suspend cron/backup -m "the disk is being replaced"`,
		RunE: func(cmd *cobra.Command, names []string) error {
			value := cmp.Or(message, "true")
			if !steer.Suspends(value) {
				return fmt.Errorf(`--message %q would be read as "not suspended"; give another reason`, message)
			}
			b, err := opts.connect(cmd)
			if err != nil {
				return err
			}
			changeEither(b, names, crons, func(wf *workflow.Workflow) (string, error) {
				current, annotated := wf.Annotations[workflow.AnnotationSuspended]
				switch finished := wf.Status.Phase.Finished(); {
				case finished && len(names) > 0:
					return "", fmt.Errorf("cannot suspend a workflow that has finished (%s)", wf.Status.Phase)
				case finished:
					return "", nil
				case annotated && steer.Suspends(current) && !cmd.Flags().Changed("message"):
					return "is already suspended", nil
				}
				return "suspended", steer.Annotate(b.ctx, b.objects(wf), wf, workflow.AnnotationSuspended, value)
			})
			return b.result()
		},
	}
	opts.addUnfilteredFlags(cmd)
	addCronFlag(cmd, &opts, &crons)
	cmd.Flags().StringVarP(&message, "message", "m", "", "the reason (default the one already given, if any)")
	return cmd
}

func newResumeCommand() *cobra.Command {
	var opts clusterFlags
	var crons bool
	approval := decision{phase: workflow.Succeeded, all: true}
	cmd := &cobra.Command{
		Use:   "resume [cron/]NAME...|--all|-l SELECTOR",
		Short: "Let suspended workflows or CronWorkflows go on",
		Long: `Clear the annotation ` + workflow.AnnotationSuspended + ` and spec.suspend. If a workflow that is
named has neither, approve the suspend steps that it waits at, as argo resume does.`,
		Example: `  tiphys resume nightly
  tiphys resume -l team=data
  tiphys resume cron/backup`,
		RunE: opts.with(func(b *batch, names []string) {
			changeEither(b, names, crons, func(wf *workflow.Workflow) (string, error) {
				isWorkflow := b.kind.prefix == namePrefix
				switch {
				case approval.nodeSelector != "" && isWorkflow:
					return approval.apply(b, wf)
				case wf.IsSuspended():
					err := steer.Resume(b.ctx, b.objects(wf), wf)
					if err == nil && isWorkflow && len(names) > 0 {
						for _, line := range b.hints.Approvals(b.withNodes(wf)) {
							b.note(line)
						}
					}
					return "resumed", err
				case len(names) == 0:
					return "", nil
				case isWorkflow && len(clientedit.Waiting(b.withNodes(wf))) > 0:
					return approval.apply(b, wf)
				}
				return "is not suspended", nil
			})
		}),
	}
	opts.addUnfilteredFlags(cmd)
	addCronFlag(cmd, &opts, &crons)
	cmd.Flags().StringVar(&approval.nodeSelector, nodeSelectorFlag, "",
		"only approve the suspend steps that match, as in displayName=review")
	return cmd
}
