package sandbox

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Each message on the exec socket is one byte with four descriptors: a new socket, and the stdin,
// stdout and stderr of an exec process. The new socket carries its arguments to the supervisor,
// and a startReport and then its exit code back.
const execFiles = 4

const exitKilled = 128 + int(unix.SIGKILL)

// Exec runs another command in the container, with its environment and working directory, and
// returns the exit code once the command's output has ended. Any stream may be nil. The command
// dies with the container. It outlives ctx, as on Kubernetes, and may then still use the streams.
func (p *Process) Exec(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	if len(args) == 0 {
		return 0, errors.New("no command to run")
	}
	s, err := p.openSession()
	if err != nil {
		return 0, err
	}
	var code int
	done := make(chan struct{})
	go func() {
		defer s.close()
		var output sync.WaitGroup
		output.Go(func() { deliver(stdout, s.stdout) })
		output.Go(func() { deliver(stderr, s.stderr) })
		go feed(s.stdin, stdin)
		code, err = s.run(args)
		output.Wait()
		close(done)
	}()
	select {
	case <-done:
		return code, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// A session is one side's ends of the connections to an exec process.
type session struct{ socket, stdin, stdout, stderr *os.File }

func (s *session) close() { closeAll(s.socket, s.stdin, s.stdout, s.stderr) }

func (p *Process) openSession() (*session, error) {
	var ours, theirs session
	defer theirs.close()
	var errs [execFiles]error
	ours.socket, theirs.socket, errs[0] = socketPair(unix.SOCK_STREAM | unix.SOCK_NONBLOCK)
	theirs.stdin, ours.stdin, errs[1] = os.Pipe()
	ours.stdout, theirs.stdout, errs[2] = os.Pipe()
	ours.stderr, theirs.stderr, errs[3] = os.Pipe()
	err := errors.Join(errs[:]...)
	if err == nil {
		err = theirs.sendOver(p.execs)
	}
	if err != nil {
		ours.close()
		return nil, err
	}
	return &ours, nil
}

func (s *session) sendOver(socket *os.File) error {
	rights := unix.UnixRights(int(s.socket.Fd()), int(s.stdin.Fd()), int(s.stdout.Fd()), int(s.stderr.Fd()))
	var sendErr error
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { sendErr = unix.Sendmsg(int(fd), []byte{0}, rights, nil, unix.MSG_NOSIGNAL) })
	}
	switch {
	case err != nil, errors.Is(sendErr, unix.EPIPE), errors.Is(sendErr, unix.ECONNRESET):
		return ErrEnded
	case sendErr != nil:
		return fmt.Errorf("reach the container's supervisor: %w", sendErr)
	}
	return nil
}

func (s *session) run(args []string) (int, error) {
	reports := gob.NewDecoder(s.socket)
	var started startReport
	if gob.NewEncoder(s.socket).Encode(args) != nil || reports.Decode(&started) != nil {
		return 0, ErrEnded
	}
	if err := started.err(); err != nil {
		return 0, err
	}
	code := exitKilled
	_ = reports.Decode(&code) // A supervisor that exits without a report has killed the process.
	return code, nil
}

// deliver reads to the end even if w fails, so that one side's departure does not block the other.
func deliver(w io.Writer, r io.Reader) {
	if w != nil {
		_, _ = io.Copy(w, r)
	}
	_, _ = io.Copy(io.Discard, r)
}

func feed(pipe *os.File, r io.Reader) {
	defer closeAll(pipe)
	if r != nil {
		deliver(pipe, r)
	}
}

// An execProcess is the supervisor's side of Exec: a process in the container besides its command.
type execProcess struct {
	session
	args    []string
	reports *gob.Encoder
}

// receiveExecProcesses reads the exec socket until the parent is gone.
func receiveExecProcesses(arrivals chan<- *execProcess) {
	const sizeOfDescriptor = 4
	control := make([]byte, unix.CmsgSpace(execFiles*sizeOfDescriptor))
	for {
		n, controlLen, _, _, err := unix.Recvmsg(execFD, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || n == 0 {
			return
		}
		files := filesIn(control[:controlLen])
		if len(files) == execFiles {
			g := &execProcess{session: session{files[0], files[1], files[2], files[3]}, reports: gob.NewEncoder(files[0])}
			if gob.NewDecoder(g.socket).Decode(&g.args) == nil {
				arrivals <- g
				continue
			}
		}
		closeAll(files...)
	}
}

// filesIn returns fewer files than were sent if we are out of descriptors.
func filesIn(control []byte) []*os.File {
	var files []*os.File
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "exec"))
		}
	}
	return files
}

// start starts the process, and reports the outcome to the parent. A report fails only if the parent is gone.
func (g *execProcess) start(spec *Spec) (pid int, ok bool) {
	if spec.Unconfined {
		rewriter(spec.Mounts).rewriteAll(g.args)
	}
	stdio := []*os.File{g.stdin, g.stdout, g.stderr}
	process, err := spawn(spec, g.args, stdio)
	closeAll(stdio...)
	_ = g.reports.Encode(reportOf(err))
	if err != nil {
		closeAll(g.socket)
		return 0, false
	}
	pid = process.Pid
	_ = process.Release() // reap collects it.
	return pid, true
}

func (g *execProcess) finish(code int) {
	_ = g.reports.Encode(code)
	closeAll(g.socket)
}
