package stub

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// Names are those that a workflow and its libraries declare. They tell a misspelt target from a step that did not run.
type Names struct {
	// parts can be segments of a path.
	parts, templates map[string]bool
	// calls has the templates that the steps of each name call, and members the steps or
	// containers of each template. An inline template goes by its step's name.
	calls, members map[string][]string
	// steps has those of each name.
	steps map[string][]*workflow.Step
	// tagged is set if a step's name has a tag, and so may be anything.
	tagged bool
}

// NamesIn returns the names in some specs.
func NamesIn(specs ...*workflow.Spec) *Names {
	n := &Names{parts: map[string]bool{}, templates: map[string]bool{}, calls: map[string][]string{}, members: map[string][]string{}}
	for _, spec := range specs {
		n.addHooks(spec.Hooks)
		for i := range spec.Templates {
			t := &spec.Templates[i]
			n.templates[t.Name] = true
			n.addMembers(t.Name, t)
		}
	}
	return n
}

func (n *Names) addMembers(name string, t *workflow.Template) {
	for step := range t.Members() {
		n.addMember(name, step.Name)
		lazymap.Set(&n.steps, step.Name, append(n.steps[step.Name], step))
		n.addHooks(step.Hooks)
		called := step.Template
		switch {
		case step.TemplateRef != nil:
			called = step.TemplateRef.Template
		case step.Inline != nil:
			called = step.Name
			n.addMembers(called, step.Inline)
		}
		n.calls[step.Name] = append(n.calls[step.Name], called)
	}
	if t.ContainerSet != nil {
		for _, container := range t.ContainerSet.Containers {
			n.addMember(name, container.Name)
		}
	}
}

func (n *Names) addMember(template, name string) {
	n.parts[name], n.members[template] = true, append(n.members[template], name)
	n.tagged = n.tagged || strings.Contains(name, "{{")
}

func (n *Names) addHooks(hooks map[string]workflow.Hook) {
	for name := range hooks {
		n.parts[name] = true
	}
}

// checkInside refuses a step that no step of the outer name can have.
func (n *Names) checkInside(outer, name string) error {
	var members []string
	for _, called := range n.calls[outer] {
		if !n.templates[called] && n.members[called] == nil && called != outer { // a tag, or a library that is not known
			return nil
		}
		members = append(members, n.members[called]...)
	}
	if n.calls[outer] == nil || slices.Contains(members, name) {
		return nil
	}
	return fmt.Errorf("there is no step %q in %q%s", name, outer, Choices(name, members))
}

// mayHaveItem returns a test that is false only for a step with a written list of plain values, which lacks the segment's item.
func mayHaveItem(segment nodename.Segment) func(*workflow.Step) bool {
	return func(step *workflow.Step) bool {
		for i, raw := range step.WithItems {
			text := string(raw)
			_ = json.Unmarshal(raw, &text) // A number stays as it is written.
			if len(segment.Repetitions) == 0 || strings.ContainsAny(text, "{[") ||
				namesRepetition(segment.Repetitions[0], strconv.Itoa(i)+":"+nodename.ItemLabel(text)) {
				return true
			}
		}
		return len(step.WithItems) == 0
	}
}

// Check returns an error if no step can be the target, whatever happens in a run.
func (n *Names) Check(t Target) error {
	if n.templates[t.template] || n.tagged && t.path != nil {
		return nil
	}
	if t.path == nil {
		return fmt.Errorf("there is no template %q%s", t.template, Choices(t.template, slices.Sorted(maps.Keys(n.templates))))
	}
	for i, segment := range t.path {
		name := segment.Step
		if steps := n.steps[name]; steps != nil && !slices.ContainsFunc(steps, mayHaveItem(segment)) {
			return fmt.Errorf("the loop has no item %s(%s)", name, segment.Repetitions[0])
		}
		switch {
		case name == nodename.CleanupLabel || t.path[i:i+1].NamesHook():
		case n.parts[name] && i > 0:
			if err := n.checkInside(t.path[i-1].Step, name); err != nil {
				return err
			}
		case n.parts[name]:
		case n.templates[name]:
			return fmt.Errorf("%q is a template, and only steps have paths, items and attempts", name)
		default:
			known := slices.AppendSeq(slices.Collect(maps.Keys(n.parts)), maps.Keys(n.templates))
			slices.Sort(known)
			return fmt.Errorf("there is no step or template %q%s", name, Choices(name, slices.Compact(known)))
		}
	}
	return nil
}
