package executor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

func initialize(request *execapi.Init) error {
	if request.Install != "" {
		if err := install(request.Install); err != nil {
			return fmt.Errorf("install the executor: %w", err)
		}
	}
	for i, path := range request.Files {
		content, err := execapi.StagedFile(i, os.Getenv)
		if err == nil {
			err = writeExecutable(path, bytes.NewReader(content))
		}
		if err != nil {
			return fmt.Errorf("stage %s: %w", path, err)
		}
	}
	return nil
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

// writeExecutable sets the mode whatever the umask, since main may run as any user.
func writeExecutable(path string, content io.Reader) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(0o755), file.Close())
}
