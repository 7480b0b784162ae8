package validate

import (
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
)

// Problem is one reason why a workflow cannot run.
type Problem struct {
	// Field is a path such as spec.templates[2].steps[0][1].template.
	Field   string
	Message string
	// In is the template resource that has the field, or zero for the object that was checked.
	In workflow.WorkflowTemplateRef
}

func (p Problem) String() string {
	text := p.Message
	if p.Field != "" {
		text = p.Field + ": " + text
	}
	if p.In.Name != "" {
		text = describe(p.In) + ": " + text
	}
	return text
}

// Problems is an error that is short enough for a status message.
type Problems []Problem

func (p Problems) Error() string {
	const shown = 3
	var parts []string
	for _, problem := range p[:min(len(p), shown)] {
		parts = append(parts, problem.String())
	}
	if len(p) > shown {
		parts = append(parts, fmt.Sprintf("and %d more", len(p)-shown))
	}
	return strings.Join(parts, "; ")
}

// These keep a hopeless workflow as cheap to check as a sound one.
const (
	maxProblems = 1000
	maxHints    = 50
	maxMessage  = 600
)

// report collects problems.
type report struct {
	problems Problems
	hints    int
	in       workflow.WorkflowTemplateRef // of the fields that are being checked
}

func (r *report) add(field, format string, args ...any) {
	r.addIn(r.in, field, format, args...)
}

func (r *report) addIn(in workflow.WorkflowTemplateRef, field, format string, args ...any) {
	switch n := len(r.problems); {
	case n < maxProblems:
		problem := Problem{Field: field, Message: shorten(fmt.Sprintf(format, args...)), In: in}
		if n == 0 || r.problems[n-1] != problem {
			r.problems = append(r.problems, problem)
		}
	case n == maxProblems:
		r.problems = append(r.problems, Problem{Message: fmt.Sprintf("stopped after %d problems", maxProblems)})
	}
}

func (r *report) hint(name string, candidates iter.Seq[string]) string {
	if r.hints++; r.hints > maxHints {
		return ""
	}
	return nearmiss.Hint(name, candidates)
}

// shorten cuts the middle out of a message that quotes a long value.
func shorten(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage/2]+"..."+message[len(message)-maxMessage/2:], "")
}

func index(path string, i int) string {
	return path + "[" + strconv.Itoa(i) + "]"
}
