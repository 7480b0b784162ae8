package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

const sharedDirMode = os.ModeSticky | 0o777

// layout names the parts of a container's scratch directory.
type layout struct {
	upper  string // What the container writes.
	merged string // What it sees.
	work   string
}

func newLayout(scratch string) (layout, error) {
	l := layout{
		upper: filepath.Join(scratch, "upper"), merged: filepath.Join(scratch, "merged"), work: filepath.Join(scratch, "work"),
	}
	if !supportsUpperLayer(scratch) {
		if err := mountFS("tmpfs", scratch, 0, "mode=700"); err != nil {
			return l, err
		}
	}
	for _, dir := range []string{l.upper, l.merged, l.work} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return l, err
		}
	}
	return l, nil
}

// supportsUpperLayer tells whether overlayfs can write to dir's file system. Network file systems
// and another overlay, as in a container, are among those that it cannot.
func supportsUpperLayer(dir string) bool {
	var stat unix.Statfs_t
	local := []uint32{
		unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC,
	}
	return unix.Statfs(dir, &stat) == nil && slices.Contains(local, uint32(stat.Type))
}

// overlay shows lower, which is never written, at path in the container.
func (l layout) overlay(lower, path string) error {
	work, err := os.MkdirTemp(l.work, "")
	if err != nil {
		return err
	}
	// Without "volatile", every unmount would sync the whole file system of the upper layer.
	options := "userxattr,volatile"
	for option, dir := range map[string]string{"lowerdir": lower, "upperdir": filepath.Join(l.upper, path), "workdir": work} {
		// Naming a layer by descriptor keeps commas and colons in its path out of the options.
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(fd) }()
		options += fmt.Sprintf(",%s=/proc/self/fd/%d", option, fd)
	}
	return mountFS("overlay", filepath.Join(l.merged, path), unix.MS_NODEV, options)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// resolve follows the symbolic links in path, even those that lead to nothing yet. A path that it
// cannot follow stays as it is.
func resolve(path string) string {
	resolved, err := securejoin.SecureJoin("/", path)
	if err != nil {
		return filepath.Join("/", path)
	}
	return resolved
}

// showImage lays one overlay over an image.
func (l layout) showImage(image string) error {
	// An overlay's top directory takes its mode and owner from the upper layer.
	info, err := os.Stat(image)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	_ = os.Chown(l.upper, int(owner.Uid), int(owner.Gid)) // The namespace may lack those IDs.
	if err := os.Chmod(l.upper, info.Mode()); err != nil {
		return err
	}
	if err := l.overlay(image, "/"); err != nil {
		const advice = "the image cache and the cluster's directory must be on file systems that overlayfs supports"
		return fmt.Errorf("%w; %s", err, advice)
	}
	// These are mounted while the host's tree is in reach, so none may be a link that leads there.
	for _, dir := range kernelDirs {
		if info, err := os.Lstat(filepath.Join(l.merged, dir)); err == nil && !info.IsDir() {
			if err := os.Remove(filepath.Join(l.merged, dir)); err != nil {
				return err
			}
		}
	}
	return nil
}

// addRuntimeFiles adds /tmp and the files that a container runtime provides. It runs inside the container's root.
func (i *Image) addRuntimeFiles() error {
	if tmp := resolve("/tmp"); !exists(tmp) {
		if err := errors.Join(os.MkdirAll(tmp, 0o755), os.Chmod(tmp, sharedDirMode)); err != nil {
			return err
		}
	}
	for path, content := range i.Files {
		dir := resolve(filepath.Dir(path))
		path = filepath.Join(dir, filepath.Base(path))
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.RemoveAll(path), os.WriteFile(path, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// chownPipes gives the pipes among files to user, who could otherwise not open /dev/stdout.
func chownPipes(files []*os.File, user *User) {
	for _, file := range files {
		var stat unix.Stat_t
		if fd := int(file.Fd()); unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
			_ = unix.Fchown(fd, int(user.UID), int(user.GID)) // The descriptor itself works regardless.
		}
	}
}
