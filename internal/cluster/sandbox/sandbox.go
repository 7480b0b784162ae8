// Package sandbox runs one container's processes and knows nothing of Kubernetes.
//
// Every container is supervised by a copy of the current binary, which this package's init function
// takes over: importing the package is all that a program or a test has to do. A confined container
// has its own user, mount, PID, UTS and IPC namespaces over a throwaway overlay, and shares the
// host's network. That guards the host's files against accidents, not against hostile code.
package sandbox

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrEnded is returned by Exec for a container that no longer runs.
var ErrEnded = errors.New("the container has ended")

// Spec describes one container.
type Spec struct {
	// Args is the command. A bare program name is looked up in the PATH of Env.
	Args []string
	// Env is the whole environment, apart from a default for HOME.
	Env []string
	// WorkingDir is created if it is missing.
	WorkingDir string
	Hostname   string

	// Root is the directory that the container sees as "/". It is never written, and defaults to
	// the host's root.
	Root string
	// Hide lists absolute paths in Root whose contents the container must not see.
	Hide   []string
	Mounts []Mount
	// Scratch is a new directory, given by absolute path, for what the container writes outside its
	// mounts. The caller disposes of it with RemoveAll.
	Scratch string

	// Unconfined runs the command directly on the host. Root, Hide, Hostname and ReadOnly have no
	// effect, and mount targets in Args, Env and WorkingDir are rewritten to their sources.
	Unconfined bool
}

// Mount makes a file or directory of the host appear in the container.
type Mount struct {
	Source   string
	Target   string
	ReadOnly bool
}

// Check reports why containers cannot be confined on this machine, or nil if they can.
func Check() error {
	scratch, err := os.MkdirTemp("", "tiphys-check-")
	if err != nil {
		return err
	}
	// With no command, the supervisor builds the sandbox and exits.
	p, err := start(Spec{Root: "/", Scratch: scratch, Hostname: "check"}, nil, nil)
	if err == nil {
		p.Wait()
	}
	return errors.Join(err, RemoveAll(scratch))
}

// Start returns once the command is running. The container dies with the calling process, however
// that ends.
func Start(spec Spec, stdout, stderr io.Writer) (*Process, error) {
	if len(spec.Args) == 0 {
		return nil, errors.New("no command to run")
	}
	if spec.Root == "" {
		spec.Root = "/"
	}
	if err := os.MkdirAll(spec.Scratch, 0o700); err != nil {
		return nil, err
	}
	return start(spec, stdout, stderr)
}

// RemoveAll is os.RemoveAll for trees that a container has written to, where overlayfs and the
// command itself leave directories that deny their owner access.
func RemoveAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	// The walk is best effort: the second removal reports whatever still stands in the way.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
