// Package display shows workflows to people: a table, the tree of nodes, and a console
// with a status line. It talks to no cluster.
//
// Names, messages and output come from whoever wrote the workflow or the step, so each
// goes through Clean before it reaches a terminal.
package display

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

const maxNameWidth = 60

var colorSequence = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// Program returns what a person types to run this program, for the commands that it suggests.
func Program() string {
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl") {
		return "kubectl tiphys"
	}
	return "tiphys"
}

// Clean escapes text, so that it is one line and cannot control a terminal. Colours are dropped. Other
// control characters except the tab, and bytes that are not UTF-8, are written as in a Go string.
func Clean(text string) string {
	if strings.Contains(text, "\x1b") {
		text = colorSequence.ReplaceAllString(text, "")
	}
	var out strings.Builder
	out.Grow(len(text))
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		invalid := r == utf8.RuneError && size == 1
		if invalid || unicode.IsControl(r) && r != '\t' || r >= utf8.RuneSelf && unicode.Is(unicode.Bidi_Control, r) {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// CleanLines is Clean for text that keeps its line breaks.
func CleanLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Clean(line)
	}
	return strings.Join(lines, "\n")
}

// StepName is nodename.Readable, escaped, and with its start cut off if it is long.
func StepName(workflowName, nodeName string) string {
	name := []rune(Clean(nodename.Readable(workflowName, nodeName)))
	if len(name) > maxNameWidth {
		return "…" + string(name[len(name)-maxNameWidth+1:])
	}
	return string(name)
}

// Clip cuts text to at most size characters.
func Clip(text string, size int) string {
	if runes := []rune(text); len(runes) > size {
		return string(runes[:size-1]) + "…"
	}
	return text
}

// Elapsed says how long something ran, or has run by now. It is empty if it never began.
func Elapsed(started, finished metav1.Time, now time.Time) string {
	if started.IsZero() {
		return ""
	}
	if !finished.IsZero() {
		now = finished.Time
	}
	return max(0, now.Sub(started.Time)).Truncate(time.Second).String()
}

// Style adds colour to text, or does not.
type Style struct{ Color bool }

// Parameters of the terminal's "select graphic rendition".
const (
	faint  = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

func (s Style) paint(color, text string) string {
	if !s.Color || text == "" {
		return text
	}
	return "\x1b[" + color + "m" + text + "\x1b[0m"
}

// Faint dims text.
func (s Style) Faint(text string) string { return s.paint(faint, text) }

// Step sets a step's name apart from its output.
func (s Style) Step(name string) string { return s.paint(cyan, name) }

// Mark returns the one character that stands for a phase.
func (s Style) Mark(phase workflow.Phase) string {
	switch phase {
	case workflow.Succeeded:
		return s.paint(green, "✔")
	case workflow.Failed:
		return s.paint(red, "✖")
	case workflow.Error:
		return s.paint(red, "!")
	case workflow.Running:
		return s.paint(yellow, "●")
	case workflow.Skipped, workflow.Omitted:
		return s.paint(faint, "○")
	}
	return s.paint(yellow, "◌")
}

// Excerpt is Clean for a line of output that is quoted, and cuts a long one.
func Excerpt(line string) string { return Clip(Clean(line), maxMessageWidth) }

// Count returns a number and a noun that agrees with it, as in "2 pods".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// PhaseCounts returns text such as "2 Failed, 7 Succeeded".
func PhaseCounts(counts map[workflow.Phase]int) string {
	var parts []string
	for _, phase := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[phase], phase))
	}
	return strings.Join(parts, ", ")
}

var plainWord = regexp.MustCompile(`^[\w./:@%+=,-]+$`)

// ShellQuote makes text one word of a command that the user may paste.
func ShellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
