package controlplane

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

// formatVersion changes when a release can no longer read what an earlier one stored.
const formatVersion = "1"

// openDataDir creates, locks and checks the directory, and returns its absolute path.
// The lock comes first, because a second etcd on the same files hangs silently.
func openDataDir(dir string) (string, io.Closer, error) {
	if dir == "" {
		return "", nil, errors.New("the control plane needs a data directory")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", nil, fmt.Errorf("resolve the data directory: %w", err)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", nil, fmt.Errorf("create the data directory: %w", err)
	}
	lock, err := Lock(dir)
	if err != nil {
		return "", nil, err
	}
	if err := checkFormat(dir); err != nil {
		return "", nil, errors.Join(err, lock.Close())
	}
	return dir, lock, nil
}

// ErrInUse is the cause of Lock's error if a control plane runs in the directory.
var ErrInUse = errors.New("in use by another cluster")

// KubeconfigIn returns the path of the kubeconfig in a data directory.
func KubeconfigIn(dir string) string { return filepath.Join(dir, "kubeconfig") }

// Lock keeps a control plane from starting in dir, and fails if one runs there.
func Lock(dir string) (io.Closer, error) {
	lock, err := fileutil.TryLockFile(filepath.Join(dir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("data directory %s is %w: stop that one or choose another directory", dir, ErrInUse)
	}
	if err != nil {
		return nil, fmt.Errorf("lock the data directory: %w", err)
	}
	return lock, nil
}

func checkFormat(dir string) error {
	path := filepath.Join(dir, "format-version")
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return replaceFile(path, []byte(formatVersion+"\n"))
	}
	if err != nil {
		return fmt.Errorf("read the data directory's format: %w", err)
	}
	if found := strings.TrimSpace(string(content)); found != formatVersion {
		return fmt.Errorf("data directory %s has format version %.20q, and this release reads only %q: "+
			"use the release that wrote it or choose another directory", dir, found, formatVersion)
	}
	return nil
}

// replaceFile writes a file of mode 0600 so that no reader sees a part of it.
func replaceFile(path string, content []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	_, err = temp.Write(content)
	err = errors.Join(err, temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("write %s: %w", path, err), os.Remove(temp.Name()))
	}
	return nil
}
