package scope_test

import (
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/statetest"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/internal/variable"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

const spec = `
metadata: {annotations: {workflows.argoproj.io/scheduled-time: noon}}
spec:
  arguments:
    parameters:
    - {name: given, value: "for {{workflow.name}}"}
    - {name: read, valueFrom: {configMapKeyRef: {name: settings, key: k}}}
  templates:
  - name: main
    inputs: {parameters: [{name: second, default: "{{inputs.parameters.first}}!"}, {name: first, default: "{{inputs.parameters.given}}"}, {name: given}]}
    dag: {tasks: [{name: a, template: main}]}
`

// frame binds the entrypoint, whose task a has succeeded.
func frame(t *testing.T, s *state.State) *scope.Frame {
	nodes := s.Workflow.Nodes
	root := nodes.Add(&workflow.Node{Name: "wf", Type: workflow.NodeDAG, Phase: workflow.Running}, nil)
	outputs := &workflow.Outputs{ExitCode: new("0"), Result: new("42")}
	nodes.Add(&workflow.Node{Name: "wf.a", Type: workflow.NodePod, Phase: workflow.Succeeded, PodIP: "10.0.0.1", Outputs: outputs}, nil)
	in := s.Values.Invoke(&scope.Caller{Scope: s.Values.Globals}, &s.Workflow.Spec.Templates[0], templates.Own, root)
	if _, err := in.Bind(); err != nil {
		t.Fatal(err)
	}
	f, err := scope.NewFrame(in, s.Templates)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestEachVariableThatTheValidatorAcceptsHasAValue(t *testing.T) {
	f := frame(t, statetest.New(t, spec))
	variables := scope.Overlay{Top: scope.RetryVariables(nil), Base: f}
	for prefix, fields := range map[string][]string{
		"workflow.": variable.OfWorkflow, "tasks.a.": variable.OfMember, "lastRetry.": variable.OfLastRetry, "node.": variable.OfNode,
	} {
		for _, field := range fields {
			if _, state := variables.Lookup(prefix + field); state != tmpl.Present && variables.Children(prefix+field) == nil {
				t.Errorf("%s%s is neither a value nor a collection", prefix, field)
			}
		}
	}
}

func TestInputsMayReferToEachOtherInAnyOrder(t *testing.T) {
	got, err := tmpl.Expand("{{inputs.parameters.second}} {{tasks.a.outputs.result}}", frame(t, statetest.New(t, spec)))
	if err != nil || got != "for wf! 42" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestNowIsTheTimeOfTheStep(t *testing.T) {
	got, err := tmpl.Expand(`{{=now().Format("15:04:05")}} {{=sprig.now().Year()}}`, frame(t, statetest.New(t, spec)))
	if err != nil || got != "03:04:05 2026" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestALateValueIsToldFromOneThatWillNeverCome(t *testing.T) {
	s := statetest.New(t, spec)
	f := frame(t, s)
	for text, want := range map[string]wait.Cause{
		"{{workflow.parameters.read}}":      wait.Lookup,
		"{{workflow.outputs.parameters.g}}": wait.GlobalOutput,
		"{{tasks.a.outputs.parameters.p}}":  0,
	} {
		if _, err := tmpl.Expand(text, f); err == nil || s.Values.WaitFor(err).Causes != want {
			t.Errorf("%s gives %v, and waits for %+v", text, err, s.Values.WaitFor(err))
		}
	}
	if got := s.Facts.Needs.ConfigMaps; len(got) != 1 || got[0] != "settings" {
		t.Errorf("the ConfigMaps asked for are %q", got)
	}
	s.Values.FailOnMissingGlobals = true
	_, err := tmpl.Expand("{{workflow.outputs.parameters.g}}", f)
	if s.Values.WaitFor(err).Any() || !strings.HasSuffix(s.Values.Explain(err), "workflow.outputs.parameters.g has no value") {
		t.Errorf("with nothing left to produce it: %v", err)
	}
}
