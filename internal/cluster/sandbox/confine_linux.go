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

const confinedHome = "/root"

// keptCapabilities let a command act as root on its own files and processes. None of them can
// change a mount, make a device or trace the supervisor.
var keptCapabilities = []int{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID,
	unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SYS_CHROOT,
}

// confine moves the supervisor, already in its namespaces, into the container's file system.
func confine(spec *Spec) error {
	unix.Umask(0o022)
	spec.defaultHome(confinedHome)
	spec.WorkingDir = filepath.Join("/", spec.WorkingDir)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("mount in a user namespace: %w%s", err, restriction())
	}
	root, err := buildRoot(spec)
	if err != nil {
		return fmt.Errorf("build the container's file system: %w", err)
	}
	// Sources are opened while the host's tree is in reach and attached once it is not, so that no
	// symbolic link in a target can lead outside.
	volumes, err := openMounts(spec.allMounts())
	if err != nil {
		return err
	}
	if err := pivot(root); err != nil {
		return fmt.Errorf("enter the container's file system: %w", err)
	}
	if spec.Image != nil {
		if err := spec.Image.furnish(); err != nil {
			return fmt.Errorf("add the runtime's files to the image: %w", err)
		}
	}
	if err := attachMounts(volumes); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(spec.Hostname)); err != nil {
		return fmt.Errorf("set the host name %q: %w", spec.Hostname, err)
	}
	return dropPrivileges()
}

func buildRoot(spec *Spec) (string, error) {
	if spec.Image != nil {
		return buildImageRoot(spec.Image.Root, spec.Scratch)
	}
	return buildHostRoot(spec)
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

// pivot makes root the root and lets go of the host's.
func pivot(root string) error {
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return os.NewSyscallError("umount", err)
	}
	return os.Chdir("/")
}

// dropPrivileges limits the programs that the calling thread starts to keptCapabilities, and
// to none unless they run as root.
func dropPrivileges() error {
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return fmt.Errorf("drop ambient capabilities: %w", err)
	}
	for capability := 0; ; capability++ {
		if slices.Contains(keptCapabilities, capability) {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			break // Past the last one that this kernel has.
		}
		if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	return os.NewSyscallError("set no_new_privs", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}
