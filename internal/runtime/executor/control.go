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

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// controlDir is the directory through which the "drain" command asks "run" for a safe shutdown. A request is an empty file,
// so it is idempotent, and it persists until "run" sees it.
type controlDir string

const (
	shutdownRequest = "shutdown-requested"
	killRequest     = "kill-requested"
	stateFile       = "shutdown-state"
)

// The states that "drain" prints. They end up in the workflow's status, so they contain no time or count, which would
// cost a write at each change.
const (
	stateUnanswered = "waiting for the executor to start the shutdown"
	stateCommand    = "running the shutdown command"
	stateRetrying   = "the shutdown command failed (%s) and is being retried"
	stateTerminated = "waiting for the application to exit after SIGTERM"
	stateKilling    = "killing the application"
)

// answerTimeout is how long "drain" waits for "run" to publish a state.
const answerTimeout = time.Second

// requestShutdown asks the "run" process in this container for a safe shutdown, and prints its state.
func requestShutdown(request *execapi.ShutdownRequest) error {
	c := controlDir(request.Control)
	// The descriptor is never closed: its lock blocks awaitRequesters until this process has exited.
	dir, err := syscall.Open(request.Control, syscall.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("ask for a shutdown: %s: %w", request.Control, err)
	}
	_ = syscall.Flock(dir, syscall.LOCK_SH|syscall.LOCK_NB) // a request works without it

	name := shutdownRequest
	if request.Kill {
		name = killRequest
	}
	first, err := c.request(name)
	if err != nil {
		return fmt.Errorf("ask for a shutdown: %w", err)
	}
	_, err = fmt.Println(c.answer(first))
	return err
}

func (c controlDir) answer(first bool) string {
	if c.requested(killRequest) {
		return stateKilling
	}
	var state string
	waitFor(answerTimeout, func() bool {
		data, _ := os.ReadFile(c.path(stateFile)) // absent until the run has seen a request
		state = string(data)
		// The first request waits a little longer, so that it reports the outcome of a quick shutdown command.
		return state != "" && (state != stateCommand || !first)
	})
	return cmp.Or(state, stateUnanswered)
}

// request creates a request's file, and reports whether it is new.
func (c controlDir) request(name string) (first bool, err error) {
	file, err := os.OpenFile(c.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	switch {
	case errors.Is(err, fs.ErrExist):
		return false, nil
	case err != nil:
		return false, err
	}
	return true, file.Close()
}

func (c controlDir) requested(name string) bool { return exists(c.path(name)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// publish replaces the state atomically. The shutdown continues even if that fails.
func (c controlDir) publish(state string) {
	draft := c.path(stateFile + ".new")
	err := os.WriteFile(draft, []byte(state), 0o644)
	if err == nil {
		err = os.Rename(draft, c.path(stateFile))
	}
	warnOf("record the state of the shutdown", err)
}

// awaitRequesters lets each "drain" process print its answer, since the exit of a container's first process kills the rest.
func (c controlDir) awaitRequesters() {
	dir, err := os.Open(string(c))
	if err != nil {
		return
	}
	defer func() { _ = dir.Close() }()
	waitFor(2*answerTimeout, func() bool {
		return !errors.Is(syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
	})
}

func (c controlDir) path(name string) string { return filepath.Join(string(c), name) }

// waitFor returns once done is true, or limit has passed.
func waitFor(limit time.Duration, done func() bool) {
	for deadline := time.Now().Add(limit); !done() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}
