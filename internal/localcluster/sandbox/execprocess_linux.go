package sandbox

import (
	"encoding/gob"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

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
