package peers

import (
	"errors"
	"io/fs"
	"strings"
)

const (
	reportSuffix   = ".report"
	reportedSuffix = ".reported"
)

// Handover says what a container has left for the courier.
type Handover string

const (
	// NoReport is the handover of a container whose report is in its termination message.
	NoReport Handover = "none"
	// WholeReport decides the step's outputs, and must outlast the pod's deletion if it can.
	WholeReport Handover = "whole"
	// StoppedReport is from a command that was stopped. It must not hold up the pod's end.
	StoppedReport Handover = "stopped"
)

// PostReport leaves the lines of this container's sealed report, if it has any, for the courier.
func (p *Pod) PostReport(lines []string, stopped bool) error {
	if len(lines) == 0 {
		return p.note(p.name+reportedSuffix, string(NoReport))
	}
	handover := WholeReport
	if stopped {
		handover = StoppedReport
	}
	file, err := p.create(p.name + reportSuffix)
	if err == nil {
		_, err = file.WriteString(strings.Join(lines, ""))
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		handover = NoReport
	}
	return errors.Join(err, p.note(p.name+reportedSuffix, string(handover)))
}

// Handover returns what a container has left for the courier, or "" while it may still leave something.
func (p *Pod) Handover(name string) Handover {
	gone := p.vanished(name) // first, since a container posts its report and then releases its lock
	text, posted := p.read(name + reportedSuffix)
	if !posted && gone {
		return NoReport
	}
	return Handover(text)
}

// OpenReport opens what a container has posted.
func (p *Pod) OpenReport(name string) (fs.File, error) { return p.root.Open(name + reportSuffix) }
