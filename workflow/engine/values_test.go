package engine_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// routes carries the output of "source" to each step of the later groups, each by another way.
const routes = `
templates:
- name: main
  inputs: {parameters: [{name: v}]}
  steps:
  - - {name: source, template: source, arguments: {parameters: [{name: v, value: "{{inputs.parameters.v}}"}]}}
    - {name: items, template: echo, withItems: ["{{workflow.parameters.v}}"], arguments: {parameters: [{name: v, value: "{{item}}"}]}}
    - {name: fields, template: echo, withItems: [{k: "{{inputs.parameters.v}}"}], arguments: {parameters: [{name: v, value: "{{item.k}}"}]}}
  - - {name: result, template: echo, arguments: {parameters: [{name: v, value: "{{steps.source.outputs.result}}"}]}}
    - {name: output, template: echo, arguments: {parameters: [{name: v, value: "{{steps.source.outputs.parameters.v}}"}]}}
    - {name: global, template: echo, arguments: {parameters: [{name: v, value: "{{workflow.outputs.parameters.g}}"}]}}
    - {name: expression, template: echo, arguments: {parameters: [{name: v, value: "{{=steps.source.outputs.result}}"}]}}
    - {name: gathered, template: echo, withParam: "{{steps.items.outputs.parameters}}", arguments: {parameters: [{name: v, value: "{{item.v}}"}]}}
    - {name: list, template: echo, withParam: "{{=toJson([steps.source.outputs.result])}}", arguments: {parameters: [{name: v, value: "{{item}}"}]}}
    - {name: nested, template: nested, arguments: {parameters: [{name: v, value: "{{steps.source.outputs.result}}"}]}}
  - - {name: script, template: script, arguments: {parameters: [{name: v, value: "{{steps.nested.outputs.parameters.v}}"}]}}
- name: source
  inputs: {parameters: [{name: v}]}
  container: {image: i, command: [echo], args: ["{{inputs.parameters.v}}"]}
  outputs: {parameters: [{name: v, globalName: g, valueFrom: {path: /v}}]}
- name: nested
  retryStrategy: {limit: 1}
  inputs: {parameters: [{name: v}]}
  dag: {tasks: [{name: a, template: echo, arguments: {parameters: [{name: v, value: "{{inputs.parameters.v}}"}]}}]}
  outputs: {parameters: [{name: v, valueFrom: {parameter: "{{tasks.a.outputs.parameters.v}}"}}]}
- name: script
  inputs: {parameters: [{name: v}]}
  script: {image: i, command: [sh], env: [{name: V, value: "{{inputs.parameters.v}}"}], source: "#{{inputs.parameters.v}}"}
`

func TestValuesReachPodsByteForByte(t *testing.T) {
	var large strings.Builder // too varied to fit a termination message, so it comes back through the log
	for i := range 3000 {
		large.WriteString(strconv.Itoa(i * i * 7919))
	}
	for name, value := range map[string]string{
		"empty":       "",
		"quotes":      `it's "so" \ \\ \" \n \u0041`,
		"white space": " a\n\tb\r\n\n",
		"unicode":     "żółć 🚀 \u2028 <&> \x01",
		"integer":     "123456789012345678901234567890",
		"decimal":     "1.10e+06",
		"JSON":        `{"b": 1.0, "a": ["\u00e9"]}`,
		"dollars":     "$$ $HOME $$(X) %s",
		"tags":        "{{inputs.parameters.v}} {{item}} {{steps.source.id}} }} {{",
		"large":       large.String(),
	} {
		t.Run(name, func(t *testing.T) {
			wf := parse(t, routes)
			wf.Spec.Arguments.Parameters = []workflow.Parameter{{Name: "v", Value: new(workflow.Text(value))}}
			w, seen := newWorld(t, wf), 0
			w.onAction = func(verb string, pod *corev1.Pod) {
				if verb != "create" {
					return
				}
				seen++
				got := []string{argv(pod)[1]}
				if strings.HasSuffix(nodeName(pod), ".script") {
					env := pod.Spec.Containers[0].Env
					got = []string{strings.ReplaceAll(env[0].Value, "$$", "$"), strings.ReplaceAll(env[len(env)-1].Value, "$$", "$")[1:]}
				}
				for _, text := range got {
					if text != value {
						t.Errorf("%.80s got %.80q, want %.80q", nodeName(pod), text, value)
					}
				}
			}
			if w.drain(); w.status().Phase != workflow.Succeeded || seen != 11 {
				t.Errorf("%d pods ran:\n%.3000s", seen, strings.Join(describe(w.in.Workflow), "\n"))
			}
		})
	}
}

func TestOutputsAreNeverExpanded(t *testing.T) {
	const data = "{{workflow.name}} {{=1+1}}"
	w := newWorld(t, parse(t, `
templates:
- name: main
  steps:
  - - {name: a, template: echo, arguments: {parameters: [{name: v, value: x}]}}
  - - {name: b, template: echo, arguments: {parameters: [{name: v, value: "{{steps.a.outputs.result}}"}]}}`))
	w.settle()
	w.exit(w.livePods()[0], 0, data)
	w.settle()
	if got := argv(w.livePods()[0])[1]; got != data {
		t.Errorf("got %q", got)
	}
}

func TestRandomValuesAreComputedOnce(t *testing.T) {
	w := newWorld(t, parse(t, `
arguments: {parameters: [{name: id, value: "{{=sprig.uuidv4()}}"}]}
templates:
- name: main
  parallelism: 1
  steps: [[{name: a, template: echo, withItems: ["{{=sprig.uuidv4()}}", b], arguments: {parameters: [{name: v, value: "{{workflow.parameters.id}}"}]}}]]`))
	w.unchecked = true // no two steps agree on a random value
	var values []string
	w.onAction = func(verb string, pod *corev1.Pod) {
		if verb == "create" {
			values = append(values, argv(pod)[1])
		}
	}
	if w.drain(); len(values) != 2 || values[0] != values[1] || strings.Contains(values[0], "{{") {
		t.Errorf("the pods got %q", values)
	}
}

func TestItemsWhoseNamesHashAlikeBothRun(t *testing.T) {
	var first, second string
	for seen, i := map[string]string{}, 0; first == ""; i++ {
		label := strconv.FormatUint(uint64(i)*0x9e3779b97f4a7c15, 36)
		seen[workflow.NodeID("w", "w[0].a(0:"+label+")")] = label
		first, second = seen[workflow.NodeID("w", "w[0].a(1:"+label+")")], label
	}
	list, err := json.Marshal([]string{first, second})
	if err != nil {
		t.Fatal(err)
	}
	w := newWorld(t, parse(t, `
templates:
- name: main
  steps:
  - - {name: a, template: echo, withItems: `+string(list)+`, arguments: {parameters: [{name: v, value: "{{item}}"}]}}
  - - {name: b, template: echo, arguments: {parameters: [{name: v, value: "{{steps.a.outputs.parameters.v}}"}]}}`))
	w.drain()
	if text := strings.Join(describe(w.in.Workflow), "\n"); !strings.Contains(text, "b Pod Succeeded in.v="+string(list)) {
		t.Errorf("want both of %s in\n%s", list, text)
	}
}
