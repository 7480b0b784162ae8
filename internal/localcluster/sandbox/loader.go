package sandbox

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	// loaderDir is on a file system of the container's own, where no image or step expects anything.
	loaderDir  = "/dev/.tiphys"
	loaderPath = loaderDir + "/loader"

	// What an image preloads is built for the image's C library, so the host's loader must not see it.
	preloadVariable = "LD_PRELOAD"
	hiddenPrefix    = "TIPHYS_HIDDEN_"
)

// A Loader lets a dynamically linked program of the host run in an image that has another C library,
// or none. The host's loader and libraries are mounted at a private path, and the program is started
// through them. Its children, and everything else in the container, use the image's.
type Loader struct {
	// Program is the file name that the program, or a copy of it, has in the container.
	Program string
	Mounts  []Mount
}

// libraryLine is how the loaders of glibc and musl list a library.
var libraryLine = regexp.MustCompile(`(?m)^\s*([^\s/]+) => (/.*) \(0x[0-9a-f]+\)$`)

// NewLoader finds what the program at path needs in order to run as name. A static one needs
// nothing, and gets nil.
func NewLoader(path, name string) (*Loader, error) {
	interpreter, err := interpreterOf(path)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	} else if interpreter == "" {
		return nil, nil
	}
	listing, err := exec.Command(interpreter, "--list", path).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("list the libraries of %s: %w: %s", path, err, bytes.TrimSpace(listing))
	}
	loader := &Loader{Program: name, Mounts: []Mount{{Source: interpreter, Target: loaderPath, ReadOnly: true}}}
	for _, library := range libraryLine.FindAllStringSubmatch(string(listing), -1) {
		loader.Mounts = append(loader.Mounts, Mount{
			Source: library[2], Target: filepath.Join(loaderDir, library[1]), ReadOnly: true,
		})
	}
	return loader, nil
}

func interpreterOf(path string) (string, error) {
	program, err := elf.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = program.Close() }()
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			name, err := io.ReadAll(segment.Open())
			return strings.TrimRight(string(name), "\x00"), err
		}
	}
	return "", nil
}

// wrap returns a command and its environment unchanged, unless the command is the loader's program.
func (l *Loader) wrap(args, env []string) (wrappedArgs, wrappedEnv []string) {
	if l == nil || filepath.Base(args[0]) != l.Program {
		return args, env
	}
	env = slices.Clone(env)
	for i, entry := range env {
		if strings.HasPrefix(entry, preloadVariable+"=") {
			env[i] = hiddenPrefix + entry
		}
	}
	return append([]string{loaderPath, "--library-path", loaderDir}, args...), env
}

// RestoreEnvironment is for a program that a Loader may have started. It gives back the variable
// that was hidden from the loader, for the sake of the program's children.
func RestoreEnvironment() {
	if value, ok := os.LookupEnv(hiddenPrefix + preloadVariable); ok {
		// These fail only for a malformed name.
		_ = os.Setenv(preloadVariable, value)
		_ = os.Unsetenv(hiddenPrefix + preloadVariable)
	}
}
