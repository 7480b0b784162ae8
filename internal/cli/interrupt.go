package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// An interruption is a signal that ended a command early.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string { return i.signal.String() }

// exitCode is what a shell reports for a process that the signal killed.
func (i interruption) exitCode() int { return 128 + int(i.signal) }

// catchSignals turns the signals that would end the process into calls of cancels, one each and
// in order, so that it can clean up first. A write to a closed pipe then fails instead of killing it.
func catchSignals(cancels ...context.CancelCauseFunc) (release func()) {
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

// causeOr prefers the reason why ctx ended to the error that this caused.
func causeOr(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}
