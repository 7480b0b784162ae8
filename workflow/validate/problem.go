package validate

import (
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
)

// Problem is one fault of a workflow.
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
	for _, fault := range p[:min(len(p), shown)] {
		parts = append(parts, fault.String())
	}
	if len(p) > shown {
		parts = append(parts, fmt.Sprintf("and %d more", len(p)-shown))
	}
	return strings.Join(parts, "; ")
}

// InCron renames, in place, the fields of a workflow to those of the CronWorkflow that makes it.
func (p Problems) InCron() Problems {
	for i := range p {
		if p[i].In.Name != "" {
			continue
		}
		if rest, ok := strings.CutPrefix(p[i].Field, "spec"); ok {
			p[i].Field = "spec.workflowSpec" + rest
		} else if rest, ok := strings.CutPrefix(p[i].Field, "metadata"); ok {
			p[i].Field = "spec.workflowMetadata" + rest
		}
	}
	return p
}

// These bound the cost of checking a workflow that has very many faults.
const (
	maxProblems = 1000
	maxHints    = 50
	maxMessage  = 600
)

// report collects faults.
type report struct {
	problems Problems
	// origins has an entry for each of problems, and origin is that of the next.
	origins []origin
	origin  origin
	// refusals counts those that keep the workflow from starting, whether or not their place runs.
	refusals int
	hints    int
	in       workflow.WorkflowTemplateRef // of the fields that are being checked
}

func (r *report) add(field, format string, args ...any) {
	r.addIn(r.in, field, format, args...)
}

func (r *report) addIn(in workflow.WorkflowTemplateRef, field, format string, args ...any) {
	refusal := r.origin.unsure == problem
	n := len(r.problems)
	if refusal && r.refusals > maxProblems || !refusal && n-r.refusals >= maxProblems {
		return
	}
	fault := Problem{Field: field, Message: shorten(fmt.Sprintf(format, args...)), In: in}
	if refusal && r.refusals == maxProblems {
		fault = Problem{Message: fmt.Sprintf("stopped after %d problems", maxProblems)}
	}
	if n > 0 && r.problems[n-1] == fault {
		return
	}
	r.problems = append(r.problems, fault)
	r.origins = append(r.origins, r.origin)
	if refusal {
		r.refusals++
	}
}

func (r *report) hint(name string, candidates iter.Seq[string]) string {
	r.hints++
	if r.hints > maxHints {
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
