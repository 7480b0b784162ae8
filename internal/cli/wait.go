package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
	"github.com/tiphys-io/tiphys/workflow"
)

var errDeleted = errors.New("the workflow was deleted before it finished")

func newWaitCommand() *cobra.Command {
	var opts remote
	var timeout span
	cmd := &cobra.Command{
		Use:   "wait NAME...|--all|-l SELECTOR",
		Short: "Wait for workflows to finish",
		Long:  `Wait for workflows to finish, and exit 0 only if they all succeed.`,
		Example: `  tiphys wait nightly
  tiphys wait -l team=data --timeout 30m`,
		Args:              opts.checkSelection,
		ValidArgsFunction: opts.completeWorkflows(unfinished),
		RunE: opts.with(func(b *batch, names []string) {
			ctx := b.cmd.Context()
			if timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(timeout), fmt.Errorf("it has not finished within %s", &timeout))
				defer cancel()
			}
			b.awaitEnds(ctx, b.summaries(names), b.cmd.OutOrStdout())
		}),
	}
	opts.addFlags(cmd)
	opts.filter.addFlags(cmd)
	cmd.Flags().Var(&timeout, "timeout", "give up after this long, as in 30m (default never)")
	cmd.Flags().BoolVar(&opts.ignoreNotFound, "ignore-not-found", false, "do not fail for a workflow that does not exist")
	return cmd
}

// followToEnd shows visit, which may be nil, the states of a workflow that come after from.
// It returns the last, which is nil if none came.
func (b *batch) followToEnd(ctx context.Context, from *workflow.Workflow, visit func(*client.Stored)) (last *client.Stored, err error) {
	if from.Status.Phase.Finished() {
		return nil, nil
	}
	err = b.objects(from).Follow(ctx, &from.ObjectMeta, func(stored *client.Stored) bool {
		if last = stored; visit != nil {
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

// awaitEnds tells out of each workflow's end, and fails unless all succeed. It returns what followToEnd does, for each.
func (b *batch) awaitEnds(ctx context.Context, awaited []*workflow.Workflow, out io.Writer) []*client.Stored {
	ends := make([]*client.Stored, len(awaited))
	var printing sync.Mutex
	var watches errgroup.Group
	watches.SetLimit(maxWatches)
	for i, wf := range awaited {
		watches.Go(func() error {
			last, err := b.followToEnd(ctx, wf, nil)
			if ends[i] = last; last != nil {
				wf = last.DecodeOrSummary()
			} else if wf.Status.Phase.Unsuccessful() {
				wf = b.reread(wf) // for the name of the step that failed
			}
			printing.Lock()
			defer printing.Unlock()
			if !b.checkOn(wf, err) {
				return nil
			}
			_, err = fmt.Fprintln(out, display.Outcome(wf, time.Now()))
			if b.check(err); wf.Status.Phase != workflow.Succeeded {
				b.failed = true
				b.note("To see why: " + b.suggest("why", wf))
			}
			return nil
		})
	}
	_ = watches.Wait() // Each has reported its own failure.
	return ends
}
