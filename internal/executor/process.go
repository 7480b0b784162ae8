package executor

import (
	"os"
	"syscall"
)

// clearUmask lets the steps of other users change what the command makes, as under Argo. It does
// so only in a container: on a node with no namespaces, the files would be the user's own.
func clearUmask() {
	if os.Getppid() <= 1 {
		syscall.Umask(0)
	}
}

// ownGroup puts the command in a process group of its own, so that a signal reaches a shell's children too.
// On a terminal it stays in ours, which is the one that may read there.
func ownGroup() *syscall.SysProcAttr {
	terminal, err := os.Open("/dev/tty")
	if err == nil {
		_ = terminal.Close()
	}
	return &syscall.SysProcAttr{Setpgid: err != nil}
}

// relayToGroup sends a signal to the process group that the child leads, or else to the child.
func relayToGroup(received os.Signal, child *os.Process) {
	if number, ok := received.(syscall.Signal); !ok || isAboutUs(received) || syscall.Kill(-child.Pid, number) != nil {
		relay(received, child)
	}
}

func relay(received os.Signal, child *os.Process) {
	if !isAboutUs(received) {
		_ = child.Signal(received) // fails only once the child is gone
	}
}

// isAboutUs picks out the signals that concern this process alone. Go preempts with SIGURG.
func isAboutUs(received os.Signal) bool {
	return received == syscall.SIGCHLD || received == syscall.SIGPIPE || received == syscall.SIGURG
}
