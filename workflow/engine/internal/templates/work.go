package templates

import (
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/internal/loops"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Work is what the spec says that a call of a template will add to the progress. It takes each `when` and `depends` to hold,
// so that a step which is skipped moves a bar forward. What the spec cannot tell counts as one step until it begins.
type Work struct {
	graph.Progress
	// Groups has the share of each group of a Steps template.
	Groups []graph.Progress
	// recursive is set if the template leads to one that calls itself.
	recursive bool
}

var oneStep = Work{Progress: graph.Progress{Total: 1}}

// Work returns that of a template.
func (l *Library) Work(resource Resource, template *workflow.Template) Work {
	if work, known := l.works[template]; known {
		return work
	}
	lazymap.Set(&l.works, template, Work{recursive: true})
	var work Work
	switch {
	case template.DAG != nil:
		for _, task := range l.wantedTasks(template) {
			work.add(l.OfMember(resource, task))
		}
	case template.Kind().CallsTemplates():
		for _, steps := range template.Steps {
			var group Work
			for i := range steps {
				group.add(l.OfMember(resource, &steps[i]))
			}
			work.add(group)
			work.Groups = append(work.Groups, group.Progress)
		}
	default:
		work.Total = graph.LeafProgress(template.Metadata.Annotations[workflow.AnnotationProgress]).Total
		if template.ContainerSet != nil {
			work.Total += len(template.ContainerSet.Containers)
		}
	}
	l.works[template] = work
	return work
}

func (w *Work) add(other Work) {
	w.Total = min(w.Total+other.Total, graph.MaxProgress)
	w.recursive = w.recursive || other.recursive
}

// wantedTasks leaves out those that dag.target does not need.
func (l *Library) wantedTasks(template *workflow.Template) (tasks []*workflow.Step) {
	layout := l.Layout(template)
	if order, err := layout.Order(template.DAG.Target); err == nil {
		for _, task := range order.Tasks {
			tasks = append(tasks, layout.Members[task.Name].Step)
		}
		return tasks
	}
	for i := range template.DAG.Tasks { // its names hold tags
		tasks = append(tasks, &template.DAG.Tasks[i].Step)
	}
	return tasks
}

// OfTarget returns the work of one call. A recursive template counts as one step, whichever of a circle is asked for first.
func (l *Library) OfTarget(caller Resource, target Target) Work {
	template, resource := l.Known(caller, target)
	if template == nil {
		return oneStep
	}
	work := l.Work(resource, template)
	if work.recursive {
		work.Progress = oneStep.Progress
	}
	return work
}

// OfItem returns the work of a step or a task, or of one of its items if it loops. That includes its exit handler.
func (l *Library) OfItem(caller Resource, step *workflow.Step) Work {
	work := l.OfTarget(caller, OfStep(step))
	if exit, ok := ExitHook(step.OnExit, step.Hooks); ok && exit.Expression == "" {
		work.add(l.OfTarget(caller, OfHook(&exit)))
	}
	return work
}

// OfMember returns the work of a step or a task with all its items.
func (l *Library) OfMember(caller Resource, step *workflow.Step) Work {
	work := l.OfItem(caller, step)
	if step.Loops() {
		work.Progress = work.Times(l.likelyCount(step))
	}
	return work
}

// likelyCount returns the number of a loop's items if the spec or one of the workflow's parameters tells it, and else 1.
func (l *Library) likelyCount(step *workflow.Step) int {
	if count, kept := l.listLengths[step.WithParam]; kept {
		return count
	}
	count, known := loops.Count(step, l.withParameter)
	if !known {
		count = 1
	}
	if step.WithParam != "" { // a long list is parsed once
		lazymap.Set(&l.listLengths, step.WithParam, count)
	}
	return count
}

// withParameter replaces text that is the tag of a workflow's parameter. It reads only the spec, so the result may be kept.
func (l *Library) withParameter(text string) string {
	tag, _ := tmpl.WholeTag(text)
	if name, ok := strings.CutPrefix(tag, "workflow.parameters."); ok {
		if parameter := workflow.FindParameter(l.wf.Spec.Arguments.Parameters, name); parameter != nil && parameter.Value != nil {
			return string(*parameter.Value)
		}
	}
	return text
}
