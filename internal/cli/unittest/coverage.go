package unittest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/cli/unittest/world"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// Coverage knows which steps of the tested workflows, and of the libraries that they use, some case has run.
type Coverage struct {
	units   map[unit]manifestfile.Place
	reached map[unit]bool
}

// A unit is a step of a template or, with no step, a template that no step calls, such as an exit handler.
type unit struct {
	document       manifestfile.Place
	template, step string
}

// eachStep visits the steps of a template with their fields, and those of its inline templates.
func eachStep(t *workflow.Template, field string, visit func(step *workflow.Step, field string)) {
	enter := func(step *workflow.Step, field string) {
		visit(step, field)
		if step.Inline != nil {
			eachStep(step.Inline, field+".inline", visit)
		}
	}
	for i, group := range t.Steps {
		for j := range group {
			enter(&group[j], fmt.Sprintf("%s.steps[%d][%d]", field, i, j))
		}
	}
	for i := 0; t.DAG != nil && i < len(t.DAG.Tasks); i++ {
		enter(&t.DAG.Tasks[i].Step, fmt.Sprintf("%s.dag.tasks[%d]", field, i))
	}
}

func placeOf(d *manifestfile.Document, field string) manifestfile.Place {
	return manifestfile.Place{File: d.File, Line: d.Problem(field, "").Line}
}

// expect adds the units of a subject.
func (c *Coverage) expect(s *subject) {
	for _, spec := range s.specs {
		root, document := "spec", placeOf(spec.document, "")
		if spec.document.Kind == workflow.CronKind {
			root = "spec.workflowSpec"
		}
		called := map[string]bool{}
		for i := range spec.Templates {
			t := &spec.Templates[i]
			eachStep(t, fmt.Sprintf("%s.templates[%d]", root, i), func(step *workflow.Step, field string) {
				called[step.Template] = true
				if !strings.Contains(step.Name, "{{") { // its node has another name
					lazymap.Set(&c.units, unit{document, t.Name, step.Name}, placeOf(spec.document, field))
				}
			})
		}
		for i := range spec.Templates {
			if t := &spec.Templates[i]; !called[t.Name] && !t.Kind().CallsTemplates() {
				lazymap.Set(&c.units, unit{document, t.Name, ""}, placeOf(spec.document, fmt.Sprintf("%s.templates[%d]", root, i)))
			}
		}
	}
}

// add marks what a run has begun. A step that was skipped or omitted has not.
func (c *Coverage) add(s *subject, run *world.Run) {
	wf := run.Workflow
	for _, node := range wf.Status.Nodes {
		if node.Type == workflow.NodeSkipped || node.Type == workflow.NodeStepGroup || node.Type == workflow.NodeTaskGroup {
			continue
		}
		lazymap.Set(&c.reached, s.templateOf(node), true)
		outer := wf.Status.Nodes[node.BoundaryID]
		for outer != nil && outer.TemplateName == "" && outer.TemplateRef == nil {
			outer = wf.Status.Nodes[outer.BoundaryID] // an inline template is part of the one around it
		}
		if outer != nil && !node.IsHook() {
			step := s.templateOf(outer)
			step.step, _ = nodename.Repeated("", nodename.Short(node.Name, wf.Status.Nodes[node.BoundaryID].Name))
			c.reached[step] = true
		}
	}
}

// templateOf returns the template that a node runs.
func (s *subject) templateOf(node *workflow.Node) unit {
	name, scope := stub.Step{Node: node}.Template(), node.TemplateScope
	if node.TemplateRef != nil {
		scope = node.TemplateRef.Resource().Scope()
	}
	inScope := func(spec placedSpec) bool {
		ref := workflow.WorkflowTemplateRef{Name: spec.document.Name, ClusterScope: spec.document.Kind == workflow.ClusterTemplateKind}
		return spec.document.IsTemplate() && ref.Scope() == scope
	}
	hasName := func(spec placedSpec) bool {
		return slices.ContainsFunc(spec.Templates, func(t workflow.Template) bool { return t.Name == name })
	}
	at := slices.IndexFunc(s.specs, func(spec placedSpec) bool { return inScope(spec) && hasName(spec) })
	if at < 0 { // the workflow's own comes first, and then that of its workflowTemplateRef
		at = max(0, slices.IndexFunc(s.specs, hasName))
	}
	return unit{document: placeOf(s.specs[at].document, ""), template: name}
}

// unreached returns the steps that no case has run, and how many steps there are in all.
func (c *Coverage) unreached() (unreached manifestfile.Problems, total int) {
	for u, place := range c.units {
		switch {
		case c.reached[u]:
		case u.step == "":
			unreached = append(unreached, place.Problem("template %s", u.template))
		default:
			unreached = append(unreached, place.Problem("step %s of template %s", u.step, u.template))
		}
	}
	slices.SortFunc(unreached, func(a, b manifestfile.Problem) int { return strings.Compare(a.Message, b.Message) })
	return unreached, len(c.units)
}
