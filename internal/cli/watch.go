package cli

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/progress"
	"github.com/tiphys-io/tiphys/workflow"
)

func newWatchCommand() *cobra.Command {
	var opts clusterFlags
	var logs bool
	cmd := &cobra.Command{
		Use:   "watch NAME",
		Short: "Follow a workflow until it finishes",
		Long: `Follow a workflow until it finishes, and exit 0 only if it succeeds. A terminal
shows the tree of steps as it changes, and a pipe gets a line for each change.
Ctrl-C ends only the watch.`,
		Example: `  tiphys watch nightly
  tiphys watch @latest --log`,
		Args:              cobra.MatchAll(nameAndSteps, argumentCount(1, 1)),
		ValidArgsFunction: completeNameAndSteps(&opts, unfinished, nil),
		RunE: opts.with(func(b *batch, names []string) {
			b.each(names, func(stored *client.Stored) { watch(b, stored, b.cmd.OutOrStdout(), logs) })
		}),
	}
	opts.connection.addFlags(cmd)
	cmd.Flags().BoolVar(&logs, "log", false, "show the steps' output as well")
	return cmd
}

// watch shows a workflow until it ends, and fails unless it succeeds. It returns the last state.
func watch(b *batch, stored *client.Stored, out io.Writer, logs bool) *client.Stored {
	ctx, cancel := context.WithCancelCause(b.ctx)
	defer cancel(nil)
	console := display.NewConsole(out, cancel)
	defer console.Close()
	wf := b.decode(stored)
	if !wf.Status.Phase.Finished() {
		show, stop := startView(ctx, b, wf, console, logs)
		show(wf)
		_, err := followToEnd(ctx, b, wf, func(next *client.Stored) {
			stored = next
			wf = next.DecodeOrSummary(ctx)
			show(wf)
		})
		stop()
		if !b.checkFor(wf, err) {
			return stored
		}
		if logs || !console.Live {
			console.Print("")
		}
	}
	console.Print(display.Tree(wf, time.Now(), console.Style)...)
	if wf.Status.Phase != workflow.Succeeded {
		b.failed = true
		console.Print(paragraph(explain(b, wf, console.Style))...)
	}
	b.check(context.Cause(ctx))
	return stored
}

// startView returns a function that shows each state of a workflow, and one that removes the status lines.
func startView(ctx context.Context, b *batch, wf *workflow.Workflow, console *display.Console, logs bool,
) (show func(*workflow.Workflow), stop func()) {
	if console.Live && !logs {
		tree := &progress.Tree{Console: console, Hints: b.hints}
		return tree.Update, tree.Start()
	}
	lines := &progress.Lines{Console: console, Hints: b.hints, Folded: !logs}
	stopClock := lines.Start()
	if !logs {
		return lines.Update, stopClock
	}
	ctx, cancel := context.WithCancel(ctx)
	output := progress.FollowOutput(b.core.Pods(wf.Namespace), wf, console)
	lines.CatchUp = func(pod string) { output.CatchUp(ctx, pod) }
	go output.Run(ctx)
	return lines.Update, func() {
		defer cancel()
		stopClock()
		if ctx.Err() == nil {
			b.check(output.Finish(ctx))
		}
	}
}
