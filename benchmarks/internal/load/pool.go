package load

import (
	"context"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/util/workqueue"
)

// concurrency is the number of submitters, and of workers in each pool.
const concurrency = 32

// each calls f for 0 to n-1, at most concurrency at a time, and stops at the first error.
func each(ctx context.Context, n int, f func(ctx context.Context, i int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return f(groupCtx, i) })
	}
	err := group.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

type task func(context.Context) error

// pool runs tasks in order from an unbounded queue, so that a watch never waits for a write.
type pool struct {
	queue *workqueue.Typed[*task]
	run   func(task)
}

// newPool starts workers that end with ctx and pass their errors to fail.
func newPool(ctx context.Context, fail func(error)) *pool {
	p := &pool{queue: workqueue.NewTyped[*task](), run: func(t task) {
		if err := t(ctx); err != nil {
			fail(err)
		}
	}}
	context.AfterFunc(ctx, p.queue.ShutDown)
	for range concurrency {
		go func() {
			for t, closed := p.queue.Get(); !closed; t, closed = p.queue.Get() {
				p.run(*t)
				p.queue.Done(t)
			}
		}()
	}
	return p
}

// add schedules work for a job. A probe's starts at once, or its latency would measure this queue.
func (p *pool) add(j *job, t task) {
	if j.probe {
		go p.run(t)
		return
	}
	p.queue.Add(&t)
}
