package engine

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// The names of steps and tasks, and the rules that refer to them, may hold tags. Each call then has a layout of its own.

func hasTag(text string) bool { return strings.Contains(text, "{{") }

func hasTaggedNames(task *workflow.Task) bool {
	return hasTag(task.Name) || hasTag(task.Depends) || slices.ContainsFunc(task.Dependencies, hasTag)
}

// begunAsWritten reports whether a member's node has a tag in its name, as those of earlier releases do.
// Under its expanded name, that member would run a second time.
func (f *frame) begunAsWritten() bool {
	for name, m := range f.layout.members {
		if !hasTag(name) {
			continue
		}
		group := f.pass.find(f.call.name + m.group)
		if f.pass.find(f.nodeName(m)) != nil || group != nil && len(f.pass.itemNodes(group.ID, f.nodeName(m))) > 0 {
			return true
		}
	}
	return false
}

// withExpandedNames returns a copy of the template in which no name or dependency holds a tag.
func withExpandedNames(s *templateScope) (*workflow.Template, error) {
	template := *s.template
	names := memberNames{scope: s, seen: map[string]bool{}}
	template.Steps = slices.Clone(template.Steps)
	for i := range template.Steps {
		template.Steps[i] = slices.Clone(template.Steps[i])
		for j := range template.Steps[i] {
			if err := names.expand(&template.Steps[i][j]); err != nil {
				return nil, err
			}
		}
	}
	if template.DAG == nil {
		return &template, nil
	}
	template.DAG = new(*template.DAG)
	template.DAG.Tasks = slices.Clone(template.DAG.Tasks)
	for i := range template.DAG.Tasks {
		task := &template.DAG.Tasks[i]
		if err := names.expand(&task.Step); err != nil {
			return nil, err
		}
		rules, err := tmpl.ExpandAll(&workflow.Task{Depends: task.Depends, Dependencies: task.Dependencies}, s)
		if err != nil {
			return nil, fmt.Errorf("task %q: %w", task.Name, err)
		}
		task.Depends, task.Dependencies = rules.Depends, rules.Dependencies
	}
	return &template, nil
}

// memberNames expands the names in one template, and keeps them distinct.
type memberNames struct {
	scope tmpl.Scope
	seen  map[string]bool
}

var validMemberName = regexp.MustCompile(`^[a-zA-Z0-9][-a-zA-Z0-9]{0,127}$`)

func (n memberNames) expand(step *workflow.Step) error {
	name, err := tmpl.Expand(step.Name, n.scope)
	switch {
	case err != nil:
		return fmt.Errorf("name %q: %w", step.Name, err)
	case !validMemberName.MatchString(name):
		return fmt.Errorf("name %q: %.200q is not a valid name: use at most 128 letters, digits and '-'", step.Name, name)
	case n.seen[name]:
		return fmt.Errorf("name %q: two steps or tasks are called %q", step.Name, name)
	}
	step.Name, n.seen[name] = name, true
	return nil
}
