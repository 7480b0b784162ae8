package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

var kernelDirs = []string{"/dev", "/proc", "/sys"}

// mountKernelDirs fills kernelDirs under root.
func mountKernelDirs(root string) error {
	proc := filepath.Join(root, "proc")
	if err := mountFS("proc", proc, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	// These act on the whole machine, and ask only whether the writer is the host's root.
	for _, name := range []string{"acpi", "bus", "fs", "irq", "scsi", "sys", "sysrq-trigger"} {
		if path := filepath.Join(proc, name); exists(path) {
			if err := bindReadOnly(path, path, false); err != nil {
				return err
			}
		}
	}
	if exists("/sys") {
		if err := bindReadOnly("/sys", filepath.Join(root, "sys"), true); err != nil {
			return err
		}
	}
	return mountDev(filepath.Join(root, "dev"))
}

func mountDev(dev string) error {
	if err := mountFS("tmpfs", dev, unix.MS_NOSUID, "mode=755"); err != nil {
		return err
	}
	// A read-only mount protects a device's mode and owner, and still lets data through.
	for _, name := range []string{"full", "null", "random", "tty", "urandom", "zero"} {
		if source := filepath.Join("/dev", name); exists(source) {
			if err := bindReadOnly(source, filepath.Join(dev, name), false); err != nil {
				return err
			}
		}
	}
	for name, link := range map[string]string{
		"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx",
	} {
		if err := os.Symlink(link, filepath.Join(dev, name)); err != nil {
			return err
		}
	}
	if err := mountFS("tmpfs", filepath.Join(dev, "shm"), unix.MS_NOSUID|unix.MS_NODEV, "mode=1777"); err != nil {
		return err
	}
	return mountFS("devpts", filepath.Join(dev, "pts"), unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666")
}

func mountFS(kind, target string, flags uintptr, options string) error {
	if err := makeMountPoint(target, true); err != nil {
		return err
	}
	if err := unix.Mount(kind, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s: %w", kind, err)
	}
	return nil
}

func bind(source, target string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("bind %s: %w", source, err)
	}
	return nil
}

// bindReadOnly shows source and every mount beneath it at target, which it creates if need be.
func bindReadOnly(source, target string, isDir bool) error {
	if err := makeMountPoint(target, isDir); err != nil {
		return err
	}
	if err := bind(source, target); err != nil {
		return err
	}
	attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID}
	if err := unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, attr); err != nil {
		// The cause is not wrapped: no caller may take it for a harmless one and leave the mount writable.
		return fmt.Errorf("make %s read-only, which needs Linux 5.12: %s", source, err.Error())
	}
	return nil
}

func makeMountPoint(path string, isDir bool) error {
	switch {
	case exists(path):
		return nil
	case isDir:
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o644)
}

func (s *Spec) allMounts() []Mount {
	if s.Image == nil || s.Image.Loader == nil {
		return s.Mounts
	}
	return slices.Concat(s.Mounts, s.Image.Loader.Mounts)
}

// detachedMount is a copy of a Mount's source that is not yet part of any tree.
type detachedMount struct {
	Mount
	tree *os.File
}

// openMounts returns the mounts with outer targets before those nested in them.
func openMounts(mounts []Mount) ([]detachedMount, error) {
	var detached []detachedMount
	for _, m := range mounts {
		fd, err := unix.OpenTree(unix.AT_FDCWD, m.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return nil, fmt.Errorf("open %s to mount it at %s: %w", m.Source, m.Target, err)
		}
		m.Target = filepath.Join("/", m.Target)
		detached = append(detached, detachedMount{m, os.NewFile(uintptr(fd), m.Source)})
	}
	slices.SortStableFunc(detached, func(a, b detachedMount) int { return cmp.Compare(a.Target, b.Target) })
	return detached, nil
}

func attachMounts(mounts []detachedMount) error {
	for _, m := range mounts {
		if err := m.attach(); err != nil {
			return fmt.Errorf("mount %s: %w", m.Target, err)
		}
	}
	// Read-only comes last, because a nested mount needs its mount point made in the outer one.
	for _, m := range mounts {
		attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
		if m.ReadOnly {
			attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
		}
		if err := errors.Join(unix.MountSetattr(int(m.tree.Fd()), "", unix.AT_EMPTY_PATH, attr), m.tree.Close()); err != nil {
			return fmt.Errorf("restrict the mount at %s: %w", m.Target, err)
		}
	}
	return nil
}

func (m detachedMount) attach() error {
	info, err := m.tree.Stat()
	if err != nil {
		return err
	}
	target := resolve(m.Target)
	if err := makeMountPoint(target, info.IsDir()); err != nil {
		return err
	}
	return unix.MoveMount(int(m.tree.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
