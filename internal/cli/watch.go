package cli

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
	"github.com/tiphys-io/tiphys/workflow"
)

func newWatchCommand() *cobra.Command {
	var opts remote
	var logs bool
	cmd := &cobra.Command{
		Use:   "watch NAME",
		Short: "Follow a workflow until it finishes",
		Long: `Follow a workflow until it finishes, and exit 0 only if it succeeds. A terminal
shows the tree of steps as it changes, and a pipe gets a line for each change.
Ctrl-C ends only the watch.`,
		Example: `  tiphys watch nightly
  tiphys watch @latest --log`,
		Args:              cobra.MatchAll(nameAndSteps, arguments(1, 1)),
		ValidArgsFunction: opts.completeNameAndSteps(unfinished, nil),
		RunE: opts.with(func(b *batch, names []string) {
			b.each(names, func(stored *client.Stored) { b.watch(stored, b.cmd.OutOrStdout(), logs) })
		}),
	}
	opts.addConnectionFlags(cmd)
	cmd.Flags().BoolVar(&logs, "log", false, "show the steps' output as well")
	return cmd
}

// watch shows a workflow until it ends, and fails unless it succeeds. It returns the last state.
func (b *batch) watch(stored *client.Stored, out io.Writer, logs bool) *client.Stored {
	ctx, cancel := context.WithCancelCause(b.cmd.Context())
	defer cancel(nil)
	console := display.NewConsole(out, cancel)
	defer console.Close()
	wf := stored.DecodeOrSummary()
	if !wf.Status.Phase.Finished() {
		show, stop := b.newView(ctx, wf, console, logs)
		show(wf)
		_, err := b.followToEnd(ctx, wf, func(next *client.Stored) {
			stored, wf = next, next.DecodeOrSummary()
			show(wf)
		})
		if stop(); !b.checkOn(wf, err) {
			return stored
		}
		if logs || !console.Live {
			console.Print("")
		}
	}
	console.Print(display.Tree(wf, time.Now(), console.Style)...)
	if wf.Status.Phase != workflow.Succeeded {
		b.failed = true
		console.Print(paragraph(b.explain(wf, console.Style))...)
	}
	b.check(context.Cause(ctx))
	return stored
}

// newView returns what shows each state of a workflow, and what takes the live part off the console.
func (b *batch) newView(ctx context.Context, wf *workflow.Workflow, console *display.Console, logs bool) (show func(*workflow.Workflow), stop func()) {
	if console.Live && !logs {
		p := &picture{console: console, where: b.remote}
		stopClock := everySecond(p.draw)
		return p.update, func() {
			stopClock()
			console.SetStatus("")
		}
	}
	progress := newProgress(console, b.remote, func(string) {})
	progress.folded = !logs
	stopClock := progress.startClock()
	if !logs {
		return progress.update, stopClock
	}
	ctx, cancel := context.WithCancel(ctx)
	output := newOutput(b.core.Pods(wf.Namespace), wf)
	output.printAmongProgress(wf, console)
	progress.catchUp = func(pod string) { output.catchUp(ctx, pod) }
	go output.run(ctx)
	return progress.update, func() {
		defer cancel()
		stopClock()
		if ctx.Err() == nil {
			b.check(output.finish(ctx))
		}
	}
}
