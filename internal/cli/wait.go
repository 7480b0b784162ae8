package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/util/workqueue"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
)

var errDeleted = errors.New("the workflow was deleted before it finished")

func newWaitCommand() *cobra.Command {
	var opts clusterFlags
	var timeout durationFlag
	cmd := &cobra.Command{
		Use:   "wait NAME...|--all|-l SELECTOR",
		Short: "Wait for workflows to finish",
		Long:  `Wait for workflows to finish, and exit 0 only if they all succeed.`,
		Example: `  tiphys wait nightly
  tiphys wait -l team=data --timeout 30m`,
		Args:              opts.checkSelection,
		ValidArgsFunction: completeWorkflows(&opts, unfinished),
		RunE: opts.with(func(b *batch, names []string) {
			ctx := b.ctx
			if timeout > 0 {
				var cancel context.CancelFunc
				cause := fmt.Errorf("it has not finished within %s", &timeout)
				ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(timeout), cause)
				defer cancel()
			}
			awaitEnds(ctx, b, b.summaries(names), b.cmd.OutOrStdout())
		}),
	}
	opts.addFlags(cmd)
	cmd.Flags().Var(&timeout, "timeout", "give up after this long, as in 30m (default never)")
	cmd.Flags().BoolVar(&opts.ignoreNotFound, "ignore-not-found", false, "do not fail for a workflow that does not exist")
	return cmd
}

// followToEnd calls visit, which may be nil, with each state of a workflow after from, until it finishes.
// It returns the last, which is nil if none came.
func followToEnd(ctx context.Context, b *batch, from *workflow.Workflow,
	visit func(*client.Stored),
) (last *client.Stored, err error) {
	if from.Status.Phase.Finished() {
		return nil, nil
	}
	err = b.objects(from).Follow(ctx, &from.ObjectMeta, func(stored *client.Stored) bool {
		last = stored
		if visit != nil {
			visit(stored)
		}
		return stored.Summary.Status.Phase.Finished()
	})
	switch {
	case err != nil:
		return last, causeOr(ctx, err)
	case last == nil || !last.Summary.Status.Phase.Finished():
		return last, errDeleted
	}
	return last, nil
}

// awaitEnds prints each workflow's outcome on out, and fails unless all succeed. It returns what followToEnd does, for each.
func awaitEnds(ctx context.Context, b *batch, awaited []*workflow.Workflow, out io.Writer) []*client.Stored {
	ends := make([]*client.Stored, len(awaited))
	workqueue.ParallelizeUntil(b.ctx, maxWatches, len(awaited), func(i int) {
		wf := awaited[i]
		last, err := followToEnd(ctx, b, wf, nil)
		ends[i] = last
		if last != nil && last.Summary.Status.Phase == workflow.Succeeded {
			wf = last.Summary
		} else if last != nil {
			wf = last.DecodeOrSummary(ctx)
		} else if wf.Status.Phase.Unsuccessful() {
			wf = b.withNodes(wf) // for the name of the step that failed
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if !b.checkFor(wf, err) {
			return
		}
		_, err = fmt.Fprintln(out, display.Outcome(wf, time.Now()))
		b.check(err)
		if wf.Status.Phase != workflow.Succeeded {
			b.failed = true
			b.note("To see why: " + b.hints.Command("why", wf))
		}
	})
	return ends
}
