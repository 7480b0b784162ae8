package executor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/internal/peers"
	"github.com/tiphys-io/tiphys/internal/report"
)

// fallbackLogBytes is as much log as the kubelet would quote for FallbackToLogsOnError.
const fallbackLogBytes = 2 << 10

// A runner takes one container from its start to its report.
type runner struct {
	*report.Run
	// signals stay caught to the end, so that a late one cannot cut the report short.
	signals chan os.Signal
	pod     *peers.Pod // nil in a pod of one container

	stdout, logs *tail     // of the last attempt
	keptLog      io.Writer // nil unless the log is archived

	stopping  atomic.Bool // nothing more is to start
	signalled atomic.Bool // something outside the pod has asked the command to stop
	dismissed atomic.Bool // the other containers' progress calls for the command to end
}

// run reports whatever became of the command, and returns its exit code.
func run(request *report.Run) int {
	r := &runner{Run: request, signals: make(chan os.Signal, 32), stdout: newTail(0), logs: newTail(0)}
	signal.Notify(r.signals)
	clearUmask()

	code, err := r.work()
	stopped := r.signalled.Load()
	message := readMessage(r.TerminationLog)
	switch {
	case err != nil:
		warn(err)
		message = err.Error()
	case code != 0 && message == "":
		message = report.Tail(r.logs.String(), fallbackLogBytes)
	}
	if r.pod != nil {
		r.announce(code)
	}
	r.report(message, stopped)
	if r.pod != nil {
		r.handOver()
	}
	if r.Control != "" {
		control(r.Control).awaitCallers()
	}
	return code
}

// work does all that decides the exit code. With an error, the code is not a clean one.
func (r *runner) work() (int, error) {
	if r.Peers != "" {
		if err := r.join(); err != nil {
			return exitFailure, err
		}
		if wanted, code, err := r.awaitTurn(); !wanted {
			return code, err
		}
	}
	if err := errors.Join(prepareInputs(r.Run), r.preparePauses()); err != nil {
		return exitFailure, err
	}
	if !r.pause(report.PauseBefore, "before") {
		return exitTerminated, errors.New("stopped while it was paused")
	}
	defer r.pause(report.PauseAfter, "after")
	for attempt := 1; ; attempt++ {
		code, err := r.execute()
		if code == 0 || err != nil || attempt >= r.Attempts || r.stopping.Load() {
			return code, err
		}
		warn(fmt.Errorf("attempt %d of %d exited with code %d; trying again in %s", attempt, r.Attempts, code, r.RetryDelay))
		again := time.Now().Add(r.RetryDelay)
		if !r.idle(func() bool { return !time.Now().Before(again) }) {
			return code, nil
		}
	}
}

// idle waits, while no command runs, until done is true. It returns false if it is told to stop first.
func (r *runner) idle(done func() bool) bool {
	for {
		for len(r.signals) > 0 {
			r.admit(<-r.signals)
		}
		if c := control(r.Control); c != "" && (c.requested(shutdownRequest) || c.requested(killRequest)) {
			r.stopping.Store(true)
		}
		if stopping := r.stopping.Load(); stopping || done() {
			return !stopping
		}
		time.Sleep(peers.Interval)
	}
}

// admit takes note of a signal, and reports whether it is meant for the command.
func (r *runner) admit(received os.Signal) bool {
	r.noteSignal(received)
	if received != syscall.SIGTERM {
		return true
	}
	if r.Outlast && !r.dismissed.Load() {
		r.pod.Stopping()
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
	if isStopSignal(received) && !r.dismissed.Load() {
		r.signalled.Store(true)
	}
}

// report only warns of a failure: the controller notices a lost report, so the exit code can stay the command's.
func (r *runner) report(message string, stopped bool) {
	outputs := collect(r.Run, r.stdout.String())
	outputs.Stopped = stopped
	termination, lines := report.Encode(outputs, message, r.Limit)
	if r.pod != nil {
		if err := r.pod.PostReport(lines, stopped); err != nil {
			warn(fmt.Errorf("hand the step's outputs to the courier: %w", err))
		}
	}
	if err := os.WriteFile(r.TerminationLog, []byte(termination), 0o666); err != nil {
		warn(fmt.Errorf("report the step's outputs: %w", err))
	}
}

// copies returns where the command's two outputs go besides ours.
func (r *runner) copies() (stdout, stderr []io.Writer) {
	// Room for the longest result and its newline, and one byte to show that there was more.
	r.stdout, r.logs = newTail(report.MaxValue+2), newTail(fallbackLogBytes)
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
	child, err := start(r.Command, []*os.File{os.Stdin, stdout.input, stderr.input}, ownGroup())
	switch {
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return exitNotFound, err
	case err != nil:
		return exitNotExecutable, err
	case r.Control != "":
		return r.supervise(child)
	}
	ended := make(chan struct{})
	go r.forward(child, ended)
	defer func() { ended <- struct{}{} }()
	return reap(child.Pid)
}

func start(command []string, files []*os.File, attributes *syscall.SysProcAttr) (*os.Process, error) {
	if len(command) == 0 {
		return nil, errors.New("there is no command to run")
	}
	path, err := exec.LookPath(command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // "." in PATH is the image's choice
		return nil, cannotRun(command[0], err)
	}
	child, err := os.StartProcess(path, command, &os.ProcAttr{Files: files, Sys: attributes})
	if err != nil {
		return nil, cannotRun(command[0], err)
	}
	return child, nil
}

// cannotRun keeps only the root cause: each layer above it repeats the name.
func cannotRun(name string, err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Errorf("cannot run %q: %w", name, err)
}

// forward passes the container's signals on to the command and its children.
func (r *runner) forward(child *os.Process, ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case received := <-r.signals:
			if r.admit(received) {
				relayToGroup(received, child)
			}
		}
	}
}

// reap waits for the child, and meanwhile for the orphans that PID 1 inherits.
func reap(child int) (int, error) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return exitFailure, fmt.Errorf("wait for the command: %w", err)
		case pid == child:
			return exitCode(status), nil
		}
	}
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return exitSignalBase + int(status.Signal())
	}
	return status.ExitStatus()
}
