package diagram

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/testing/workflowgen"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// parse takes a spec whose entrypoint is main. Its steps may call "wait", which needs no pod.
func parse(t *testing.T, spec string) *workflow.Workflow {
	t.Helper()
	wf := &workflow.Workflow{Spec: workflow.Spec{Entrypoint: "main"}}
	if err := yaml.UnmarshalStrict([]byte(spec), &wf.Spec); err != nil {
		t.Fatal(err)
	}
	wf.Name, wf.Namespace = "w", "default"
	wf.Spec.Templates = append(wf.Spec.Templates, workflow.Template{Name: "wait", Suspend: &workflow.Suspend{}})
	return wf
}

func noResources(workflow.WorkflowTemplateRef) *workflow.Spec { return nil }

// outline gives each vertex's label and phase, what it follows behind "<", and its contents in braces.
func outline(vertices []*Vertex) string {
	label := func(v *Vertex) string {
		if v.Kind == Join {
			return "+"
		}
		return v.Label
	}
	var parts []string
	for _, v := range vertices {
		text := label(v)
		if v.Node != nil {
			text += ":" + string(v.Phase())
		}
		for _, before := range v.After {
			text += "<" + label(before)
		}
		if len(v.Inside) > 0 {
			text += "{" + outline(v.Inside) + "}"
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, " ")
}

func TestPlanDrawsWhatMayRun(t *testing.T) {
	for name, c := range map[string]struct{ spec, want string }{
		"one step": {`{entrypoint: wait}`, "wait"},
		"parallel groups meet in a join": {`templates: [{name: main, steps: [
			[{name: a, template: wait}, {name: b, template: wait}], [{name: c, template: wait}, {name: d, template: wait}], [{name: e, template: wait}]]}]`,
			"a b +<a<b c<+ d<+ e<c<d"},
		"depends": {`templates: [{name: main, dag: {tasks: [
			{name: a, template: wait}, {name: b, template: wait}, {name: c, template: wait, depends: a.Failed || b}]}}]`, "a b c<a<b"},
		"recursion ends": {`templates: [{name: main, steps: [[{name: a, template: wait}], [{name: again, template: main}]]}]`, "a again<a"},
		"the exit handler follows the ends": {`{onExit: wait, templates: [{name: main, dag: {tasks: [
			{name: a, template: wait}, {name: b, template: wait, dependencies: [a]}, {name: c, template: wait}]}}]}`, "a b<a c onExit<b<c"},
		"a container set is a box": {`templates: [{name: main, steps: [[{name: set, inline: {containerSet: {containers: [
			{name: x}, {name: z, dependencies: [x]}]}}}]]}]`, "set{x z<x}"},
		"a cycle is drawn": {`templates: [{name: main, dag: {tasks: [
			{name: a, template: wait, depends: b}, {name: b, template: wait, depends: a}]}}]`, "a<b b<a"},
	} {
		if got := outline(Plan(parse(t, c.spec), noResources)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestPlanOfCallsThatMultiplyIsBounded(t *testing.T) {
	spec := "entrypoint: t0\ntemplates:\n"
	for i := range 40 {
		spec += fmt.Sprintf("- {name: t%d, steps: [[{name: a, template: t%d}, {name: b, template: t%[2]d}]]}\n", i, i+1)
	}
	size := 0
	Visit(Plan(parse(t, spec), noResources), func(_, _ *Vertex) { size++ })
	if size < maxPlanned || size > 2*maxPlanned {
		t.Errorf("drew %d vertices", size)
	}
}

// advance ends the waiting steps as outcome says, if it names a phase, and lets the engine go on.
func advance(wf *workflow.Workflow, outcome func(*workflow.Node) workflow.Phase) *workflow.Workflow {
	wf, now := wf.DeepCopy(), time.Unix(1_800_000_000, 0)
	for _, id := range slices.Sorted(maps.Keys(wf.Status.Nodes)) {
		if node := wf.Status.Nodes[id]; node.Type == workflow.NodeSuspend && node.Phase == workflow.Running {
			if phase := outcome(node); phase != "" {
				node.Phase, node.FinishedAt.Time = phase, now
			}
		}
	}
	return engine.Step(engine.Input{Workflow: wf, Now: now, Facts: facts.Facts{OfReconcile: facts.OfReconcile{Repository: &facts.Repository{}}}}).Workflow
}

func TestLiveKeepsItsShapeWhileAWorkflowRuns(t *testing.T) {
	wf := parse(t, `
onExit: wait
templates:
- name: main
  steps:
  - [{name: each, template: wait, withItems: [p, q]}]
  - [{name: inner, template: inner}]
- name: inner
  dag: {tasks: [{name: a, template: wait}, {name: b, template: wait, depends: a}]}`)
	const loop = "each:Succeeded{each(0:p):Succeeded each(1:q):Succeeded} "
	for _, want := range []string{
		"each inner<each{a b<a} onExit<inner",
		"each:Running{each(0:p):Running each(1:q):Running} inner<each{a b<a} onExit<inner",
		loop + "inner:Running<each{a:Running b<a} onExit<inner",
		loop + "inner:Failed<each{a:Failed b:Omitted<a} onExit:Running<inner",
	} {
		if got := outline(Live(wf)); got != want {
			t.Fatalf("got  %s\nwant %s\n%s", got, want, wf.Status.Message)
		}
		wf = advance(wf, func(node *workflow.Node) workflow.Phase {
			if node.DisplayName == "a" {
				return workflow.Failed
			}
			return workflow.Succeeded
		})
	}
}

func TestLiveDrawsReferencedTemplatesFromTheStatus(t *testing.T) {
	library := parse(t, `templates: [{name: both, steps: [[{name: a, template: wait}], [{name: b, template: wait}]]}]`)
	wf := parse(t, `{suspend: true, templates: [{name: main, steps: [[{name: call, templateRef: {name: library, template: both}}]]}]}`)
	if call := Live(wf)[0]; !slices.Equal(call.Notes, []string{"library/both"}) {
		t.Errorf("before the templates are stored, the notes are %q", call.Notes)
	}
	known := facts.Facts{OfReconcile: facts.OfReconcile{Repository: &facts.Repository{}}}
	known.Templates = map[origin]facts.TemplateResource{{Name: "library"}: {Object: &workflow.WorkflowTemplate{Spec: library.Spec}}}
	for _, want := range []string{"call{a b<a}", "call:Running{a:Running b<a}"} {
		wf = engine.Step(engine.Input{Workflow: wf, Now: time.Unix(1, 0), Facts: known}).Workflow
		if got := outline(Live(wf)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		wf.Spec.Suspend = nil
	}
}

func TestLiveDrawsEveryNodeOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wf := workflowgen.Workflow().Draw(t, "workflow")
		for i := range wf.Spec.Templates {
			if template := &wf.Spec.Templates[i]; template.Container != nil {
				template.Container, template.Timeout, template.Suspend = nil, "", &workflow.Suspend{}
				template.Outputs.Parameters[0].ValueFrom = &workflow.ValueFrom{Supplied: &workflow.Empty{}, Default: new(workflow.Text("[]"))}
			}
		}
		outcomes := rapid.SampledFrom([]workflow.Phase{workflow.Succeeded, workflow.Succeeded, workflow.Succeeded, workflow.Failed, ""})
		for round := 0; round < 6 && !wf.Status.Phase.Finished(); round++ {
			wf = advance(wf, func(*workflow.Node) workflow.Phase { return outcomes.Draw(t, "outcome") })
			if len(wf.Status.Nodes) == 0 {
				t.Fatalf("the workflow did not start: %s", wf.Status.Message)
			}
			drawn := checkSound(t, Live(wf))
			for id, node := range wf.Status.Nodes {
				if v := drawn[id]; node.Type != workflow.NodeStepGroup && node.Name != wf.Name && (v == nil || v.Node != node) {
					t.Fatalf("%s is not drawn in %s", node.Name, outline(Live(wf)))
				}
			}
		}
	})
}

// checkSound wants IDs to differ, and edges to stay in their box. It returns the vertices by ID.
func checkSound(t *rapid.T, vertices []*Vertex) map[string]*Vertex {
	byID, parents := map[string]*Vertex{}, map[*Vertex]*Vertex{}
	Visit(vertices, func(v, parent *Vertex) {
		if byID[v.ID] != nil {
			t.Fatalf("%s is drawn twice in %s", v.Label, outline(vertices))
		}
		byID[v.ID], parents[v] = v, parent
	})
	for v, parent := range parents {
		for _, before := range v.After {
			if other, drawn := parents[before]; !drawn || other != parent {
				t.Fatalf("the edge from %s to %s leaves its box in %s", before.Label, v.Label, outline(vertices))
			}
		}
	}
	return byID
}

func TestAnUnsoundStatusIsDrawnAllTheSame(t *testing.T) {
	wf := parse(t, `templates: [{name: main, steps: [[{name: a, template: main}]]}]`)
	id := rapid.SampledFrom([]string{"w", "b", "c", "d", "e", "absent", ""})
	name := rapid.SampledFrom([]string{"w", "w[0]", "w[0].a", "w[0].a(0)", "w[0].a(0)(1)", "w.onExit", "w[0].a.onExit", ""})
	kind := rapid.SampledFrom([]workflow.NodeType{workflow.NodeSteps, workflow.NodeStepGroup, workflow.NodeTaskGroup, workflow.NodeRetry, workflow.NodePod})
	rapid.Check(t, func(t *rapid.T) {
		wf.Status.Nodes = workflow.Nodes{}
		for _, key := range []string{"w", "b", "c", "d", "e"} {
			wf.Status.Nodes[key] = &workflow.Node{
				ID: id.Draw(t, "id"), Name: name.Draw(t, "name"), Type: kind.Draw(t, "type"), TemplateName: "main",
				BoundaryID: id.Draw(t, "boundary"), Children: rapid.SliceOfN(id, 0, 3).Draw(t, "children"),
			}
		}
		if dot := DOT(Live(wf)); strings.Contains(dot, "  -> ") || strings.Contains(Mermaid(Live(wf)), "  --> ") {
			t.Fatalf("an edge starts at nothing:\n%s", dot)
		}
	})
}
