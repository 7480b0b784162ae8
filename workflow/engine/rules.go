package engine

import (
	"fmt"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/depends"
)

// rule says when a task of a DAG runs.
type rule struct {
	// after lists the tasks that must be done before the rule is judged.
	after []string
	// depends is nil for the `dependencies` form.
	depends *depends.Rule
	// needed is set if another task comes after this one.
	needed bool
}

func (l *layout) parseRules() error {
	if l.rules != nil {
		return nil
	}
	rules := make(map[string]*rule, len(l.members))
	for i := range l.template.DAG.Tasks {
		task := &l.template.DAG.Tasks[i]
		r := &rule{after: task.Dependencies}
		if task.Depends != "" {
			var err error
			if r.depends, err = depends.Parse(task.Depends); err != nil {
				return fmt.Errorf("task %q: depends: %w", task.Name, err)
			}
			r.after = r.depends.Tasks()
		}
		rules[task.Name] = r
	}
	for i := range l.template.DAG.Tasks {
		task := l.template.DAG.Tasks[i].Name
		for _, name := range rules[task].after {
			if rules[name] == nil {
				return fmt.Errorf("task %q depends on %q, which is not defined", task, name)
			}
			rules[name].needed = true
		}
	}
	l.rules = rules
	return nil
}

// leaves returns the tasks that no other task depends on, sorted.
func (l *layout) leaves() []string {
	var names []string
	for name, r := range l.rules {
		if !r.needed {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// satisfied judges a rule whose tasks are all done.
func (d *dag) satisfied(r *rule) bool {
	if r.depends != nil {
		return r.depends.Eval(d.resulted)
	}
	for _, name := range r.after {
		if !d.resulted(name, depends.Bare) && !continuesOn(d.layout.members[name].step, d.taskNode(name).Phase) {
			return false
		}
	}
	return true
}

func (d *dag) resulted(task string, result depends.Result) bool {
	node := d.taskNode(task)
	switch phase := outcome(node); result {
	case depends.Bare:
		return phase == workflow.Succeeded || phase == workflow.Skipped || serving(node)
	case depends.Daemoned:
		return serving(node)
	case depends.Succeeded:
		return phase == workflow.Succeeded
	case depends.Failed:
		return phase == workflow.Failed
	case depends.Errored:
		return phase == workflow.Error
	case depends.Skipped:
		return phase == workflow.Skipped
	case depends.Omitted:
		return phase == workflow.Omitted
	case depends.AnySucceeded:
		return d.countItems(node, workflow.Succeeded) > 0
	case depends.AllFailed:
		failed := d.countItems(node, workflow.Failed)
		return failed > 0 && failed == len(d.pass.itemNodes(node.ID, node.Name))
	}
	return false
}

func (d *dag) countItems(group *workflow.Node, phase workflow.Phase) int {
	count := 0
	if group.Type == workflow.NodeTaskGroup {
		for _, item := range d.pass.itemNodes(group.ID, group.Name) {
			if item != nil && outcome(item) == phase {
				count++
			}
		}
	}
	return count
}
