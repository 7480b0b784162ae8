package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// buildImageRoot lays one overlay over an image, and returns the directory that is to become the
// container's root.
func buildImageRoot(image, scratch string) (string, error) {
	l, err := newLayout(scratch)
	if err != nil {
		return "", err
	}
	// An overlay's top directory takes its mode and owner from the upper layer.
	info, err := os.Stat(image)
	if err != nil {
		return "", err
	}
	owner := info.Sys().(*syscall.Stat_t)
	_ = os.Chown(l.upper, int(owner.Uid), int(owner.Gid)) // The namespace may lack those IDs.
	if err := os.Chmod(l.upper, info.Mode()); err != nil {
		return "", err
	}
	if err := l.overlay(image, "/"); err != nil {
		const advice = "the image cache and the cluster's directory must be on file systems that overlayfs supports"
		return "", fmt.Errorf("%w; %s", err, advice)
	}
	// These are mounted while the host's tree is in reach, so none may be a link that leads there.
	for _, dir := range kernelDirs {
		if info, err := os.Lstat(filepath.Join(l.merged, dir)); err == nil && !info.IsDir() {
			if err := os.Remove(filepath.Join(l.merged, dir)); err != nil {
				return "", err
			}
		}
	}
	return l.merged, mountKernelDirs(l.merged)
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
