package podcontrol

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/base/fair"
)

const (
	// createPatience is how long the creates of one workflow may keep all slots from another's.
	createPatience = time.Second
	// createFor is how long a reconcile goes on starting creates. Then the workflow has news to attend to, and others their turn.
	createFor = 5 * time.Second
)

// NewCreateSlots returns the slots for the creates in flight of all workflows that make several pods at once.
func NewCreateSlots(workers int) *fair.Slots {
	return fair.NewSlots(max(fair.MinWindow*workers, fair.MaxWindow), createPatience)
}

// createAll stops at the first retryable error, such as quota or throttling: the rest would likely meet the same.
func (p *Pods) createAll(ctx context.Context, pods []*corev1.Pod) []createOutcome {
	if len(pods) == 1 { // the worker is its slot
		return []createOutcome{p.create(ctx, pods[0])}
	}
	if p.memory.window == nil {
		p.memory.window = fair.NewWindow()
	}
	starting, stop := context.WithTimeout(ctx, createFor)
	defer stop()
	outcomes := make([]createOutcome, len(pods))
	var next atomic.Int64
	createNext := func() bool {
		leave, err := p.enter(starting)
		if err != nil {
			return false
		}
		defer leave()
		if starting.Err() != nil {
			return false
		}
		i := int(next.Add(1)) - 1
		if i >= len(pods)-1 {
			stop()
		}
		if i >= len(pods) {
			return false
		}
		start := time.Now()
		outcomes[i] = p.create(ctx, pods[i])
		if refusal := outcomes[i].refusal; refusal == nil {
			p.memory.window.Observe(time.Since(start))
		} else if !refusal.Permanent {
			stop()
		}
		return true
	}
	var creators sync.WaitGroup
	for range min(len(pods), fair.MaxWindow) {
		creators.Go(func() {
			for createNext() {
			}
		})
	}
	creators.Wait()
	if int(next.Load()) < len(pods) {
		p.RetryAt(p.Input.Now)
	}
	return outcomes
}

// enter waits for room in the workflow's window, and then for one of the slots that all workflows share.
func (p *Pods) enter(ctx context.Context) (leave func(), err error) {
	leaveWindow, err := p.memory.window.Enter(ctx)
	if err != nil {
		return nil, err
	}
	release, err := p.Creates.Acquire(ctx)
	if err != nil {
		leaveWindow()
		return nil, err
	}
	return func() {
		release()
		leaveWindow()
	}, nil
}
