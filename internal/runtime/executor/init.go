package executor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// maxDelivery bounds the postStart hook, during which the kubelet does nothing else for the pod.
const maxDelivery = time.Minute

// initialize installs the executor last, so that a container which can start has its files too.
func initialize(request *execapi.Init) error {
	for i, path := range request.Files {
		content, err := execapi.StagedFile(request.First+i, os.Getenv)
		if err == nil {
			err = writeExecutable(path, bytes.NewReader(content))
		}
		if err != nil {
			return fmt.Errorf("stage %s: %w", path, err)
		}
	}
	if request.Install != "" {
		if err := install(request.Install); err != nil {
			return fmt.Errorf("install the executor: %w", err)
		}
	}
	if len(request.Then) == 0 {
		return nil
	}
	return fmt.Errorf("run %s: %w", request.Then[0], syscall.Exec(request.Then[0], request.Then, os.Environ()))
}

func awaitFile(path string) error {
	waitFor(maxDelivery, func() bool { return exists(path) })
	_, err := os.Lstat(path)
	return err
}

func install(path string) error {
	self, err := openSelf()
	if err != nil {
		return err
	}
	defer func() { _ = self.Close() }()
	return writeExecutable(path, self)
}

// openSelf prefers /proc/self/exe, which opens even where the program's own
// path is not reachable.
func openSelf() (*os.File, error) {
	if self, err := os.Open("/proc/self/exe"); err == nil {
		return self, nil
	}
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// writeExecutable makes the file appear whole or not at all. It sets the mode whatever the umask, since main may run as any user.
func writeExecutable(path string, content io.Reader) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".partial-")
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Chmod(0o755), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}
