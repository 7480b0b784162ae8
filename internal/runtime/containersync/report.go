package containersync

import (
	"errors"
	"io/fs"
	"strings"
)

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
	file, err := p.create(p.name + reportSuffix)
	if err == nil {
		_, err = file.WriteString(strings.Join(lines, ""))
		err = errors.Join(err, file.Close())
	}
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

// OpenReport opens what a container has posted.
func (p *Pod) OpenReport(name string) (fs.File, error) { return p.root.Open(name + reportSuffix) }
