package executor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/internal/report"
)

// control is the directory through which "drain" talks to "run". A request is an
// empty file, so it can be repeated, and it keeps until the run is there to see it.
type control string

const (
	shutdownRequest = "shutdown-requested"
	killRequest     = "kill-requested"
	stateFile       = "shutdown-state"
)

// The states that drain prints. They end up in the workflow's status, so they
// hold no time or count, which would cost a write at each change.
const (
	stateUnanswered = "waiting for the executor to start the shutdown"
	stateCommand    = "running the shutdown command"
	stateRetrying   = "the shutdown command failed (%s) and is being retried"
	stateTerminated = "waiting for the application to exit after SIGTERM"
	stateKilling    = "killing the application"
)

// answerTime is how long drain waits for news.
const answerTime = time.Second

// drain makes a request of the run in this container, and prints its state.
func drain(request *report.Drain) error {
	c := control(request.Control)
	// The descriptor is never closed: its lock holds awaitCallers until this process has exited.
	dir, err := syscall.Open(request.Control, syscall.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", request.Control, err)
	}
	_ = syscall.Flock(dir, syscall.LOCK_SH|syscall.LOCK_NB) // a request works without it

	name := shutdownRequest
	if request.Kill {
		name = killRequest
	}
	first, err := c.request(name)
	if err != nil {
		return err
	}
	_, err = fmt.Println(c.answer(first))
	return err
}

func (c control) answer(first bool) string {
	if c.requested(killRequest) {
		return stateKilling
	}
	var state string
	waitFor(answerTime, func() bool {
		data, _ := os.ReadFile(c.path(stateFile)) // absent until the run has seen a request
		state = string(data)
		// Whoever starts a quick command hears how it went.
		return state != "" && (state != stateCommand || !first)
	})
	return cmp.Or(state, stateUnanswered)
}

// request reports whether it is the first of its kind.
func (c control) request(name string) (first bool, err error) {
	file, err := os.OpenFile(c.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	switch {
	case errors.Is(err, fs.ErrExist):
		return false, nil
	case err != nil:
		return false, err
	}
	return true, file.Close()
}

func (c control) requested(name string) bool {
	_, err := os.Lstat(c.path(name))
	return err == nil
}

// publish replaces the state in one step. The shutdown goes on even if it cannot.
func (c control) publish(state string) {
	draft := c.path(stateFile + ".new")
	err := os.WriteFile(draft, []byte(state), 0o644)
	if err == nil {
		err = os.Rename(draft, c.path(stateFile))
	}
	if err != nil {
		warn(fmt.Errorf("record the state of the shutdown: %w", err))
	}
}

// awaitCallers lets each drain finish its answer, since the end of a container's
// first process kills all the others.
func (c control) awaitCallers() {
	dir, err := os.Open(string(c))
	if err != nil {
		return
	}
	defer func() { _ = dir.Close() }()
	waitFor(2*answerTime, func() bool {
		return !errors.Is(syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
	})
}

func (c control) path(name string) string { return filepath.Join(string(c), name) }

// waitFor returns once done is true, or limit has passed.
func waitFor(limit time.Duration, done func() bool) {
	for deadline := time.Now().Add(limit); !done() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}
