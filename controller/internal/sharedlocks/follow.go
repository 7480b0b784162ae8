package sharedlocks

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/internal/database"
)

// followInterval is how soon a change of the config map is noticed, and a failed call is made again.
const followInterval = time.Second

// follow keeps up the heartbeat, the polls and the notifications of whichever database is configured.
func (a *Arbiter) follow(ctx context.Context) {
	var current *database.Locks
	stop := func() {}
	defer func() { stop() }()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		tables := a.tables(ctx)
		if tables == current {
			return
		}
		stop()
		current, stop = tables, func() {}
		a.expectStrays()
		a.Check(a.manager.Shared()...)
		if tables != nil {
			stop = a.start(ctx, tables)
		}
	}, followInterval)
}

func (a *Arbiter) start(ctx context.Context, tables *database.Locks) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	settings := tables.Settings()
	var running sync.WaitGroup
	running.Go(func() { a.repeat(ctx, "heartbeat", settings.HeartbeatSeconds, tables.Heartbeat) })
	running.Go(func() {
		a.repeat(ctx, "poll", settings.PollSeconds, func(ctx context.Context) error { return a.poll(ctx, tables) })
	})
	running.Go(func() { a.listen(ctx, tables) })
	return func() {
		cancel()
		running.Wait()
	}
}

// repeat calls work at an interval, and sooner after a failure.
func (a *Arbiter) repeat(ctx context.Context, what string, seconds int, work func(context.Context) error) {
	for {
		interval := time.Duration(seconds) * time.Second
		limited, cancel := context.WithTimeout(ctx, roundTimeout)
		if err := work(limited); err != nil {
			a.log.WithError(err).Debugf("The %s of the database of locks failed", what)
			interval = followInterval
		}
		cancel()
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

// poll checks every lock in use, for a new limit or a row that Argo has deleted, and every lock that has a row of ours, for strays.
func (a *Arbiter) poll(ctx context.Context, tables *database.Locks) error {
	began := time.Now()
	rows, err := tables.Own(ctx)
	if err != nil {
		a.expectStrays()
		return err
	}
	names := a.manager.Shared()
	for _, row := range rows {
		if lock, valid := lockOf(row); valid {
			names = append(names, lock)
		}
	}
	a.mu.Lock()
	a.reachedAt = cmp.Or(a.reachedAt, began)
	a.mu.Unlock()
	select {
	case <-a.Check(names...):
	case <-ctx.Done():
		return ctx.Err()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.surveyed = !a.reachedAt.IsZero() && began.Sub(a.reachedAt) > strayGrace
	return nil
}

// expectStrays is for a database that is new or has been away, since it may have been restored from a backup.
func (a *Arbiter) expectStrays() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reachedAt, a.surveyed = time.Time{}, false
}

func (a *Arbiter) listen(ctx context.Context, tables *database.Locks) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	missed := func() { a.Check(a.manager.Shared()...) }
	freed := func(row string) {
		if lock, valid := lockOf(row); valid && a.manager.InUse(lock) {
			a.Check(lock)
		}
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := tables.Listen(ctx, missed, freed); errors.Is(err, errors.ErrUnsupported) {
			cancel()
		} else {
			a.log.WithError(err).Debug("Not listening for free slots")
		}
	}, followInterval)
}
