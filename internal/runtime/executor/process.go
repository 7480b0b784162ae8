package executor

import (
	"os"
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
