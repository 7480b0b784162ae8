package sandbox

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// outputTimeout bounds the wait for output from a process that outlived its container, which only
// an unconfined one can.
const outputTimeout = 10 * time.Second

// The control socket carries a Spec to the supervisor, a startReport back, and then any number of
// signals. When it closes, the supervisor kills the container. The encoding is gob because
// arguments and variables need not be UTF-8.
type startReport struct {
	Error   string
	Missing bool // The error is a MissingProgramError.
}

func reportOf(err error) startReport {
	if err == nil {
		return startReport{}
	}
	_, missing := errors.AsType[MissingProgramError](err)
	return startReport{Error: err.Error(), Missing: missing}
}

func (r startReport) err() error {
	switch {
	case r.Missing:
		return MissingProgramError(r.Error)
	case r.Error != "":
		return errors.New(r.Error)
	}
	return nil
}

// Process is a running container.
type Process struct {
	supervisor *exec.Cmd
	control    *os.File
	execs      *os.File

	mu       sync.Mutex
	requests *gob.Encoder
}

func start(spec Spec, stdout, stderr io.Writer) (*Process, error) {
	// A session of its own keeps the terminal's Ctrl-C from reaching the container.
	attr := &syscall.SysProcAttr{Setsid: true}
	if !spec.Unconfined {
		addNamespaces(attr, *cmp.Or(spec.User, &User{}))
	}
	ours, theirs, err := socketPair(unix.SOCK_STREAM | unix.SOCK_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("create the control socket: %w", err)
	}
	ourExecs, theirExecs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		closeAll(ours, theirs)
		return nil, fmt.Errorf("create the exec socket: %w", err)
	}
	p := &Process{control: ours, execs: ourExecs, requests: gob.NewEncoder(ours), supervisor: &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{supervisorName},
		Env:         []string{"GOMAXPROCS=1"},
		Stdout:      stdout,
		Stderr:      stderr,
		ExtraFiles:  []*os.File{theirs, theirExecs},
		SysProcAttr: attr,
		WaitDelay:   outputTimeout,
	}}
	err = p.supervisor.Start()
	closeAll(theirs, theirExecs)
	if err != nil {
		closeAll(ours, ourExecs)
		if spec.Unconfined {
			return nil, fmt.Errorf("start the container's supervisor: %w", err)
		}
		return nil, fmt.Errorf("create Linux namespaces: %w%s", err, userNamespaceHint())
	}
	if err := p.handshake(spec); err != nil {
		_ = ours.Close()
		p.Wait()
		return nil, err
	}
	return p, nil
}

func socketPair(kind int) (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // Pipes and sockets have nothing to flush, and nil is harmless.
	}
}

func (p *Process) handshake(spec Spec) error {
	if err := p.requests.Encode(spec); err != nil {
		return fmt.Errorf("configure the container's supervisor: %w", err)
	}
	var report startReport
	if err := gob.NewDecoder(p.control).Decode(&report); err != nil {
		return fmt.Errorf("the container's supervisor ended before the command started: %w", err)
	}
	return report.err()
}

// Signal sends sig to the container's command, if that still runs.
func (p *Process) Signal(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.requests.Encode(sig) // Fails only once the container has ended.
}

// Wait returns the command's exit code, or 128 plus the signal that ended it. By then the
// container's other processes are dead and its output is delivered. Call it exactly once.
func (p *Process) Wait() int {
	_ = p.supervisor.Wait() // ProcessState tells the outcome.
	closeAll(p.control, p.execs)
	if p.supervisor.ProcessState == nil {
		return exitSupervisorFailed
	}
	return exitCode(p.supervisor.ProcessState.Sys().(syscall.WaitStatus))
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
