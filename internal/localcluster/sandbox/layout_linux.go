package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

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
