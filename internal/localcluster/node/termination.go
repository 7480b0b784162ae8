package node

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

// The kubelet's limits on termination messages.
const (
	maxMessageBytes    = 4 << 10
	maxPodMessageBytes = 12 << 10
	maxFallbackBytes   = 2 << 10
	maxFallbackLines   = 80
)

func createTerminationLog(dir podDir, c *corev1.Container) (sandbox.Mount, error) {
	mount := sandbox.Mount{
		Source: dir.terminationLog(c.Name),
		Target: cmp.Or(c.TerminationMessagePath, corev1.TerminationMessagePathDefault),
	}
	if err := os.MkdirAll(filepath.Dir(mount.Source), 0o700); err != nil {
		return mount, err
	}
	if err := os.WriteFile(mount.Source, nil, 0o600); err != nil {
		return mount, err
	}
	return mount, os.Chmod(mount.Source, 0o666)
}

// terminationMessage cuts as a kubelet does: it takes the end of the file, then the start of that.
func terminationMessage(dir podDir, c *corev1.Container, exitCode, limit int) string {
	message := readTail(dir.terminationLog(c.Name), maxMessageBytes)
	if len(message) == 0 && exitCode != 0 && c.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
		message = logTail(dir.log(c.Name))
	}
	return string(message[:min(len(message), limit)])
}

// readTail treats a file that it cannot read as empty, since the container may have changed its permissions.
func readTail(path string, limit int64) []byte {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil
	}
	data, _ := io.ReadAll(io.NewSectionReader(f, max(0, info.Size()-limit), limit))
	return data
}

func logTail(path string) []byte {
	log, err := openRotated(path)
	if err != nil {
		return nil
	}
	defer log.close()
	if log.seekToLastLines(maxFallbackLines) != nil {
		return nil
	}
	var text bytes.Buffer
	_ = newLogPrinter(log, &text).printAvailable() // Part of a message is better than none.
	return text.Bytes()[max(0, text.Len()-maxFallbackBytes):]
}
