package fair

import (
	"context"
	"sync/atomic"
	"time"
)

// Slots is a semaphore that is shared as a Scheduler shares.
type Slots struct{ scheduler *Scheduler[*waiter] }

type waiter struct {
	granted chan func()
	// settled is set by the grant or by the end of the wait, whichever is first.
	settled atomic.Bool
}

func NewSlots(slots int, patience time.Duration) *Slots {
	return &Slots{NewScheduler(slots, patience, func(w *waiter, release func()) {
		if w.settled.Swap(true) {
			go release()
		} else {
			w.granted <- release
		}
	})}
}

// Acquire waits for a slot for the context's flow. It fails only if the context ends first.
func (s *Slots) Acquire(ctx context.Context) (release func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	w := &waiter{granted: make(chan func(), 1)}
	s.scheduler.Add(flowOf(ctx), w)
	select {
	case release := <-w.granted:
		return release, nil
	case <-ctx.Done():
		if w.settled.Swap(true) {
			return <-w.granted, nil
		}
		return nil, ctx.Err()
	}
}

// Limiter shares a rate limit, which by itself serves its callers in order of arrival.
type Limiter struct {
	wait func(context.Context) error
	// front is the right to wait for the next token.
	front *Slots
}

// NewLimiter takes the Wait method of a rate limiter.
func NewLimiter(wait func(context.Context) error) *Limiter {
	return &Limiter{wait: wait, front: NewSlots(1, 0)}
}

// Wait returns when the context's flow may make one call.
func (l *Limiter) Wait(ctx context.Context) error {
	release, err := l.front.Acquire(ctx)
	if err != nil {
		return err
	}
	defer release()
	return l.wait(ctx)
}
