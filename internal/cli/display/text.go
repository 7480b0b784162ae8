// Package display shows workflows to people: a table, the tree of nodes, and a console
// with a status line. It talks to no cluster.
//
// Names, messages and output come from whoever wrote the workflow or the step, so each
// passes through Clean before it reaches a terminal.
package display

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/steps"
	"github.com/tiphys-io/tiphys/workflow"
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

// Clean makes text one line that a terminal can only print. Colours are dropped; other
// control characters but the tab, and bytes that are not UTF-8, are spelt as in Go.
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

// StepName is steps.Name, clean, and with its start cut off if it is long.
func StepName(workflowName, nodeName string) string {
	name := []rune(Clean(steps.Name(workflowName, nodeName)))
	if len(name) > maxNameWidth {
		return "…" + string(name[len(name)-maxNameWidth+1:])
	}
	return string(name)
}

var childFailed = regexp.MustCompile(`^child '([^']+)' failed$`)

// message returns a workflow's message with a step's name in place of its ID, if the nodes are at hand.
func message(wf *workflow.Workflow) string {
	if match := childFailed.FindStringSubmatch(wf.Status.Message); match != nil && wf.Status.Nodes[match[1]] != nil {
		return "step " + StepName(wf.Name, wf.Status.Nodes[match[1]].Name) + " failed"
	}
	return wf.Status.Message
}

// clip cuts text to at most size characters.
func clip(text string, size int) string {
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

// Faint plays text down.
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
func Excerpt(line string) string { return clip(Clean(line), maxMessageWidth) }
