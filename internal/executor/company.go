package executor

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/internal/peers"
	"github.com/tiphys-io/tiphys/internal/report"
)

// settleTime is the least that a command runs before it is stopped for another's
// sake, so that it has its signal handlers in place however quick the other was.
const settleTime = time.Second

func (r *runner) join() (err error) {
	if r.pod, err = peers.Join(r.Peers, r.Name); err != nil {
		return err
	}
	if r.KeepLog {
		file, err := r.pod.CreateLog()
		if err != nil {
			return fmt.Errorf("keep the log for its archive: %w", err)
		}
		r.keptLog = &logCopy{file: file}
	}
	return nil
}

// A logCopy says once that it has failed, and never stops the log itself.
type logCopy struct {
	file   *os.File
	failed sync.Once
}

func (l *logCopy) Write(p []byte) (int, error) {
	if _, err := l.file.Write(p); err != nil {
		l.failed.Do(func() { warn(fmt.Errorf("the archived log will be incomplete: %w", err)) })
	}
	return len(p), nil
}

// awaitTurn waits for a member's dependencies. If the command is not wanted, it returns the container's end.
func (r *runner) awaitTurn() (wanted bool, code int, err error) {
	var failed string
	if len(r.After) > 0 {
		due := r.idle(func() bool {
			ready := r.pod.Exited(r.After) // first, so that no failure can slip in between
			if failed, code = r.pod.Failed(r.After); failed == "" && ready {
				failed, code = r.pod.Failed(r.Members)
			}
			return ready || failed != ""
		})
		if !due {
			return false, exitTerminated, errors.New("stopped before its dependencies had ended")
		}
	}
	if failed != "" {
		own := report.ExitSkipped
		if code == exitKilled { // as under Argo, which learns of a kill only by being stopped itself
			own = exitTerminated
		}
		return false, own, fmt.Errorf("not run, because container %q exited with code %d", failed, code)
	}
	if len(r.Members)+len(r.Serves) > 0 {
		go r.dismiss()
	}
	return true, 0, nil
}

// dismiss stops the command, as a kubelet would, once the others' progress calls for that.
func (r *runner) dismiss() {
	settled := time.Now().Add(settleTime)
	// Every member of a set watches every other, so a large set looks less often.
	for interval := peers.Interval * time.Duration(1+len(r.Members)/2); !r.unwanted(); {
		time.Sleep(interval)
	}
	time.Sleep(time.Until(settled))
	r.dismissed.Store(true)
	if len(r.KillCommand) == 0 || !r.startKillCommand() {
		r.signals <- syscall.SIGTERM
	}
	if r.Control == "" {
		time.Sleep(r.Grace)
		r.signals <- syscall.SIGKILL
	}
}

// startKillCommand reports whether the command has started. It is reaped along with the orphans.
func (r *runner) startKillCommand() bool {
	if _, err := start(r.KillCommand, []*os.File{nil, os.Stdout, os.Stderr}, nil); err != nil {
		warn(fmt.Errorf("the kill command: %w", err))
		return false
	}
	return true
}

func (r *runner) unwanted() bool {
	failed, _ := r.pod.Failed(r.Members)
	return failed != "" || len(r.Serves) > 0 && r.pod.Exited(r.Serves)
}

// announce lets the others go on, and then waits for those that may yet write this container's outputs.
func (r *runner) announce(code int) {
	if err := r.pod.Announce(code); err != nil {
		warn(fmt.Errorf("tell the other containers of the command's end: %w", err))
	}
	others := func() bool { return r.pod.Exited(r.Members) }
	if !r.Linger || r.idle(others) {
		return
	}
	for r.pod.Stopping(); !others(); {
		time.Sleep(peers.Interval)
	}
}

// handOver comes after the report, which a kill in the middle of a long copy must not cost.
func (r *runner) handOver() {
	for i, output := range r.Artifacts {
		if err := r.pod.SetStaging(i, r.stage(i, output)); err != nil {
			warn(fmt.Errorf("hand %s to the agent: %w", output.Path, err))
		}
	}
	if err := r.pod.Leave(); err != nil {
		warn(fmt.Errorf("tell the agent that the outputs are ready: %w", err))
	}
}
