// Package containersync owns the directory through which the containers of one pod learn
// of each other's progress. The executor links it, so it uses the standard library alone.
//
// The step's own programs can write there, and the agent, which holds credentials,
// reads there. So no path is ever followed out of the directory.
package containersync

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const (
	// Interval is how often a container that waits polls.
	Interval = 50 * time.Millisecond
	// exitDied is the exit code assumed for a container that died without announcing one.
	exitDied = 128 + int(syscall.SIGKILL)

	// startTimeout is how long a container of a stopping pod has to show that it has started.
	startTimeout = 2 * time.Second
	// maxMarker is below the shortest limit that file systems put on a link's target.
	maxMarker = 1000

	lockSuffix = ".lock"
	exitSuffix = ".exit"
	doneSuffix = ".done"
)

// Pod is one container's view of the others. It is safe for concurrent use.
type Pod struct {
	root *os.Root
	name string
	// lock is held for as long as this process lives, so that the others can detect its death.
	lock *os.File

	mu sync.Mutex
	// alive has the containers whose lock was seen held. A free lock alone proves nothing:
	// the container may be starting, and some sandboxes share no locks among containers.
	alive    map[string]bool
	giveUpAt time.Time
}

// Join enters the directory as the container of that name.
func Join(dir, name string) (*Pod, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("reach the pod's other containers: %w", err)
	}
	p := &Pod{root: root, name: name, alive: map[string]bool{}}
	if p.lock, err = p.create(name + lockSuffix); err != nil {
		return nil, errors.Join(fmt.Errorf("reach the pod's other containers: %w", err), root.Close())
	}
	// Without locks, it is left to the controller to notice a sudden death.
	for errors.Is(syscall.Flock(int(p.lock.Fd()), syscall.LOCK_EX), syscall.EINTR) {
	}
	return p, nil
}

// create makes a file that every user can read, whatever the umask.
func (p *Pod) create(name string) (*os.File, error) {
	file, err := p.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return nil, err
	}
	if err := file.Chmod(0o644); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (p *Pod) writeFile(name, content string) error {
	file, err := p.create(name)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Close())
}

// writeMarker stores text as the target of a symbolic link. A link appears atomically, needs no free block and no read
// permission, and is never followed.
func (p *Pod) writeMarker(name, text string) error {
	return p.root.Symlink(text[:min(len(text), maxMarker)], name)
}

func (p *Pod) readMarker(name string) (string, bool) {
	text, err := p.root.Readlink(name)
	return text, err == nil
}

// AnnounceExit tells the others that this container's command has ended.
func (p *Pod) AnnounceExit(code int) error {
	return p.writeMarker(p.name+exitSuffix, strconv.Itoa(code))
}

// MarkDone tells the others that this container's outputs and log are complete.
func (p *Pod) MarkDone() error { return p.writeMarker(p.name+doneSuffix, "done") }

// MarkStopping says that the pod is being stopped, so that a container which has not started never will.
func (p *Pod) MarkStopping() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.giveUpAt.IsZero() {
		p.giveUpAt = time.Now().Add(startTimeout)
	}
}

// Exit returns the exit code of a container's command, if that has ended.
func (p *Pod) Exit(name string) (code int, ended bool) {
	gone := p.died(name) // first, since a container announces its end and then releases its lock
	if text, ok := p.readMarker(name + exitSuffix); ok {
		if code, err := strconv.Atoi(text); err == nil {
			return code, true
		}
	}
	return exitDied, gone
}

// Exited reports whether the commands of all those containers have ended.
func (p *Pod) Exited(names []string) bool {
	all := true
	for _, name := range names { // No early return: each lock must be seen while it is held.
		_, ended := p.Exit(name)
		all = all && ended
	}
	return all
}

// Failed returns the first of those containers whose command has failed, or "".
func (p *Pod) Failed(names []string) (name string, code int) {
	for _, name := range names {
		if code, ended := p.Exit(name); ended && code != 0 {
			return name, code
		}
	}
	return "", 0
}

// AllDone reports whether all those containers have called MarkDone or died.
func (p *Pod) AllDone(names []string) bool {
	all := true
	for _, name := range names {
		_, done := p.readMarker(name + doneSuffix)
		all = (done || p.died(name)) && all
	}
	return all
}

func (p *Pod) died(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch held, err := p.locked(name); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return false
	case held:
		p.alive[name] = true
		return false
	case err == nil && p.alive[name]:
		return true
	}
	return !p.giveUpAt.IsZero() && time.Now().After(p.giveUpAt)
}

func (p *Pod) locked(name string) (bool, error) {
	file, err := p.root.OpenFile(name+lockSuffix, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return true, nil
	}
	return false, err
}

// Joined reports whether a container has started.
func (p *Pod) Joined(name string) bool {
	_, started := p.User(name)
	return started
}

// User returns the user that a container runs as, if it has started.
func (p *Pod) User(name string) (uid uint32, known bool) {
	info, err := p.root.Lstat(name + lockSuffix)
	if err != nil {
		return 0, false
	}
	return info.Sys().(*syscall.Stat_t).Uid, true
}
