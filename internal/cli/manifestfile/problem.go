package manifestfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Problem is a fault in a file. Line and Field are zero where they do not apply.
type Problem struct {
	File    string
	Line    int
	Field   string
	Message string
	// User is the place of the object that was checked, if the fault lies in a template resource that it uses.
	User string
}

// Error returns "file:line: field: message".
func (p Problem) Error() string { return p.Place() + ": " + p.Text() }

// Place returns "file:line".
func (p Problem) Place() string {
	if p.Line > 0 {
		return fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	return p.File
}

// Text returns "field: message".
func (p Problem) Text() string {
	text := p.Message
	if p.Field != "" {
		text = p.Field + ": " + text
	}
	if p.User != "" {
		text += " (when used by " + p.User + ")"
	}
	return text
}

// Problems is an error with one line for each problem.
type Problems []Problem

func (p Problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = problem.Error()
	}
	return strings.Join(lines, "\n")
}

func problemAt(line int, format string, args ...any) error {
	return Problem{Line: line, Message: fmt.Sprintf(format, args...)}
}

func inLineOrder(problems Problems) Problems {
	slices.SortStableFunc(problems, func(a, b Problem) int {
		return cmp.Or(strings.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return problems
}
