package executor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// collect gathers the outputs that were asked for.
func collect(request *execapi.Run, stdout string) *execapi.Report {
	outputs := &execapi.Report{Parameters: map[string]string{}, Missing: map[string]string{}, Unreadable: map[string]string{}}
	if request.Result {
		outputs.SetResult(strings.TrimSuffix(stdout, "\n"))
	}
	outputs.Progress = readProgress(os.Getenv(execapi.ProgressVariable))
	room := execapi.MaxTotal
	if outputs.Result != nil {
		room -= len(*outputs.Result)
	}
	for _, p := range request.Parameters {
		switch value, err := readParameter(p.Path); {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
			outputs.Missing[p.Name] = err.Error()
		case err != nil:
			outputs.Unreadable[p.Name] = err.Error()
		case len(value) > room:
			outputs.Unreadable[p.Name] = fmt.Sprintf("%s takes the step's outputs past the limit of %d MiB in all",
				p.Path, execapi.MaxTotal>>20)
		default:
			outputs.Parameters[p.Name] = value
			room -= len(value)
		}
	}
	return outputs
}

func readParameter(path string) (string, error) {
	file, _, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	// Room for the longest value and its newline, and one byte to show there is more.
	data, err := io.ReadAll(io.LimitReader(file, execapi.MaxValue+2))
	switch value := strings.TrimSuffix(string(data), "\n"); {
	case err != nil:
		return "", err
	case len(value) > execapi.MaxValue:
		return "", fmt.Errorf("%s is larger than the limit of %d MiB; pass it as an artifact", path, execapi.MaxValue>>20)
	case !utf8.ValidString(value):
		return "", fmt.Errorf("%s is not valid UTF-8", path)
	default:
		return value, nil
	}
}

// readMessage returns the end of what the command wrote to the termination log.
func readMessage(path string) string {
	file, size, err := openRegular(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	data := make([]byte, execapi.MaxMessage)
	n, _ := file.ReadAt(data, max(0, size-execapi.MaxMessage)) // a short read is the usual case
	return string(data[:n])
}

// openRegular refuses whatever could block or never end, such as a FIFO or a device.
func openRegular(path string) (file *os.File, size int64, err error) {
	file, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = fmt.Errorf("%s is a directory", path)
	case !info.Mode().IsRegular():
		err = fmt.Errorf("%s is not a regular file", path)
	default:
		return file, info.Size(), nil
	}
	_ = file.Close()
	return nil, 0, err
}

// maxProgress is the length of the longest line that can be a step's progress.
const maxProgress = 32

// readProgress returns the last line of a step's progress file, or "" if there is none yet or it is too long.
func readProgress(path string) string {
	text := strings.TrimSpace(readMessage(path))
	if line := strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:]); len(line) <= maxProgress {
		return line
	}
	return ""
}

func printProgress(path string) error {
	_, err := fmt.Println(readProgress(path))
	return err
}
