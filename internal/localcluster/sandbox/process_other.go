//go:build !linux

package sandbox

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"syscall"
)

// Process is a running container, of which there are none outside Linux.
type Process struct{}

func start(Spec, io.Writer, io.Writer) (*Process, error) {
	return nil, fmt.Errorf("running steps locally needs Linux, and this is %s", runtime.GOOS)
}

// Signal does nothing on this system.
func (*Process) Signal(syscall.Signal) {}

// Exec finds no container on this system.
func (*Process) Exec(context.Context, []string, io.Reader, io.Writer, io.Writer) (int, error) {
	return 0, ErrEnded
}

// Wait reports a failure on this system.
func (*Process) Wait() int { return 1 }
