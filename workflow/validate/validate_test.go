package validate

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

// common is appended to the templates of every case.
const common = `
- {name: pod, container: {image: i}}
- name: echo
  inputs: {parameters: [{name: message}]}
  outputs: {parameters: [{name: file, globalName: shared, valueFrom: {path: /f}}]}
  container: {image: i, args: ["{{inputs.parameters.message}}"]}
- {name: wait, suspend: {}}
`

// build makes a workflow from the fields of its entry template and more fields of its spec.
func build(t testing.TB, main, spec string) *workflow.Workflow {
	t.Helper()
	text := fmt.Sprintf("%s\nentrypoint: main\ntemplates:\n- {name: main, %s}%s", spec, main, common)
	wf := &workflow.Workflow{}
	wf.Name = "test"
	if err := yaml.UnmarshalStrict([]byte(text), &wf.Spec); err != nil {
		t.Fatal(err)
	}
	return wf
}

func say(text string) string {
	return fmt.Sprintf("template: echo, arguments: {parameters: [{name: message, value: %q}]}", text)
}

func run(text string) string {
	return fmt.Sprintf("container: {image: i, args: [%q]}", text)
}

func step(fields string) string { return "steps: [[{name: a, " + fields + "}]]" }

func after(first, second string) string {
	return "steps: [[{name: a, " + first + "}], [{name: b, " + second + "}]]"
}

const (
	pod        = "container: {image: i}"
	parameterP = "arguments: {parameters: [{name: p, value: pod}]}"
)

func TestAccepts(t *testing.T) {
	for name, c := range map[string]struct{ main, spec string }{
		"other tools' tags":           {main: run("{{ .Values.x }} {{ item }} {{ node.hostname }} {{ inputs }} {{")},
		"workflow variables":          {main: run("{{workflow.parameters.p}} {{workflow.labels.a.b/c}} {{workflow.creationTimestamp.Y}} {{workflow.outputs.parameters.shared}}"), spec: parameterP},
		"guarded missing variable":    {main: run("{{=inputs.parameters.none ?? 'x'}}")},
		"earlier step":                {main: after(say("x"), say("{{steps.a.outputs.parameters.file}} {{steps.a.outputs.result}} {{=steps.a.status}}"))},
		"gathered outputs":            {main: after(say("{{item.k}}")+", withItems: [{k: 1}]", say("{{steps.a.outputs.parameters}}"))},
		"variables the callee binds":  {main: step(say("{{pod.name}} {{retries}} {{lastRetry.status}} {{node.name}}"))},
		"a hook reads its step":       {main: step("template: pod, hooks: {exit: {" + say("{{steps.a.outputs.result}}") + "}}")},
		"distant ancestor":            {main: "dag: {tasks: [{name: c, depends: b, " + say("{{tasks.a.status}}") + "}, {name: b, depends: a.Failed, template: pod}, {name: a, template: pod}]}"},
		"inline sees its caller":      {main: step("withItems: [{k: 1}], inline: {" + run("{{item.k}}") + "}")},
		"recursion":                   {main: step("template: main")},
		"template from a parameter":   {main: step(`template: "{{workflow.parameters.p}}"`), spec: parameterP},
		"image from the defaults":     {main: "container: {args: [x]}", spec: "templateDefaults: {container: {image: i}}"},
		"exit handler's arguments":    {main: pod, spec: "onExit: echo\narguments: {parameters: [{name: message, value: 1}]}"},
		"task onExit with no handler": {main: "dag: {tasks: [{name: onExit, template: pod}]}"},
		"limits that hold tags":       {main: pod + `, timeout: "{{workflow.parameters.p}}", retryStrategy: {limit: "{{workflow.parameters.p}}"}`, spec: parameterP},
		"features switched off":       {main: pod + ", daemon: false, archiveLocation: {archiveLogs: false}", spec: "archiveLogs: false\npodGC: {}"},
		"template that never runs":    {main: pod + `}` + "\n" + `- {name: unused, daemon: true, ` + run("{{inputs.parameters.none}}")},
		"patch that reads inputs":     {main: pod, spec: `podSpecPatch: "{{inputs.parameters.patch}}"`},
	} {
		t.Run(name, func(t *testing.T) {
			wf := build(t, c.main, c.spec)
			before := wf.DeepCopy()
			if problems := Review(wf, nil, nil).Problems; problems != nil {
				t.Errorf("refused: %v", problems)
			}
			if !reflect.DeepEqual(wf, before) {
				t.Error("the workflow was changed")
			}
		})
	}
}

func TestRefuses(t *testing.T) {
	const main, a, b = "spec.templates[0]", "spec.templates[0].steps[0][0]", "spec.templates[0].steps[1][0]"
	const value, arg = ".arguments.parameters[0].value", main + ".container.args[0]"
	for _, c := range []struct{ main, spec, field, message string }{
		{"inputs: {}", "", main, "needs one of"},
		{pod + ", suspend: {}", "", main, "has container and suspend"},
		{"script: {source: x}", "", main + ".script.image", "required"},
		{pod + "}\n- {name: main, " + pod, "", "spec.templates[1].name", "also the name of spec.templates[0]"},
		{"steps: [[{name: a_b, template: pod}]]", "", a + ".name", "not a valid name"},
		{step("template: ecoh"), "", a + ".template", `did you mean "echo"?`},
		{step("when: x"), "", a, "needs template, templateRef or inline"},
		{step("template: echo, arguments: {parameters: [{name: mesage, value: x}]}"), "", a, `did you mean "message"?`},
		{pod + ", inputs: {parameters: [{name: x}]}", "", "spec.entrypoint", "-p x=VALUE"},
		{pod, "arguments: {parameters: [{name: p}]}", "spec.arguments.parameters[0]", "-p p=VALUE"},
		{pod, "arguments: {parameters: [{name: p, value: c, enum: [a, b]}]}", "spec" + value, "not one of"},
		{pod + ", outputs: {parameters: [{name: o, valueFrom: {parameter: x}}]}", "", main + ".outputs.parameters[0].valueFrom", "path"},
		{step("template: pod, withItems: [1], withParam: '[1]'"), "", a, "only one of withItems"},
		{step("template: pod, withParam: a b"), "", a + ".withParam", "not a JSON list"},
		{step("template: pod, withSequence: {count: 1, end: 2}"), "", a + ".withSequence", "one of count and end"},
		{step("template: pod, withSequence: {count: 1000000000}"), "", a + ".withSequence", "the limit is 100000"},
		{step("template: pod, withSequence: {start: '9223372036854775807', end: '-9223372036854775808'}"), "", a + ".withSequence", "the limit is"},
		{step("template: pod, hooks: {running: {template: pod}}"), "", a + ".hooks.running", "needs an expression"},
		{pod, "hooks: {h: {template: pod, expression: 'a =='}}", "spec.hooks.h.expression", ""},
		{pod + ", retryStrategy: {retryPolicy: always}", "", main + ".retryStrategy.retryPolicy", `did you mean "Always"?`},
		{pod + ", timeout: 1d", "", main + ".timeout", "not a duration"},
		{pod, "parallelism: 0", "spec.parallelism", "at least 1"},
		{pod, "shutdown: Halt", "spec.shutdown", "Stop or Terminate"},
		{pod, "workflowMetadata: {labels: {a: b c}}", "spec.workflowMetadata.labels.a", "label value"},
		{pod, "podSpecPatch: '{a: ['", "spec.podSpecPatch", "neither YAML nor JSON"},

		{"dag: {tasks: [{name: a, template: pod, depends: 'a &&'}]}", "", main + ".dag.tasks[0].depends", ""},
		{"dag: {tasks: [{name: build, template: pod}, {name: b, template: pod, dependencies: [biuld]}]}", "", main + ".dag.tasks[1].dependencies[0]", `did you mean "build"?`},
		{"dag: {target: z, tasks: [{name: a, template: pod}]}", "", main + ".dag.target", `no task "z"`},
		{"dag: {tasks: [{name: x, template: pod, depends: a}, {name: a, template: pod, depends: b}, {name: b, template: pod, depends: a}]}", "", main + ".dag.tasks[1]", "cycle: a -> b -> a"},
		{"dag: {tasks: [{name: a, template: pod, continueOn: {failed: true}}, {name: b, template: pod, depends: a}]}", "", main + ".dag.tasks[0].continueOn", "uses depends"},
		{"dag: {tasks: [{name: onExit, template: pod}]}", "onExit: pod", "spec.onExit", "same node name"},
		{"dag: {tasks: [{name: a, template: pod}, {name: b, " + say("{{tasks.a.status}}") + "}]}", "", main + ".dag.tasks[1]" + value, `"b" does not depend on "a"`},

		{run("{{workflow.nmae}}"), "", arg, `did you mean "name"?`},
		{run("{{workflow.parameters.q}}"), parameterP, arg, `no parameter "q"`},
		{run("{{workflow.outputs.parameters.shred}}"), "", arg, `did you mean "shared"?`},
		{run("{{=inputs.parameters.x}}"), "", arg, `no input "x"`},
		{run("{{=1 +}}"), "", arg, ""},
		{run("{{steps.a.status}}"), "", arg, "pass the value as an argument"},
		{step("template: pod, withItems: [1, {k: '{{workflow.nmae}}'}]"), "", a + ".withItems[1]", `did you mean "name"?`},
		{step(say("{{item.kye}}") + ", withItems: [{key: 1}]"), "", a + value, `did you mean "key"?`},
		{step(say("{{steps.a.status}}")), "", a + value, "only in its hooks"},
		{after(say("{{steps.b.status}}"), "template: pod"), "", a + value, "not in an earlier group"},
		{after(say("x"), say("{{steps.a.outputs.parameters.fiel}}")), "", b + value, `did you mean "file"?`},
		{after("template: wait", say("{{steps.a.outputs.result}}")), "", b + value, "has no result"},
		{after("template: pod", say("{{tasks.a.status}}")), "", b + value, `did you mean "steps.a.status"?`},

		{"plugin: {a: {}, b: {}}", "", main + ".plugin", "exactly one key"},
		{pod + ", nodeSelector: {kubernetes.io/os: windows}", "", main + ".nodeSelector", "Windows"},
	} {
		problems := Review(build(t, c.main, c.spec), nil, nil).Problems
		if len(problems) != 1 || problems[0].Field != c.field || !strings.Contains(problems[0].Message, c.message) {
			t.Errorf("%s %s\n got %v\nwant one problem at %s with %q", c.main, c.spec, problems, c.field, c.message)
		}
	}
}

func TestWorkflowName(t *testing.T) {
	for name, valid := range map[string]bool{strings.Repeat("a", 63): true, strings.Repeat("a", 64): false, "Upper": false, "": false} {
		wf := build(t, pod, "")
		wf.Name = name
		if problems := Review(wf, nil, nil).Problems; (problems == nil) != valid {
			t.Errorf("name %q: got %v", name, problems)
		}
	}
}

func TestInlineNestingIsBounded(t *testing.T) {
	wf := build(t, pod, "")
	nest := func() {
		inner := wf.Spec.Templates[0]
		wf.Spec.Templates[0] = workflow.Template{Name: "main", Steps: [][]workflow.Step{{{Name: "a", Inline: &inner}}}}
	}
	for range workflow.MaxDepth {
		nest()
	}
	if problems := Review(wf, nil, nil).Problems; problems != nil {
		t.Fatalf("refused at the limit: %v", problems)
	}
	nest()
	if problems := Review(wf, nil, nil).Problems; len(problems) != 1 || !strings.Contains(problems[0].Message, "nested more than") {
		t.Errorf("past the limit: got %v", problems)
	}
}

func TestDefaultsCannotMultiplyWithoutBound(t *testing.T) {
	wf := build(t, pod, "")
	wf.Spec.TemplateDefaults = &workflow.Template{Annotations: map[string]string{"a": strings.Repeat("x", 1<<20)}}
	for i := range 1000 {
		wf.Spec.Templates = append(wf.Spec.Templates, workflow.Template{Name: fmt.Sprint("t", i), Suspend: &workflow.Suspend{}})
	}
	if problems := Review(wf, nil, nil).Problems; len(problems) != 1 || problems[0].Field != "spec.templateDefaults" {
		t.Errorf("got %v", problems)
	}
}

// chain is a DAG in which each task reads the one halfway back to the start.
func chain(t testing.TB, n int) *workflow.Workflow {
	wf := build(t, "dag: {tasks: [{name: t0, template: pod}]}", "")
	dag := wf.Spec.Templates[0].DAG
	for i := 1; i < n; i++ {
		task := workflow.Task{Depends: fmt.Sprint("t", i-1)}
		task.Name, task.Template = fmt.Sprint("t", i), "echo"
		task.Arguments.Parameters = []workflow.Parameter{{Name: "message", Value: new(workflow.Text(fmt.Sprintf("{{tasks.t%d.status}}", i/2)))}}
		dag.Tasks = append(dag.Tasks, task)
	}
	return wf
}

func TestAncestryInALongChain(t *testing.T) {
	wf := chain(t, 300)
	if problems := Review(wf, nil, nil).Problems; problems != nil {
		t.Fatal(problems)
	}
	wf.Spec.Templates[0].DAG.Tasks[100].Depends = ""
	if problems := Review(wf, nil, nil).Problems; len(problems) != 100 {
		t.Errorf("got %d problems, want one for each of tasks 100 to 199, which read across the cut", len(problems))
	}
}

func TestProblemsAreCapped(t *testing.T) {
	wf := chain(t, 2*maxProblems)
	wf.Spec.Templates = wf.Spec.Templates[:1]
	problems := Review(wf, nil, nil).Problems
	if len(problems) != maxProblems+1 || !strings.HasSuffix(problems.Error(), "and 998 more") {
		t.Errorf("got %d problems: %v", len(problems), problems)
	}
}

func BenchmarkWorkflow(b *testing.B) {
	for _, n := range []int{4, 500, 5000} {
		b.Run(fmt.Sprint(n, "-tasks"), func(b *testing.B) {
			wf := chain(b, n)
			b.ReportAllocs()
			for b.Loop() {
				if problems := Review(wf, nil, nil).Problems; problems != nil {
					b.Fatal(problems)
				}
			}
		})
	}
}
