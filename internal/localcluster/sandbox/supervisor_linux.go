package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	supervisorName       = "tiphys-sandbox"
	controlFD            = 3
	execFD               = 4
	exitSupervisorFailed = 128
)

// Taking over here rather than in main spares every container the initialisation of the Kubernetes
// libraries. It also pins the supervisor to one thread, which dropPrivileges and Pdeathsig rely on.
func init() {
	if len(os.Args) == 1 && os.Args[0] == supervisorName {
		syscall.Exit(supervise())
	}
}

// supervise is the container's init: it starts the command, passes signals on, reaps orphans, and
// returns the command's exit code.
func supervise() int {
	// No inherited descriptor may reach the command. Old kernels, unconfined, lack the last call.
	unix.CloseOnExec(controlFD)
	unix.CloseOnExec(execFD)
	_ = unix.CloseRange(controlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	control := os.NewFile(controlFD, "control")
	requests := gob.NewDecoder(control)
	var spec Spec
	if requests.Decode(&spec) != nil {
		return exitSupervisorFailed
	}

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)
	command, err := launch(&spec)
	_ = gob.NewEncoder(control).Encode(reportOf(err)) // If the parent is gone, serve finds out.
	if command == nil {
		return exitSupervisorFailed
	}

	go serve(requests, command)
	go func() {
		for sig := range signals {
			_ = command.Signal(sig)
		}
	}()
	code := runUntil(command.Pid, &spec)
	if spec.Unconfined {
		killDescendants(command.Pid) // In a PID namespace, the kernel does this when we exit.
	}
	return code
}

// serve passes the parent's signals on, and kills the command when the parent is gone.
func serve(requests *gob.Decoder, command *os.Process) {
	for {
		var sig syscall.Signal
		if requests.Decode(&sig) != nil {
			_ = command.Kill()
			return
		}
		_ = command.Signal(sig)
	}
}

// launch prepares the container and starts its command, if it has one.
func launch(spec *Spec) (*os.Process, error) {
	prepare := confine
	if spec.Unconfined {
		prepare = leaveUnconfined
	}
	if err := prepare(spec); err != nil {
		return nil, err
	}
	if len(spec.Args) == 0 {
		return nil, nil
	}
	if err := os.MkdirAll(resolve(spec.WorkingDir), 0o755); err != nil {
		return nil, fmt.Errorf("create the working directory: %w", err)
	}
	if err := os.Chdir(spec.WorkingDir); err != nil {
		return nil, fmt.Errorf("enter the working directory: %w", err)
	}
	return spawn(spec, spec.Args, []*os.File{os.Stdin, os.Stdout, os.Stderr})
}

// spawn starts a process in the container. Only the main thread may call it, as no other has
// dropped its privileges.
func spawn(spec *Spec, args []string, stdio []*os.File) (*os.Process, error) {
	env, attr := spec.Env, &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	if spec.Image != nil {
		args, env = spec.Image.Loader.wrap(args, env)
	}
	if user := spec.User; user != nil {
		attr.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups, NoSetGroups: !maySetGroups()}
		chownPipes(stdio, user)
	}
	process, err := startProgram(args, &os.ProcAttr{Env: env, Files: stdio, Sys: attr})
	if err == nil {
		return process, nil
	}
	err = fmt.Errorf("cannot start %q: %w", args[0], errors.Unwrap(err))
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return nil, MissingProgramError(err.Error())
	}
	return nil, err
}

func startProgram(args []string, attr *os.ProcAttr) (*os.Process, error) {
	path, _ := lookupEnv(attr.Env, "PATH")
	if err := os.Setenv("PATH", path); err != nil {
		return nil, err
	}
	program, err := exec.LookPath(args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return nil, err
	}
	return os.StartProcess(program, args, attr)
}

// runUntil starts exec processes and reaps children until pid has ended, and returns its exit code.
func runUntil(pid int, spec *Spec) int {
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, unix.SIGCHLD)
	arrivals := make(chan *execProcess)
	go receiveExecProcesses(arrivals)
	execProcesses := map[int]*execProcess{}
	for {
		ended := reap()
		for child, code := range ended {
			if g, ok := execProcesses[child]; ok {
				g.finish(code)
				delete(execProcesses, child)
			}
		}
		if code, ok := ended[pid]; ok {
			return code
		}
		select {
		case <-childEnded:
		case g := <-arrivals:
			if child, ok := g.start(spec); ok {
				execProcesses[child] = g
			}
		}
	}
}

// reap collects the children that have ended, and returns their exit codes by process ID.
func reap() map[int]int {
	codes := map[int]int{}
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil) // Fails only if there is no child.
		if pid <= 0 {
			return codes
		}
		codes[pid] = exitCode(status)
	}
}

func lookupEnv(env []string, name string) (string, bool) {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

func (s *Spec) defaultHome(dir string) {
	if _, ok := lookupEnv(s.Env, "HOME"); !ok {
		s.Env = append(s.Env, "HOME="+dir)
	}
}
