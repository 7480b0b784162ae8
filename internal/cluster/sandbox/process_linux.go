package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// drainTimeout bounds the wait for output from a process that outlived its container, which only
// an unconfined one can.
const drainTimeout = 10 * time.Second

// The control socket carries a Spec to the supervisor, a startReport back, and then any number of
// requests. When it closes, the supervisor kills the container. The encoding is gob because
// arguments and variables need not be UTF-8.
type (
	startReport struct{ Error string }
	request     struct{ Signal syscall.Signal }
)

// Process is a running container.
type Process struct {
	supervisor *exec.Cmd
	control    *os.File
	execs      *os.File

	mu       sync.Mutex
	requests *gob.Encoder
}

func start(spec Spec, stdout, stderr io.Writer) (*Process, error) {
	// A session of its own keeps the terminal's Ctrl-C from reaching the container uninvited.
	attr := &syscall.SysProcAttr{Setsid: true}
	if !spec.Unconfined {
		addNamespaces(attr)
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
		WaitDelay:   drainTimeout,
	}}
	err = p.supervisor.Start()
	closeAll(theirs, theirExecs)
	if err != nil {
		closeAll(ours, ourExecs)
		if spec.Unconfined {
			return nil, fmt.Errorf("start the container's supervisor: %w", err)
		}
		return nil, fmt.Errorf("create Linux namespaces: %w%s", err, restriction())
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
	if report.Error != "" {
		return errors.New(report.Error)
	}
	return nil
}

// Signal sends sig to the container's command, if that still runs.
func (p *Process) Signal(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.requests.Encode(request{Signal: sig}) // Fails only once the container has ended.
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

// addNamespaces makes the caller root in new namespaces. Real root keeps every ID, so that files
// keep their owners; anyone else may map only their own.
func addNamespaces(attr *syscall.SysProcAttr) {
	attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
	if os.Geteuid() != 0 {
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
		return
	}
	attr.UidMappings = identityMap("/proc/self/uid_map")
	attr.GidMappings = identityMap("/proc/self/gid_map")
	attr.GidMappingsEnableSetgroups = readSetting("/proc/self/setgroups") == "allow"
}

// identityMap maps each ID of the current user namespace to itself.
func identityMap(file string) []syscall.SysProcIDMap {
	var ranges []syscall.SysProcIDMap
	for line := range strings.Lines(readSetting(file)) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ranges
}

// restriction names the kernel setting that withholds user namespaces, as a suffix for an error.
func restriction() string {
	for _, s := range []struct{ name, value string }{
		{"user.max_user_namespaces", "0"},
		{"kernel.unprivileged_userns_clone", "0"},
		{"kernel.apparmor_restrict_unprivileged_userns", "1"},
	} {
		if readSetting("/proc/sys/"+strings.ReplaceAll(s.name, ".", "/")) == s.value {
			return fmt.Sprintf(" (sysctl %s is %s)", s.name, s.value)
		}
	}
	return ""
}

// readSetting returns "" for a setting that this kernel lacks.
func readSetting(file string) string {
	data, _ := os.ReadFile(file)
	return strings.TrimSpace(string(data))
}
