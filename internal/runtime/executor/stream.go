package executor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// trailingOutputTimeout is how long output may arrive after the command's exit, as through a background tee. The wait lasts
	// this long only if a leftover process keeps the pipe open.
	trailingOutputTimeout = time.Second
	// maxPipeSize is the most that Linux lets an unprivileged process put in a pipe.
	maxPipeSize = 1 << 20
)

// A stream carries one of the command's outputs to ours, and to any copies.
type stream struct {
	// input is what the command writes to.
	input *os.File

	pipe   *os.File // nil if the command writes straight to our output
	output *os.File
	copies io.Writer
	done   chan struct{}
}

func tap(output *os.File, copies []io.Writer) (*stream, error) {
	if len(copies) == 0 {
		return &stream{input: output}, nil
	}
	pipe, input, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("capture the command's output: %w", err)
	}
	s := &stream{input: input, pipe: pipe, output: output, copies: io.MultiWriter(copies...), done: make(chan struct{})}
	go s.pump()
	return s, nil
}

func (s *stream) pump() {
	defer close(s.done)
	buffer := make([]byte, 64<<10)
	for {
		n, err := s.pipe.Read(buffer)
		s.write(buffer[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.readRemaining()
		}
		if err != nil {
			return
		}
	}
}

// readRemaining takes what is in the pipe now, without waiting. If our own output is
// read slowly, the deadline can pass with the command's last bytes still there.
func (s *stream) readRemaining() {
	conn, err := s.pipe.SyscallConn()
	if err != nil {
		return
	}
	buffer := make([]byte, maxPipeSize)
	_ = conn.Control(func(fd uintptr) {
		if n, _ := syscall.Read(int(fd), buffer); n > 0 {
			s.write(buffer[:n])
		}
	})
}

// write ignores errors: a broken log must not lose the step's result.
func (s *stream) write(data []byte) {
	if len(data) > 0 {
		_, _ = s.copies.Write(data)
		_, _ = s.output.Write(data)
	}
}

// finish returns once all that the command wrote before its exit has been passed on.
func (s *stream) finish() {
	if s.pipe == nil {
		return
	}
	_ = s.input.Close()
	_ = s.pipe.SetReadDeadline(time.Now().Add(trailingOutputTimeout))
	<-s.done
	_ = s.pipe.Close()
}

// A tail keeps at least the last size bytes written to it, and one more, so that the reader can tell whether a cut falls
// inside a character.
type tail struct {
	size int

	mu   sync.Mutex
	data []byte
}

func newTail(size int) *tail { return &tail{size: size + 1} }

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	if len(t.data) > 2*t.size {
		t.data = t.data[:copy(t.data, t.data[len(t.data)-t.size:])]
	}
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data)
}
