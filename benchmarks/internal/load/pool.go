package load

import (
	"context"

	"k8s.io/client-go/util/workqueue"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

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
	for range rig.Concurrency {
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
