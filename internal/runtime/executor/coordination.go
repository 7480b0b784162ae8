package executor

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/containersync"
)

// minRunTime is how long a command runs before another container's exit may stop it, so that it has time to install its
// signal handlers.
const minRunTime = time.Second

func (r *runner) join() (err error) {
	if r.pod, err = containersync.Join(r.Peers, r.Name); err != nil {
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

// A logCopy writes the log that is archived. It warns of its first error, and never fails the container's own log.
type logCopy struct {
	file   *os.File
	failed sync.Once
}

func (l *logCopy) Write(p []byte) (int, error) {
	if _, err := l.file.Write(p); err != nil {
		l.failed.Do(func() { warnOf("the archived log will be incomplete", err) })
	}
	return len(p), nil
}

// awaitDependencies waits for a container set member's dependencies. If the command must not run, it returns the exit code
// to use, and why.
func (r *runner) awaitDependencies() (code int, err error) {
	if len(r.After) == 0 {
		return 0, nil
	}
	var failed string
	unblocked := r.waitUnlessStopped(func() bool {
		ready := r.pod.Exited(r.After) // Read first, so that no failure is missed.
		failed, code = r.pod.Failed(r.After)
		if failed == "" && ready {
			failed, code = r.pod.Failed(r.Members)
		}
		return ready || failed != ""
	})
	if !unblocked {
		return exitTerminated, errors.New("stopped before its dependencies had ended")
	}
	if failed == "" {
		return 0, nil
	}
	err = fmt.Errorf("not run, because container %q exited with code %d", failed, code)
	if code == exitKilled { // as under Argo, which learns of a kill only by being stopped itself
		return exitTerminated, err
	}
	return execapi.ExitSkipped, err
}

// stopWhenUnneeded stops the command, as a kubelet would, once a member of its set fails or the containers it serves exit.
func (r *runner) stopWhenUnneeded() {
	settled := time.Now().Add(minRunTime)
	// Every member of a set watches every other, so a large set polls less often.
	for interval := containersync.Interval * time.Duration(1+len(r.Members)/2); !r.isUnneeded(); {
		time.Sleep(interval)
	}
	time.Sleep(time.Until(settled))
	r.stoppedByPeer.Store(true)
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
	_, err := start(r.KillCommand, []*os.File{nil, os.Stdout, os.Stderr}, nil)
	warnOf("the kill command", err)
	return err == nil
}

func (r *runner) isUnneeded() bool {
	failed, _ := r.pod.Failed(r.Members)
	return failed != "" || len(r.Serves) > 0 && r.pod.Exited(r.Serves)
}

// announceExit publishes the exit code, and then waits for the members that may still write this container's outputs.
func (r *runner) announceExit(code int) {
	warnOf("tell the other containers of the command's end", r.pod.AnnounceExit(code))
	others := func() bool { return r.pod.Exited(r.Members) }
	if !r.Linger || r.waitUnlessStopped(others) {
		return
	}
	r.pod.MarkStopping()
	for !others() {
		time.Sleep(containersync.Interval)
	}
}

// stageArtifacts makes the output artifacts readable to the agent. It runs after the report is written, so that a kill during
// a long copy does not lose the report.
func (r *runner) stageArtifacts() {
	for i, output := range r.Artifacts {
		staging := r.stage(i, output)
		warnOf("hand "+output.Path+" to the agent", r.pod.SetStaging(i, staging))
	}
	warnOf("tell the agent that the outputs are ready", r.pod.MarkDone())
}
