package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ownDirs start empty in every container. The host's hold other programs' state and sockets, and
// files that a step could mistake for its own output.
var ownDirs = []string{"/dev", "/mnt", "/proc", "/run", "/sys", "/tmp"}

const sharedDirMode = os.ModeSticky | 0o777

// rootfs assembles a container's root. In a user namespace, overlayfs refuses a lower directory
// that has a mount beneath it, as "/" always has. So the root is a plain directory, and each
// directory in it is covered by an overlay of its own, for which it serves as the upper layer.
type rootfs struct {
	lower  string // What the container sees; never written.
	upper  string // What the container writes.
	merged string // upper again, with the overlays on top.
	work   string
}

// buildRoot returns the directory that is to become the container's root.
func buildRoot(spec *Spec) (string, error) {
	r := rootfs{
		lower:  spec.Root,
		upper:  filepath.Join(spec.Scratch, "upper"),
		merged: filepath.Join(spec.Scratch, "merged"),
		work:   filepath.Join(spec.Scratch, "work"),
	}
	if err := r.create(spec.Scratch); err != nil {
		return "", err
	}
	writable := []string{confinedHome, spec.WorkingDir}
	for _, m := range spec.Mounts {
		writable = append(writable, filepath.Dir(filepath.Join("/", m.Target)))
	}
	for _, dir := range writable {
		if err := r.claim(dir); err != nil {
			return "", err
		}
	}
	if err := r.showEntries("/"); err != nil {
		return "", err
	}
	for _, path := range append([]string{"/var/tmp"}, spec.Hide...) {
		if err := r.hide(path); err != nil {
			return "", fmt.Errorf("hide %s: %w", path, err)
		}
	}
	if err := r.keepResolver(); err != nil {
		return "", err
	}
	return r.merged, mountKernelDirs(r.merged)
}

func (r rootfs) create(scratch string) error {
	if !holdsUpperLayers(scratch) {
		if err := mountFS("tmpfs", scratch, 0, "mode=700"); err != nil {
			return err
		}
	}
	dirs := []string{r.upper, r.merged, r.work}
	for _, dir := range ownDirs {
		dirs = append(dirs, filepath.Join(r.upper, dir))
	}
	for _, dir := range dirs {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	if err := os.Chmod(filepath.Join(r.upper, "tmp"), sharedDirMode); err != nil {
		return err
	}
	return bind(r.upper, r.merged)
}

// holdsUpperLayers tells whether overlayfs can write to dir's file system. Network file systems
// and another overlay, as in a container, are among those that it cannot.
func holdsUpperLayers(dir string) bool {
	var stat unix.Statfs_t
	local := []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC}
	return unix.Statfs(dir, &stat) == nil && slices.Contains(local, uint32(stat.Type))
}

// claim makes dir writable by creating it in the upper layer beforehand: overlayfs cannot copy up
// a directory whose owner has no ID in the namespace.
func (r rootfs) claim(dir string) error {
	return os.MkdirAll(filepath.Join(r.upper, resolve(r.lower, dir)), 0o755)
}

// showEntries makes the entries of the lower directory dir appear in the container, one by one.
func (r rootfs) showEntries(dir string) error {
	entries, err := os.ReadDir(filepath.Join(r.lower, dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if slices.Contains(ownDirs, path) {
			continue
		}
		// An entry may vanish at any time, or be closed to this user; the container does without.
		if err := r.show(path, entry.Type()); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EACCES) {
			return err
		}
	}
	return nil
}

func (r rootfs) show(path string, kind fs.FileMode) error {
	source, target := filepath.Join(r.lower, path), filepath.Join(r.merged, path)
	switch {
	case kind.IsDir():
		return r.showDir(path)
	case kind.IsRegular():
		return bindReadOnly(source, target, false)
	case kind&fs.ModeSymlink != 0:
		link, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	}
	return nil
}

// showDir overlays a directory. Where that is refused, one that must be writable is rebuilt from
// its entries, and any other is shown read-only, which takes one mount however large it is.
func (r rootfs) showDir(path string) error {
	source, target := filepath.Join(r.lower, path), filepath.Join(r.merged, path)
	err := os.Mkdir(target, 0o755)
	claimed := errors.Is(err, fs.ErrExist)
	if err != nil && !claimed {
		return err
	}
	switch {
	case showsNothing(source), r.overlay(path) == nil:
		return nil
	case claimed:
		return r.showEntries(path)
	}
	return bindReadOnly(source, target, true)
}

// showsNothing tells whether dir is empty or closed to this user.
func showsNothing(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return unix.Access(dir, unix.X_OK) != nil
	}
	defer func() { _ = f.Close() }()
	names, _ := f.Readdirnames(1)
	return len(names) == 0
}

func (r rootfs) overlay(path string) error {
	work, err := os.MkdirTemp(r.work, "")
	if err != nil {
		return err
	}
	// Without "volatile", every unmount would sync the whole file system of the upper layer.
	options := "userxattr,volatile"
	for option, dir := range map[string]string{
		"lowerdir": filepath.Join(r.lower, path),
		"upperdir": filepath.Join(r.upper, path),
		"workdir":  work,
	} {
		// Naming a layer by descriptor keeps commas and colons in its path out of the options.
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(fd) }()
		options += fmt.Sprintf(",%s=/proc/self/fd/%d", option, fd)
	}
	return mountFS("overlay", filepath.Join(r.merged, path), unix.MS_NODEV, options)
}

// hide covers path with an empty directory or file.
func (r rootfs) hide(path string) error {
	target := filepath.Join(r.merged, resolve(r.lower, path))
	info, err := os.Lstat(target)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
		return nil
	case err != nil:
		return err
	case !info.IsDir():
		return bindReadOnly(os.DevNull, target, false)
	}
	empty, err := os.MkdirTemp(r.work, "")
	if err != nil {
		return err
	}
	if err := os.Chmod(empty, sharedDirMode); err != nil {
		return err
	}
	return bind(empty, target)
}

// keepResolver keeps DNS working where /etc/resolv.conf is a link into one of ownDirs.
func (r rootfs) keepResolver() error {
	path := resolve(r.lower, "/etc/resolv.conf")
	source, target := filepath.Join(r.lower, path), filepath.Join(r.merged, path)
	if exists(target) || !exists(source) {
		return nil
	}
	return bindReadOnly(source, target, false)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// resolve follows the symbolic links in path as if root were "/". Missing elements stay as they are.
func resolve(root, path string) string {
	const maxLinks = 40
	resolved, links := "/", 0
	for path != "" {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(resolved, name)
		link, err := os.Readlink(filepath.Join(root, next))
		if err != nil || links == maxLinks {
			resolved = next
			continue
		}
		links++
		if filepath.IsAbs(link) {
			resolved = "/"
		}
		path = link + "/" + path
	}
	return resolved
}
