package executor

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

const (
	// pollInterval is how often the control directory is read and a retry considered.
	pollInterval = 100 * time.Millisecond

	firstRetryDelay = time.Second
	maxRetryDelay   = 30 * time.Second

	exitKilled     = exitSignalBase + int(syscall.SIGKILL)
	exitTerminated = exitSignalBase + int(syscall.SIGTERM)
)

// A supervisor runs an application that must shut down safely. One goroutine
// starts, signals and reaps every child, so no process ID is used after its process is reaped.
type supervisor struct {
	controlDir      controlDir
	shutdownCommand []string

	application *os.Process // nil once it has exited, with code
	code        int
	command     *os.Process // the shutdown command, while it runs

	requested  bool
	terminated bool   // the application has had its SIGTERM
	failure    string // of the command's last run
	retryDelay time.Duration
	retryAt    time.Time
}

// supervise returns once the application and any shutdown command have ended.
func (r *runner) supervise(application *os.Process) (int, error) {
	s := &supervisor{controlDir: controlDir(r.Control), shutdownCommand: r.ShutdownCommand, application: application}
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for {
		s.noteExits(reap())
		switch {
		case s.application == nil && s.command == nil:
			return s.outcome()
		case s.controlDir.requested(killRequest):
			s.kill()
			return exitKilled, errors.New("killed before the shutdown had finished")
		case s.requested || s.controlDir.requested(shutdownRequest):
			s.advance()
		}
		select {
		case <-poll.C:
		case received := <-r.signals: // SIGCHLD among them
			r.noteSignal(received)
			if isStopSignal(received) {
				s.requested = true
				r.stopping.Store(true)
			} else if s.application != nil {
				relay(received, s.application)
			}
		}
	}
}

// advance takes the next step of the shutdown, if one is due.
func (s *supervisor) advance() {
	switch {
	case s.command != nil || s.terminated || time.Now().Before(s.retryAt):
	case len(s.shutdownCommand) == 0:
		s.terminate()
	default:
		s.startCommand()
	}
}

// startCommand gives the shutdown command the executor's own stdout and stderr, so it is not part of the step's result.
func (s *supervisor) startCommand() {
	if s.failure == "" {
		s.controlDir.publish(stateCommand)
	}
	input, err := os.Open(os.DevNull)
	if err == nil {
		s.command, err = start(s.shutdownCommand, []*os.File{input, os.Stdout, os.Stderr}, nil)
		_ = input.Close()
	}
	if err != nil {
		s.commandFailed(err.Error())
	}
}

func (s *supervisor) commandEnded(code int) {
	_ = s.command.Release()
	s.command, s.failure = nil, ""
	if code != 0 {
		s.commandFailed(fmt.Sprintf("exit code %d", code))
	} else if s.application != nil {
		s.terminate()
	}
}

func (s *supervisor) commandFailed(reason string) {
	s.failure = reason
	if s.application == nil {
		return
	}
	s.retryDelay = min(max(2*s.retryDelay, firstRetryDelay), maxRetryDelay)
	s.retryAt = time.Now().Add(s.retryDelay)
	s.controlDir.publish(fmt.Sprintf(stateRetrying, reason))
	warnf("the shutdown command failed (%s); trying again in %s", reason, s.retryDelay)
}

func (s *supervisor) terminate() {
	s.terminated = true
	s.controlDir.publish(stateTerminated)
	warnOf("send SIGTERM to the application", s.application.Signal(syscall.SIGTERM))
}

// noteExits takes the application first, so that it is sent no signal once it has been reaped.
func (s *supervisor) noteExits(codes map[int]int) {
	if s.application != nil {
		if code, ended := codes[s.application.Pid]; ended {
			s.application, s.code = nil, code
		}
	}
	if s.command != nil {
		if code, ended := codes[s.command.Pid]; ended {
			s.commandEnded(code)
		}
	}
}

// kill ends every descendant, a generation at a time: the orphans of each become our children.
func (s *supervisor) kill() {
	var generation []int
	for _, process := range []*os.Process{s.application, s.command} {
		if process != nil {
			generation = append(generation, process.Pid)
		}
	}
	for killAndReap(generation) {
		generation = children()
	}
}

// killAndReap reports whether there was any child that we are allowed to kill.
func killAndReap(pids []int) bool {
	var killed []int
	for _, pid := range pids {
		if syscall.Kill(pid, syscall.SIGKILL) == nil {
			killed = append(killed, pid)
		}
	}
	// A blocking wait could hang on a process that is traced by one not yet killed.
	time.Sleep(10 * time.Millisecond)
	for _, pid := range killed {
		_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil) // if it is slow to die, the next generation has it again
	}
	return len(killed) > 0
}

// outcome is the application's exit code, unless it exited while its shutdown command was still failing.
func (s *supervisor) outcome() (int, error) {
	if s.failure == "" {
		return s.code, nil
	}
	err := fmt.Errorf("the shutdown command failed (%s), and the application has exited with code %d", s.failure, s.code)
	if s.code == 0 || s.code == exitTerminated {
		return exitFailure, err
	}
	return s.code, err
}
