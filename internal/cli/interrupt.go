package cli

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// An interruption is a signal that ended a command early.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string { return i.signal.String() }

// exitCode is what a shell reports for a process that the signal killed.
func (i interruption) exitCode() int { return 128 + int(i.signal) }

// catchSignals lets the process clean up: the first signal that would end it calls the first of cancels,
// the second the second, and so on. A write to a closed pipe then fails instead of killing it.
func catchSignals(cancels ...context.CancelCauseFunc) (stop func()) {
	fatal, ignored := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(fatal, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(fatal, syscall.SIGHUP)
	}
	// Steps would inherit signal.Ignore. SIGPIPE cannot cancel, as sockets raise it too.
	signal.Notify(ignored, syscall.SIGPIPE)
	go func() {
		for _, cancel := range cancels {
			if received, ok := (<-fatal).(syscall.Signal); ok {
				cancel(interruption{received})
			}
		}
	}()
	return func() {
		signal.Stop(ignored)
		signal.Stop(fatal)
		close(fatal)
	}
}

// interruptible returns a context that a signal cancels, with an interruption as its cause.
func interruptible(parent context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	stopCatching := catchSignals(cancel)
	return ctx, sync.OnceFunc(func() {
		stopCatching()
		cancel(nil)
	})
}

// causeOr prefers the reason why ctx ended to the error that this caused.
func causeOr(ctx context.Context, err error) error { return cmp.Or(context.Cause(ctx), err) }
