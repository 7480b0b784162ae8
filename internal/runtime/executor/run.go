package executor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/containersync"
)

// fallbackLogBytes is as much log as the kubelet would quote for FallbackToLogsOnError.
const fallbackLogBytes = 2 << 10

// A runner takes one container from its start to its report.
type runner struct {
	*execapi.Run
	// signals stay caught to the end, so that a late one cannot cut the report short.
	signals chan os.Signal
	pod     *containersync.Pod // nil in a pod of one container

	stdout, logs *tail     // of the last attempt
	keptLog      io.Writer // nil unless the log is archived

	stopping      atomic.Bool // nothing more is to start
	signalled     atomic.Bool // something outside the pod has asked the command to stop
	stoppedByPeer atomic.Bool // another container's exit means that the command must stop
}

// run runs the command, writes its report however it ended, and returns its exit code.
func run(request *execapi.Run) int {
	r := &runner{Run: request, signals: make(chan os.Signal, 32), stdout: newTail(0), logs: newTail(0)}
	signal.Notify(r.signals)
	clearUmask()

	code, err := r.work()
	stopped := r.signalled.Load()
	message := readMessage(r.TerminationLog)
	switch {
	case err != nil:
		warnf("%v", err)
		message = err.Error()
	case code != 0 && message == "":
		message = execapi.Tail(r.logs.String(), fallbackLogBytes)
	}
	if r.pod != nil {
		r.announceExit(code)
	}
	r.report(message, stopped)
	if r.pod != nil {
		r.stageArtifacts()
	}
	if r.Control != "" {
		controlDir(r.Control).awaitRequesters()
	}
	return code
}

// work does everything that decides the exit code. With an error, the code is never 0.
func (r *runner) work() (int, error) {
	if r.Peers != "" {
		if err := r.join(); err != nil {
			return exitFailure, err
		}
		if code, err := r.awaitDependencies(); err != nil {
			return code, err
		}
		if len(r.Members)+len(r.Serves) > 0 {
			go r.stopWhenUnneeded()
		}
	}
	if err := errors.Join(prepareInputs(r.Run), r.preparePauses()); err != nil {
		return exitFailure, err
	}
	if !r.pause(execapi.PauseBefore, "before") {
		return exitTerminated, errors.New("stopped while it was paused")
	}
	defer r.pause(execapi.PauseAfter, "after")
	for attempt := 1; ; attempt++ {
		code, err := r.execute()
		if code == 0 || err != nil || attempt >= r.Attempts || r.stopping.Load() {
			return code, err
		}
		warnf("attempt %d of %d exited with code %d; trying again in %s", attempt, r.Attempts, code, r.RetryDelay)
		again := time.Now().Add(r.RetryDelay)
		if !r.waitUnlessStopped(func() bool { return !time.Now().Before(again) }) {
			return code, nil
		}
	}
}

// waitUnlessStopped waits, while no command runs, until done is true. It returns false if it is told to stop first.
func (r *runner) waitUnlessStopped(done func() bool) bool {
	for {
		for len(r.signals) > 0 {
			r.handleSignal(<-r.signals)
		}
		if c := controlDir(r.Control); c != "" && (c.requested(shutdownRequest) || c.requested(killRequest)) {
			r.stopping.Store(true)
		}
		if stopping := r.stopping.Load(); stopping || done() {
			return !stopping
		}
		time.Sleep(containersync.Interval)
	}
}

// handleSignal records a signal, and reports whether to forward it to the command.
func (r *runner) handleSignal(received os.Signal) bool {
	r.noteSignal(received)
	if received != syscall.SIGTERM {
		return true
	}
	if r.Outlast && !r.stoppedByPeer.Load() {
		r.pod.MarkStopping()
		return false
	}
	r.stopping.Store(true)
	return true
}

// isStopSignal allows for images that choose another than SIGTERM, as those of PostgreSQL and nginx do.
func isStopSignal(received os.Signal) bool {
	return received == syscall.SIGTERM || received == syscall.SIGINT || received == syscall.SIGQUIT
}

func (r *runner) noteSignal(received os.Signal) {
	if isStopSignal(received) && !r.stoppedByPeer.Load() {
		r.signalled.Store(true)
	}
}

// report writes the outputs. A failure is only a warning: the controller detects a missing report, so the exit code
// stays the command's.
func (r *runner) report(message string, stopped bool) {
	outputs := collect(r.Run, r.stdout.String())
	outputs.Stopped = stopped
	termination, lines := execapi.Encode(outputs, message, r.Limit)
	if r.pod != nil {
		warnOf("hand the step's outputs to the courier", r.pod.PostReport(lines, stopped))
	}
	warnOf("report the step's outputs", os.WriteFile(r.TerminationLog, []byte(termination), 0o666))
}

// copies returns the writers that get a copy of the command's stdout and stderr.
func (r *runner) copies() (stdout, stderr []io.Writer) {
	// Room for the longest result and its newline, and one byte to show that there was more.
	r.stdout, r.logs = newTail(execapi.MaxValue+2), newTail(fallbackLogBytes)
	if r.Result {
		stdout = append(stdout, r.stdout)
	}
	if r.LogsOnError {
		stdout, stderr = append(stdout, r.logs), append(stderr, r.logs)
	}
	if r.keptLog != nil {
		stdout, stderr = append(stdout, r.keptLog), append(stderr, r.keptLog)
	}
	return stdout, stderr
}

// execute runs the step's command once, to its end.
func (r *runner) execute() (int, error) {
	stdoutCopies, stderrCopies := r.copies()
	stdout, err := tap(os.Stdout, stdoutCopies)
	if err != nil {
		return exitFailure, err
	}
	defer stdout.finish()
	stderr, err := tap(os.Stderr, stderrCopies)
	if err != nil {
		return exitFailure, err
	}
	defer stderr.finish()

	if r.Control != "" {
		adoptOrphans()
	}
	child, err := start(r.Command, []*os.File{os.Stdin, stdout.input, stderr.input}, processGroupAttributes())
	switch {
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return exitNotFound, err
	case err != nil:
		return exitNotExecutable, err
	case r.Control != "":
		return r.supervise(child)
	}
	return r.await(child), nil
}

// await passes the container's signals on to the command and its children, and returns the command's exit code.
func (r *runner) await(child *os.Process) int {
	for {
		if code, ended := reap()[child.Pid]; ended {
			return code
		}
		received := <-r.signals // SIGCHLD among them
		if r.handleSignal(received) {
			relayToGroup(received, child)
		}
	}
}

// preparePauses creates the directory for the marker files that resume a paused container. Any user may write there.
func (r *runner) preparePauses() error {
	if !r.pausesAt(execapi.PauseBefore) && !r.pausesAt(execapi.PauseAfter) {
		return nil
	}
	if err := os.MkdirAll(r.Pause, 0o777); err != nil {
		return fmt.Errorf("prepare to pause: %w", err)
	}
	return nil
}

func (r *runner) pausesAt(variable string) bool {
	return r.Pause != "" && os.Getenv(variable) == "true"
}

// pause waits for a marker file, if the variable asks for that. It returns false if it is told to stop first.
func (r *runner) pause(variable, marker string) bool {
	if !r.pausesAt(variable) {
		return true
	}
	path := filepath.Join(r.Pause, marker)
	warnf("paused until %s exists", path)
	return r.waitUnlessStopped(func() bool { return exists(path) })
}
