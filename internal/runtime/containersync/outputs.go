package containersync

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// Staging says what the executor did with an output artifact. Any other text is the reason for a failure.
type Staging string

// An artifact that is not copied is where the agent can read it, on a volume.
const (
	Copied  Staging = "copied"
	InPlace Staging = "in place"
	Missing Staging = "missing"
)

// FS is the directory, which holds LogName and CopyName.
func (p *Pod) FS() fs.FS { return p.root.FS() }

// Root is the same directory, for names that FS refuses since they are not UTF-8.
func (p *Pod) Root() *os.Root { return p.root }

// LogName is the file that holds a copy of a container's log.
func LogName(container string) string { return container + ".log" }

// CreateLog opens this container's LogName.
func (p *Pod) CreateLog() (*os.File, error) { return p.create(LogName(p.name)) }

// CopyName is where the output artifact with that index and path is copied to.
// It keeps the last element of the path, which archives record.
func CopyName(index int, source string) string {
	base := path.Base(path.Clean(source))
	if base == "/" || base == "." || base == ".." {
		base = "data"
	}
	return outputName(index) + "/" + base
}

func outputName(index int) string { return "output-" + strconv.Itoa(index) }

// SetStaging records what became of an output artifact.
func (p *Pod) SetStaging(index int, staging Staging) error {
	return p.writeMarker(outputName(index)+".state", string(staging))
}

// Staging returns what became of an output artifact, or "" if its container was killed first.
func (p *Pod) Staging(index int) Staging {
	text, _ := p.readMarker(outputName(index) + ".state")
	return Staging(text)
}

// Modes has the original permissions of the copies that were made readable for the agent, by their names in FS.
type Modes map[string]fs.FileMode

// SetModes records the Modes of an output artifact.
func (p *Pod) SetModes(index int, modes Modes) error {
	if len(modes) == 0 {
		return nil
	}
	file, err := p.create(outputName(index) + ".modes")
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	w := bufio.NewWriter(file)
	for name, mode := range modes {
		_, _ = fmt.Fprintf(w, "%o %s\x00", uint32(mode), name) // Flush has the error
	}
	return w.Flush()
}

// Modes returns the Modes of an output artifact.
func (p *Pod) Modes(index int) (Modes, error) {
	file, err := p.root.Open(outputName(index) + ".modes")
	if os.IsNotExist(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	modes := Modes{}
	for r := bufio.NewReader(file); ; {
		record, err := r.ReadString(0)
		if err == io.EOF {
			return modes, nil
		}
		if err != nil {
			return nil, err
		}
		digits, name, _ := strings.Cut(strings.TrimSuffix(record, "\x00"), " ")
		if mode, err := strconv.ParseUint(digits, 8, 32); err == nil {
			modes[name] = fs.FileMode(mode).Perm()
		}
	}
}
