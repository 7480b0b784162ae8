package executor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// clearUmask lets steps that run as other users change the command's files, as under Argo. It does so only in a
// container: on an unconfined local node, the files are on the user's own machine.
func clearUmask() {
	if os.Getppid() <= 1 {
		syscall.Umask(0)
	}
}

// processGroupAttributes puts the command in a process group of its own, so that a signal reaches a shell's children too.
// On a terminal it stays in ours, which is the one that may read there.
func processGroupAttributes() *syscall.SysProcAttr {
	terminal, err := os.Open("/dev/tty")
	if err == nil {
		_ = terminal.Close()
	}
	return &syscall.SysProcAttr{Setpgid: err != nil}
}

// relayToGroup sends a signal to the process group that the child leads, or else to the child.
func relayToGroup(received os.Signal, child *os.Process) {
	if number, ok := received.(syscall.Signal); !ok || isInternalSignal(received) || syscall.Kill(-child.Pid, number) != nil {
		relay(received, child)
	}
}

func relay(received os.Signal, child *os.Process) {
	if !isInternalSignal(received) {
		_ = child.Signal(received) // fails only once the child is gone
	}
}

// isInternalSignal reports whether a signal is for the executor itself. The Go runtime preempts with SIGURG.
func isInternalSignal(received os.Signal) bool {
	return received == syscall.SIGCHLD || received == syscall.SIGPIPE || received == syscall.SIGURG
}

func start(command []string, files []*os.File, attributes *syscall.SysProcAttr) (*os.Process, error) {
	if len(command) == 0 {
		return nil, errors.New("there is no command to run")
	}
	var child *os.Process
	path, err := exec.LookPath(command[0])
	if err == nil || errors.Is(err, exec.ErrDot) { // "." in PATH is the image's choice
		child, err = os.StartProcess(path, command, &os.ProcAttr{Files: files, Sys: attributes})
	}
	if err == nil {
		return child, nil
	}
	// Only the root cause is kept: each layer above it repeats the name.
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return nil, fmt.Errorf("cannot run %q: %w", command[0], err)
}

// reap collects the children that have ended, among them the orphans that PID 1 inherits. It returns their exit codes by ID.
func reap() map[int]int {
	codes := map[int]int{}
	for {
		var status syscall.WaitStatus
		switch pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case pid <= 0: // none has ended, or none is left
			return codes
		case status.Signaled():
			codes[pid] = exitSignalBase + int(status.Signal())
		default:
			codes[pid] = status.ExitStatus()
		}
	}
}
