package templates

import (
	"fmt"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/depends"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// Layout is the shape of a Steps or DAG template.
type Layout struct {
	Template *workflow.Template
	// Root is the first segment of the variables that name its members: "steps" or "tasks".
	Root    string
	Members map[string]Member
	// HasTaggedNames is set if a member's name or dependencies hold a tag. Each call then has a layout of its own.
	HasTaggedNames bool

	// volumes are the workflow's, which may use the members' outputs.
	volumes  []corev1.Volume
	mentions mentions
	gathers  map[string]int
	rules    map[string]*Rule
	order    *Order
}

// Member is one step or task.
type Member struct {
	Step *workflow.Step
	// group is what follows the name of the Steps node in that of the step's group. A task has none.
	group string
}

// GroupName names the node that is around the member in the named Steps or DAG node. For a task, that is the DAG's.
func (m Member) GroupName(outer string) string { return outer + m.group }

// NodeName names the member's node. That begins the names of its items too.
func (m Member) NodeName(outer string) string {
	return nodename.Member(m.GroupName(outer), m.Step.Name)
}

func newLayout(template *workflow.Template, volumes []corev1.Volume) *Layout {
	l := &Layout{Template: template, Root: "steps", Members: map[string]Member{}, volumes: volumes}
	for i, steps := range template.Steps {
		group := nodename.Group("", i)
		for j := range steps {
			l.Members[steps[j].Name] = Member{Step: &steps[j], group: group}
			l.HasTaggedNames = l.HasTaggedNames || tmpl.HasTag(steps[j].Name)
		}
	}
	if template.DAG != nil {
		l.Root = "tasks"
		for i := range template.DAG.Tasks {
			task := &template.DAG.Tasks[i]
			l.Members[task.Name] = Member{Step: &task.Step}
			tagged := tmpl.HasTag(task.Name) || tmpl.HasTag(task.Depends) || slices.ContainsFunc(task.Dependencies, tmpl.HasTag)
			l.HasTaggedNames = l.HasTaggedNames || tagged
		}
	}
	return l
}

// Rule says when a task of a DAG runs.
type Rule struct {
	// After lists the tasks that must be done before the rule is judged.
	After []string
	// Depends is nil for the `dependencies` form.
	Depends *depends.Rule
	// HasSuccessor is set if another task comes after this one.
	HasSuccessor bool
}

// Rules returns the rule of each of a DAG's tasks, by name.
func (l *Layout) Rules() (map[string]*Rule, error) {
	if l.rules != nil {
		return l.rules, nil
	}
	tasks := l.Template.DAG.Tasks
	rules := make(map[string]*Rule, len(tasks))
	for i := range tasks {
		rule := &Rule{After: tasks[i].Dependencies}
		if tasks[i].Depends != "" {
			parsed, err := depends.Parse(tasks[i].Depends)
			if err != nil {
				return nil, fmt.Errorf("task %q: depends: %w", tasks[i].Name, err)
			}
			rule = &Rule{After: parsed.Tasks(), Depends: parsed}
		}
		rules[tasks[i].Name] = rule
	}
	for i := range tasks {
		for _, name := range rules[tasks[i].Name].After {
			if rules[name] == nil {
				return nil, fmt.Errorf("task %q depends on %q, which is not defined", tasks[i].Name, name)
			}
			rules[name].HasSuccessor = true
		}
	}
	l.rules = rules
	return rules, nil
}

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
