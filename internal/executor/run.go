package executor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/tiphys-io/tiphys/internal/report"
)

// fallbackLogBytes is as much log as the kubelet would quote for FallbackToLogsOnError.
const fallbackLogBytes = 2 << 10

// run reports whatever became of the command, and returns its exit code.
func run(request *report.Run) int {
	// Signals stay caught to the end, so that a late one cannot cut the report short.
	signals := make(chan os.Signal, 32)
	signal.Notify(signals)

	// One byte more than a result, for the newline that is trimmed.
	stdout, logs := newTail(report.MaxValue+1), newTail(fallbackLogBytes)
	var stdoutCopies, stderrCopies []io.Writer
	if request.Result {
		stdoutCopies = append(stdoutCopies, stdout)
	}
	if request.LogsOnError {
		stdoutCopies, stderrCopies = append(stdoutCopies, logs), append(stderrCopies, logs)
	}
	code, err := execute(request, signals, stdoutCopies, stderrCopies)

	message := readMessage(request.TerminationLog)
	switch {
	case err != nil:
		warn(err)
		message = err.Error()
	case code != 0 && message == "":
		message = report.Tail(logs.String(), fallbackLogBytes)
	}
	termination, frames := report.Encode(collect(request, stdout.String()), message, request.Limit)
	// A shutdown command writes straight to the log, and may have left a line open.
	atLineStart := strings.HasSuffix(stdout.String(), "\n") && len(request.ShutdownCommand) == 0
	// The controller notices a lost report, so the exit code can stay the command's.
	if err := writeFrames(frames, atLineStart); err != nil {
		warn(fmt.Errorf("write the step's outputs to its log: %w", err))
	}
	if err := os.WriteFile(request.TerminationLog, []byte(termination), 0o666); err != nil {
		warn(fmt.Errorf("report the step's outputs: %w", err))
	}
	if request.Control != "" {
		control(request.Control).awaitCallers()
	}
	return code
}

// execute runs the step's command to its end. With an error, the code is not a clean one.
func execute(request *report.Run, signals <-chan os.Signal, stdoutCopies, stderrCopies []io.Writer) (int, error) {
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

	if request.Control != "" {
		adoptOrphans()
	}
	child, err := start(request.Command, []*os.File{os.Stdin, stdout.input, stderr.input})
	switch {
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return exitNotFound, err
	case err != nil:
		return exitNotExecutable, err
	case request.Control != "":
		return supervise(request, child, signals)
	}
	go forward(signals, child)
	return reap(child.Pid)
}

func start(command []string, files []*os.File) (*os.Process, error) {
	if len(command) == 0 {
		return nil, errors.New("there is no command to run")
	}
	path, err := exec.LookPath(command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // "." in PATH is the image's choice
		return nil, cannotRun(command[0], err)
	}
	child, err := os.StartProcess(path, command, &os.ProcAttr{Files: files})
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

// forward gives the child the signals that it would get as the container's first process.
func forward(signals <-chan os.Signal, child *os.Process) {
	for received := range signals {
		relay(received, child)
	}
}

func relay(received os.Signal, child *os.Process) {
	switch received {
	case syscall.SIGCHLD, syscall.SIGPIPE, syscall.SIGURG: // about this process; Go preempts with SIGURG
	default:
		_ = child.Signal(received) // fails only once the child is gone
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

// writeFrames uses one write for each frame, which a pipe keeps in one piece.
func writeFrames(frames []string, atLineStart bool) error {
	if len(frames) > 0 && !atLineStart {
		frames = append([]string{"\n"}, frames...)
	}
	for _, frame := range frames {
		if _, err := os.Stdout.WriteString(frame); err != nil {
			return err
		}
	}
	return nil
}
