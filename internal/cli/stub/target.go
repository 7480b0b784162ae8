package stub

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// templatePrefix makes a name that of a template, even if a step has it too.
const templatePrefix = "template/"

// A Target is a name for steps that may have yet to begin. It is a path, as in the other commands: "build.test",
// "each(3)" or "each(Lemnos)". If no step has that name, it is a template's.
type Target struct {
	text     string
	path     nodename.Path
	template string
}

var pathSyntax = regexp.MustCompile(`^[^.()\[\]\s]+(\([^()]+\))*(\.[^.()\[\]\s]+(\([^()]+\))*)*$`)

// ParseTarget reports whether text is a name at all.
func ParseTarget(text string) (Target, bool) {
	if template, ok := strings.CutPrefix(text, templatePrefix); ok {
		return Target{text: text, template: template}, template != ""
	}
	return Target{text: text, path: nodename.ParsePath(text), template: text}, pathSyntax.MatchString(text)
}

// ReadTarget is ParseTarget for a name that is written at a value.
func ReadTarget(text string, at manifestfile.Value) Target {
	target, ok := ParseTarget(text)
	if !ok {
		at.Fail("%q is not a step's name; want one such as build, build.test, each(3) or %sNAME", text, templatePrefix)
	}
	return target
}

func (t Target) String() string { return t.text }

// A Step is a node with its path.
type Step struct {
	*workflow.Node
	// Path starts with the workflow, and calls each try at the cleanup an attempt of onDelete.
	Path nodename.Path
}

// StepOf returns the step of one of a workflow's nodes.
func StepOf(wf *workflow.Workflow, node *workflow.Node) Step {
	path := nodename.PathOf(wf.Name, node.Name)
	if nodename.InCleanup(wf.Name, node.Name) {
		path[1].Step = nodename.CleanupLabel
	}
	return Step{node, path}
}

// Template returns the name of the step's template, which is "" for an inline one.
func (s Step) Template() string {
	if s.TemplateRef != nil {
		return s.TemplateRef.Template
	}
	return s.TemplateName
}

// WithoutAttempts returns the segments of the path, each with its item if it has one.
func (s Step) WithoutAttempts() []string {
	names := make([]string, len(s.Path))
	for i, segment := range s.Path {
		names[i] = segment.Step
		if len(segment.Repetitions) > 0 && strings.Contains(segment.Repetitions[0], ":") {
			names[i] += "(" + segment.Repetitions[0] + ")"
		}
	}
	return names
}

// ShortName returns the target that names the step with all its items and attempts. The entrypoint goes by its template.
func (s Step) ShortName() string {
	if len(s.Path) == 1 {
		return s.Template()
	}
	return s.Path[1:].Steps()
}

// ItemName is ShortName with the index of each item, as in "each(3).test".
func (s Step) ItemName() string {
	if len(s.Path) == 1 {
		return s.Template()
	}
	return nodename.ParsePath(strings.Join(s.WithoutAttempts()[1:], ".")).String()
}

// Is reports whether a step is the target, or an item or an attempt of it.
func (t Target) Is(wf *workflow.Workflow, step Step) bool {
	return t.endsAt(step.Path) || t.isTemplateOf(wf, step)
}

func (t Target) isTemplateOf(wf *workflow.Workflow, step Step) bool {
	if step.Type == workflow.NodeContainer || step.Template() != t.template {
		return false
	}
	return t.path == nil || isLoneEntrypoint(wf, step.Node) || !steps.Declares(wf, t.text)
}

// isLoneEntrypoint reports whether a node is an entrypoint that calls no steps, so that none can be meant by its name.
func isLoneEntrypoint(wf *workflow.Workflow, node *workflow.Node) bool {
	if node.BoundaryID != "" || len(nodename.PathOf(wf.Name, node.Name)) > 1 {
		return false
	}
	template := wf.TemplateOf(node)
	return template != nil && !template.Kind().CallsTemplates()
}

func (t Target) endsAt(path nodename.Path) bool {
	start := len(path) - len(t.path)
	return t.path != nil && start >= 1 && slices.EqualFunc(t.path, path[start:], abbreviates)
}

// abbreviates lets a name leave out a step's attempt, or that and its item.
func abbreviates(short, full nodename.Segment) bool {
	if short.Step != full.Step || len(short.Repetitions) > len(full.Repetitions) {
		return false
	}
	return slices.EqualFunc(short.Repetitions, full.Repetitions[:len(short.Repetitions)], namesRepetition)
}

// namesRepetition reads a number as an index, as the other commands do. Other text is an item's value, or one "key:value"
// of an item that is a map. An item whose value is a number is "=7".
func namesRepetition(text, repetition string) bool {
	index, label, isItem := strings.Cut(repetition, ":")
	if _, err := strconv.Atoi(text); err == nil || !isItem {
		return text == index
	}
	value := strings.TrimPrefix(text, "=")
	return text == repetition || value == label || strings.Contains(value, ":") && strings.Contains(","+label+",", ","+value+",")
}

// Covers reports whether a step is the target or inside it. A step's own hooks are not.
func (t Target) Covers(wf *workflow.Workflow, step Step) bool { return t.rank(wf, step) != nil }

// rank says how closely the target covers a step, or is nil if it does not. Whichever names more
// items and attempts is closer, then whichever names a step further in, and then the longer path.
func (t Target) rank(wf *workflow.Workflow, step Step) []int {
	for end := len(step.Path); end > 1; end-- {
		if t.endsAt(step.Path[:end]) && (end == len(step.Path) || !step.Path[end:end+1].NamesHook()) {
			repetitions := 0
			for _, segment := range t.path {
				repetitions += len(segment.Repetitions)
			}
			return []int{repetitions, end, len(t.path)}
		}
	}
	for node := step.Node; node != nil; node = wf.Status.Nodes[node.BoundaryID] {
		if t.isTemplateOf(wf, Step{Node: node}) {
			return []int{0, len(StepOf(wf, node).Path), 0}
		}
	}
	return nil
}
