package templates

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// WithExpandedNames returns the layout of a copy of the template in which no name or dependency holds a tag.
func (l *Layout) WithExpandedNames(scope tmpl.Scope) (*Layout, error) {
	template := *l.Template
	names := memberNames{scope: scope, seen: map[string]bool{}}
	template.Steps = slices.Clone(template.Steps)
	for i := range template.Steps {
		template.Steps[i] = slices.Clone(template.Steps[i])
		for j := range template.Steps[i] {
			if err := names.expand(&template.Steps[i][j]); err != nil {
				return nil, err
			}
		}
	}
	if template.DAG != nil {
		template.DAG = new(*template.DAG)
		template.DAG.Tasks = slices.Clone(template.DAG.Tasks)
		for i := range template.DAG.Tasks {
			if err := names.expandTask(&template.DAG.Tasks[i]); err != nil {
				return nil, err
			}
		}
	}
	return newLayout(&template, l.volumes), nil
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
	step.Name = name
	n.seen[name] = true
	return nil
}

func (n memberNames) expandTask(task *workflow.Task) error {
	if err := n.expand(&task.Step); err != nil {
		return err
	}
	rules, err := tmpl.ExpandAll(&workflow.Task{Depends: task.Depends, Dependencies: task.Dependencies}, n.scope)
	if err != nil {
		return fmt.Errorf("task %q: %w", task.Name, err)
	}
	task.Depends, task.Dependencies = rules.Depends, rules.Dependencies
	return nil
}
