package display

import (
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

const (
	eraseLine = "\r\x1b[K"
	// With wrapping off the status stays on one row, however wide its characters are.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// Console prints whole lines from many goroutines. On a terminal it keeps a status
// line below them.
type Console struct {
	Style
	// Live tells whether the status line is shown.
	Live bool

	out    io.Writer
	broken func(error)

	mu     sync.Mutex
	status string
	closed bool
}

// NewConsole returns a console on out. If a write fails, it calls broken and falls silent.
func NewConsole(out io.Writer, broken func(error)) *Console {
	return &Console{Style: StyleFor(out), Live: isTerminal(out), out: out, broken: broken}
}

// StyleFor returns the style that suits out.
func StyleFor(out io.Writer) Style {
	return Style{Color: isTerminal(out) && os.Getenv("NO_COLOR") == ""}
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// Print writes lines, which must be clean, with nothing between them.
func (c *Console) Print(lines ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.draw(strings.Join(lines, "\n")+"\n", c.status)
}

// SetStatus replaces the status line, or removes it if status is empty.
func (c *Console) SetStatus(status string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Live && status != c.status {
		c.draw("", status)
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
	if c.status != "" {
		text = eraseLine + text
	}
	if c.status = status; status != "" {
		text += wrapOff + status + wrapOn
	}
	if c.closed || text == "" {
		return
	}
	if _, err := io.WriteString(c.out, text); err != nil {
		c.closed = true
		c.broken(err)
	}
}
