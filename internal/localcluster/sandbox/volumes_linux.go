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
