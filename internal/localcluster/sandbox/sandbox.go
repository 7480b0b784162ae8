// Package sandbox runs one container's processes and knows nothing of Kubernetes.
//
// Every container is supervised by a copy of the current binary, which this package's init function
// takes over: importing the package is all that a program or a test has to do. A confined container
// has its own user, mount, PID, UTS and IPC namespaces over a throwaway overlay of an image or of the
// host's files, and shares the host's network.
// That guards the host's files against accidents, not against hostile code.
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

// A MissingProgramError says that the container has no such program as a command names.
type MissingProgramError string

func (e MissingProgramError) Error() string { return string(e) }

// Capabilities let a command act as root on its own files and processes. None of them can
// change a mount, make a device or trace the supervisor. The values are Linux's numbers.
var Capabilities = map[string]int{
	"CHOWN": 0, "DAC_OVERRIDE": 1, "FOWNER": 3, "FSETID": 4, "KILL": 5, "SETGID": 6, "SETUID": 7, "SYS_CHROOT": 18,
}

// Spec describes one container.
type Spec struct {
	// Args is the command. A bare program name is looked up in the PATH of Env.
	Args []string
	// Env is the whole environment, apart from a default for HOME.
	Env []string
	// WorkingDir is created if it is missing.
	WorkingDir string
	Hostname   string
	// User is root if nil.
	User *User
	// DropCapabilities names those of Capabilities that root is not to have.
	DropCapabilities []string

	// Image is what the container sees as "/". If it is nil, that is the host's root.
	Image *Image
	// Hide lists absolute paths of the host's root whose contents the container must not see.
	Hide   []string
	Mounts []Mount
	// Scratch is a new directory, given by absolute path, for what the container writes outside its
	// mounts. The caller disposes of it with RemoveAll.
	Scratch string

	// Unconfined runs the command directly on the host, which rules out Image and User. Hide, Hostname, DropCapabilities
	// and ReadOnly have no effect, and mount targets in Args, Env and WorkingDir are rewritten to their sources.
	Unconfined bool
}

// Image is a root file system other than the host's.
type Image struct {
	// Root is a directory, which is never written.
	Root string
	// Files replace the image's own, by path.
	Files map[string][]byte
	// Loader may be nil.
	Loader *Loader
}

// User is whom a container's processes run as. Unless the caller is root, it is the only user in the
// container: it owns all of the caller's files, and has no further groups.
type User struct {
	UID, GID uint32
	Groups   []uint32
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
	p, err := start(Spec{Scratch: scratch, Hostname: "check"}, nil, nil)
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
	if spec.Unconfined && (spec.Image != nil || spec.User != nil) {
		return nil, errors.New("an image or another user needs Linux namespaces")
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
