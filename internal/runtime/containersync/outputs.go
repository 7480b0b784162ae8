package containersync

import (
	"errors"
	"fmt"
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

// Root is the directory, which holds LogName and CopyName.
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

// Modes has the original permissions of the copies that were made readable for the agent, by their names in Root.
type Modes map[string]fs.FileMode

// SetModes records the Modes of an output artifact.
func (p *Pod) SetModes(index int, modes Modes) error {
	if len(modes) == 0 {
		return nil
	}
	var records strings.Builder
	for name, mode := range modes {
		fmt.Fprintf(&records, "%o %s\x00", uint32(mode), name)
	}
	return p.writeFile(outputName(index)+".modes", records.String())
}

// Modes returns the Modes of an output artifact.
func (p *Pod) Modes(index int) (Modes, error) {
	records, err := p.root.ReadFile(outputName(index) + ".modes")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	modes := Modes{}
	for record := range strings.SplitSeq(string(records), "\x00") {
		digits, name, _ := strings.Cut(record, " ")
		if mode, err := strconv.ParseUint(digits, 8, 32); err == nil {
			modes[name] = fs.FileMode(mode).Perm()
		}
	}
	return modes, err
}

const (
	reportSuffix   = ".report"
	reportedSuffix = ".reported"
)

// ReportState says what a container has left for the courier.
type ReportState string

const (
	// NoReport means that the container's report is in its termination message.
	NoReport ReportState = "none"
	// WholeReport has the step's outputs, so the courier keeps running until the controller has read it.
	WholeReport ReportState = "whole"
	// StoppedReport is from a command that was stopped, so the courier exits as soon as it has printed it.
	StoppedReport ReportState = "stopped"
)

// PostReport leaves the lines of this container's sealed report, if it has any, for the courier.
func (p *Pod) PostReport(lines []string, stopped bool) error {
	if len(lines) == 0 {
		return p.writeMarker(p.name+reportedSuffix, string(NoReport))
	}
	state := WholeReport
	if stopped {
		state = StoppedReport
	}
	err := p.writeFile(p.name+reportSuffix, strings.Join(lines, ""))
	if err != nil {
		state = NoReport
	}
	return errors.Join(err, p.writeMarker(p.name+reportedSuffix, string(state)))
}

// ReportState returns what a container has left for the courier, or "" while it may still leave something.
func (p *Pod) ReportState(name string) ReportState {
	gone := p.died(name) // first, since a container posts its report and then releases its lock
	text, posted := p.readMarker(name + reportedSuffix)
	if !posted && gone {
		return NoReport
	}
	return ReportState(text)
}

// Report returns what a container has posted.
func (p *Pod) Report(name string) ([]byte, error) { return p.root.ReadFile(name + reportSuffix) }
