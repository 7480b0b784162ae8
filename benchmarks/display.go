package main

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/term"
)

const (
	clearLine = "\r\x1b[K"
	// pipedInterval spaces the progress lines of a log.
	pipedInterval = 10 * time.Second
)

// display shows progress: one line that rewrites itself on a terminal, plain lines elsewhere.
type display struct {
	out              *os.File
	terminal         bool
	title            string
	started, printed time.Time
}

func newDisplay(out *os.File) *display {
	return &display{out: out, terminal: term.IsTerminal(int(out.Fd()))}
}

func (d *display) begin(title string) {
	d.title, d.started, d.printed = title, time.Now(), time.Time{}
	d.update("starting")
}

func (d *display) update(status string) {
	line := fmt.Sprintf("%s [%s] %s", d.title, time.Since(d.started).Round(time.Second), status)
	switch {
	case d.terminal:
		if width, _, err := term.GetSize(int(d.out.Fd())); err == nil && width > 0 {
			line = line[:min(len(line), width-1)] // A wrapped line could not be rewritten.
		}
		d.print(clearLine + line)
	case time.Since(d.printed) >= pipedInterval:
		d.print(line + "\n")
	}
}

func (d *display) end(outcome string) {
	if d.terminal {
		d.print(clearLine)
	}
	d.print(d.title + ": " + outcome + "\n")
}

func (d *display) print(text string) {
	d.printed = time.Now()
	_, _ = d.out.WriteString(text) // Lost progress is no reason to stop measuring.
}
