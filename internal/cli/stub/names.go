package stub

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// Names are those that a workflow and its libraries declare. They tell a misspelt target from a step that did not run.
type Names struct {
	// parts can be segments of a path.
	parts, templates map[string]bool
	// tagged is set if a step's name has a tag, and so may be anything.
	tagged bool
}

// NamesIn returns the names in some specs.
func NamesIn(specs ...*workflow.Spec) *Names {
	n := &Names{parts: map[string]bool{}, templates: map[string]bool{}}
	for _, spec := range specs {
		n.addHooks(spec.Hooks)
		for i := range spec.Templates {
			n.templates[spec.Templates[i].Name] = true
			n.addParts(&spec.Templates[i])
		}
	}
	return n
}

func (n *Names) addParts(t *workflow.Template) {
	for step := range t.Members() {
		n.add(step.Name)
		n.addHooks(step.Hooks)
		n.addParts(step.Inline)
	}
	if t != nil && t.ContainerSet != nil {
		for _, container := range t.ContainerSet.Containers {
			n.add(container.Name)
		}
	}
}

func (n *Names) addHooks(hooks map[string]workflow.Hook) {
	for name := range hooks {
		n.add(name)
	}
}

func (n *Names) add(name string) {
	n.parts[name] = true
	n.tagged = n.tagged || strings.Contains(name, "{{")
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
		switch {
		case n.parts[name] || name == nodename.CleanupLabel || t.path[i:i+1].NamesHook():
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
