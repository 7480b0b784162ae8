//go:build !linux

package sandbox

import (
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

// Wait reports a failure on this system.
func (*Process) Wait() int { return 1 }
