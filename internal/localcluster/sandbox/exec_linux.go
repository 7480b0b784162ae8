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
	type outcome struct {
		code int
		err  error
	}
	done := make(chan outcome, 1)
	go func() {
		defer s.close()
		var output sync.WaitGroup
		output.Go(func() { deliver(stdout, s.stdout) })
		output.Go(func() { deliver(stderr, s.stderr) })
		go feed(s.stdin, stdin)
		code, err := s.run(args)
		output.Wait()
		done <- outcome{code, err}
	}()
	select {
	case o := <-done:
		return o.code, o.err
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
