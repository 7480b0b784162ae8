package rig

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// Concurrency is the number of submitters, and of workers in each pool.
const Concurrency = 32

// Each calls f for 0 to n-1, at most Concurrency at a time, and stops at the first error.
func Each(ctx context.Context, n int, f func(ctx context.Context, i int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(Concurrency)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return f(groupCtx, i) })
	}
	err := group.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Sleep returns early, with the cause, if ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// Await polls until done, or returns the cause if ctx ends first.
func Await(ctx context.Context, done func() bool) error {
	for !done() {
		if err := Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
