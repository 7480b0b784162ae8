package templates

import (
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/loops"
)

// Size is what the spec alone says of one call of a step, or of one item of its loop.
type Size struct {
	// Nodes is the fewest that the call adds if nothing fails, up to one more than workflow.MaxNodes.
	Nodes int
	// Nested is set if the call is of a Steps or DAG template.
	Nested bool
}

// SizeOf lets a loop that cannot fit be refused before it runs. What depends on a value counts as one node.
func (l *Library) SizeOf(caller Resource, step *workflow.Step) Size {
	template, resource := l.Known(caller, OfStep(step))
	if template == nil {
		return Size{Nodes: 1}
	}
	size := Size{Nodes: 1, Nested: template.DAG != nil || len(template.Steps) > 0}
	if step.When == "" && template.Memoize == nil {
		size.Nodes = l.fewestNodes(resource, template)
	}
	return size
}

func (l *Library) fewestNodes(resource Resource, template *workflow.Template) int {
	if nodes, known := l.sizes[template]; known {
		return nodes
	}
	lazymap.Set(&l.sizes, template, 1) // for a template that calls itself
	nodes := 1 + len(template.Steps)
	if template.RetryStrategy != nil || l.wf.Spec.RetryStrategy != nil {
		nodes++
	}
	for _, group := range template.Steps {
		for i := range group {
			nodes += l.fewestOfMember(resource, &group[i])
		}
	}
	if dag := template.DAG; dag != nil && dag.Target == "" {
		for i := range dag.Tasks {
			if task := &dag.Tasks[i]; task.Depends == "" && len(task.Dependencies) == 0 {
				nodes += l.fewestOfMember(resource, &task.Step)
			} else {
				nodes++ // it may be omitted
			}
		}
	}
	l.sizes[template] = min(nodes, workflow.MaxNodes+1)
	return l.sizes[template]
}

func (l *Library) fewestOfMember(resource Resource, step *workflow.Step) int {
	calls := 1
	if step.Loops() {
		calls, _ = loops.Count(step, func(text string) string { return text })
	}
	return min(max(calls*l.SizeOf(resource, step).Nodes, 1), workflow.MaxNodes+1)
}
