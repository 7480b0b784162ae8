package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const confinedHome = "/root"

// confine moves the supervisor, already in its namespaces, into the container's file system.
func confine(spec *Spec) error {
	unix.Umask(0o022)
	spec.defaultHome(confinedHome)
	spec.WorkingDir = filepath.Join("/", spec.WorkingDir)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("mount in a user namespace: %w%s", err, userNamespaceHint())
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
		if err := spec.Image.addRuntimeFiles(); err != nil {
			return fmt.Errorf("add the runtime's files to the image: %w", err)
		}
	}
	if err := attachMounts(volumes); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(spec.Hostname)); err != nil {
		return fmt.Errorf("set the host name %q: %w", spec.Hostname, err)
	}
	return dropPrivileges(spec.DropCapabilities)
}

// buildRoot returns the directory that is to become the container's root.
func buildRoot(spec *Spec) (string, error) {
	l, err := newLayout(spec.Scratch)
	switch {
	case err != nil:
	case spec.Image != nil:
		err = l.showImage(spec.Image.Root)
	default:
		err = l.showHost(spec)
	}
	if err != nil {
		return "", err
	}
	return l.merged, mountKernelDirs(l.merged)
}

// pivot makes root the root and detaches the host's.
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

// dropPrivileges limits the programs that the calling thread starts to Capabilities less the dropped ones, and
// to none unless they run as root.
func dropPrivileges(dropped []string) error {
	var kept []int
	for name, number := range Capabilities {
		if !slices.Contains(dropped, name) {
			kept = append(kept, number)
		}
	}
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return fmt.Errorf("drop ambient capabilities: %w", err)
	}
	for capability := 0; ; capability++ {
		if slices.Contains(kept, capability) {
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
