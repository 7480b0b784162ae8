package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// ownDirs start empty in every container. The host's hold other programs' state and sockets, and
// files that a step could mistake for its own output.
var ownDirs = []string{"/dev", "/mnt", "/proc", "/run", "/sys", "/tmp"}

// showHost assembles a container's root from the host's. In a user namespace, overlayfs refuses a
// lower directory that has a mount beneath it, as "/" always has. So the root is a plain directory, and
// each directory in it is covered by an overlay of its own, for which it serves as the upper layer.
func (l layout) showHost(spec *Spec) error {
	for _, dir := range ownDirs {
		if err := os.Mkdir(filepath.Join(l.upper, dir), 0o755); err != nil {
			return err
		}
	}
	if err := os.Chmod(filepath.Join(l.upper, "tmp"), sharedDirMode); err != nil {
		return err
	}
	if err := bind(l.upper, l.merged); err != nil {
		return err
	}
	// These are created in the upper layer beforehand: overlayfs cannot copy up a directory whose owner has no ID
	// in the namespace.
	writable := []string{confinedHome, spec.WorkingDir}
	for _, m := range spec.Mounts {
		writable = append(writable, filepath.Dir(filepath.Join("/", m.Target)))
	}
	for _, dir := range writable {
		if err := os.MkdirAll(filepath.Join(l.upper, resolve(dir)), 0o755); err != nil {
			return err
		}
	}
	if err := l.showEntries("/"); err != nil {
		return err
	}
	for _, path := range append([]string{"/var/tmp"}, spec.Hide...) {
		if err := l.hide(path); err != nil {
			return fmt.Errorf("hide %s: %w", path, err)
		}
	}
	return l.keepResolver()
}

// showEntries makes the entries of the host's directory dir appear in the container, one by one.
func (l layout) showEntries(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if slices.Contains(ownDirs, path) {
			continue
		}
		// An entry may vanish at any time, or be closed to this user; the container does without.
		if err := l.show(path, entry.Type()); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EACCES) {
			return err
		}
	}
	return nil
}

func (l layout) show(path string, kind fs.FileMode) error {
	target := filepath.Join(l.merged, path)
	switch {
	case kind.IsDir():
		return l.showDir(path)
	case kind.IsRegular():
		return bindReadOnly(path, target, false)
	case kind&fs.ModeSymlink != 0:
		link, err := os.Readlink(path)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	}
	return nil
}

// showDir overlays a directory. Where that is refused, one that must be writable is rebuilt from
// its entries, and any other is shown read-only, which takes one mount however large it is.
func (l layout) showDir(path string) error {
	target := filepath.Join(l.merged, path)
	err := os.Mkdir(target, 0o755)
	writable := errors.Is(err, fs.ErrExist)
	if err != nil && !writable {
		return err
	}
	switch {
	case showsNothing(path), l.overlay(path, path) == nil:
		return nil
	case writable:
		return l.showEntries(path)
	}
	return bindReadOnly(path, target, true)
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

// hide covers path with an empty directory or file.
func (l layout) hide(path string) error {
	target := filepath.Join(l.merged, resolve(path))
	info, err := os.Lstat(target)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
		return nil
	case err != nil:
		return err
	case !info.IsDir():
		return bindReadOnly(os.DevNull, target, false)
	}
	empty, err := os.MkdirTemp(l.work, "")
	if err != nil {
		return err
	}
	if err := os.Chmod(empty, sharedDirMode); err != nil {
		return err
	}
	return bind(empty, target)
}

// keepResolver keeps DNS working where /etc/resolv.conf is a link into one of ownDirs.
func (l layout) keepResolver() error {
	path := resolve("/etc/resolv.conf")
	target := filepath.Join(l.merged, path)
	if exists(target) || !exists(path) {
		return nil
	}
	return bindReadOnly(path, target, false)
}
