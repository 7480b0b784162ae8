package display

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/term"
)

const (
	eraseLine = "\r\x1b[K"
	// eraseLines goes up so many lines, and erases the screen from there.
	eraseLines = "\r\x1b[%dA\x1b[J"
	// With wrapping off the status stays on one row, however wide its characters are.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// Console prints whole lines from many goroutines. On a terminal it keeps a status
// line below them.
type Console struct {
	Style
	// Live tells whether the status line is shown.
	Live bool

	out     io.Writer
	onError func(error)

	mu sync.Mutex
	// status is what is drawn below the printed lines: transfer and then progress.
	status, transfer, progress string
	closed                     bool
}

// NewConsole returns a console on out. If a write fails, it calls onError and prints nothing more.
func NewConsole(out io.Writer, onError func(error)) *Console {
	return &Console{Style: StyleFor(out), Live: supportsEscapes(out), out: out, onError: onError}
}

// StyleFor returns the style that suits out.
func StyleFor(out io.Writer) Style {
	return Style{Color: supportsEscapes(out) && os.Getenv("NO_COLOR") == ""}
}

func supportsEscapes(out io.Writer) bool { return IsTerminal(out) && os.Getenv("TERM") != "dumb" }

// IsTerminal reports whether out is read by a person rather than a program.
func IsTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Print writes lines, which must have been through Clean. No other goroutine's lines come between them.
func (c *Console) Print(lines ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.draw(strings.Join(lines, "\n")+"\n", c.status)
}

// SetStatusLines is SetStatus for several lines. If they do not fit the terminal, the first and the last ones are shown.
func (c *Console) SetStatusLines(lines []string) {
	if file, ok := c.out.(*os.File); ok {
		const leastRoom = 3
		if _, height, err := term.GetSize(int(file.Fd())); err == nil && height > 0 && len(lines) >= height {
			room := max(height-1, leastRoom)
			if hidden := len(lines) - room + 1; hidden > 1 {
				lines = slices.Concat(lines[:1], []string{c.Faint(fmt.Sprintf("… %d lines", hidden))}, lines[1+hidden:])
			}
		}
	}
	c.SetStatus(strings.Join(lines, "\n"))
}

// SetStatus replaces the status line, or removes it if status is empty.
func (c *Console) SetStatus(status string) { c.set(&c.progress, status) }

// SetTransfer is SetStatus for a line of its own above the status, which shows a download.
func (c *Console) SetTransfer(line string) { c.set(&c.transfer, line) }

func (c *Console) set(part *string, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Live && text != *part {
		*part = text
		c.draw("", strings.Trim(c.transfer+"\n"+c.progress, "\n"))
	}
}

// Close removes the status line, and drops whatever is printed later.
func (c *Console) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.draw("", "")
	c.closed = true
}

func (c *Console) draw(text, status string) {
	if above := strings.Count(c.status, "\n"); above > 0 {
		text = fmt.Sprintf(eraseLines, above) + text
	} else if c.status != "" {
		text = eraseLine + text
	}
	c.status = status
	if status != "" {
		text += wrapOff + status + wrapOn
	}
	if c.closed || text == "" {
		return
	}
	if _, err := io.WriteString(c.out, text); err != nil {
		c.closed = true
		c.onError(err)
	}
}
