package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
)

// Each case ends its pods one at a time, and lists the figures that the workflow shows on the way.
func TestProgressCountsAllTheWorkKnown(t *testing.T) {
	const (
		twice = "{name: twice, steps: [[{name: a, template: ok}], [{name: b, template: ok}]]}"
		flaky = "{name: flaky, retryStrategy: {limit: 2}, container: {image: i, command: [exit, '{{=retries == \"2\" ? 0 : 1}}']}}"
	)
	for name, c := range map[string]struct{ spec, want string }{
		"a template's parallelism": {
			"templates: [{name: main, parallelism: 1, steps: [[{name: a, template: ok, withItems: [1, 2, 3]}]]}]", "0/3 1/3 2/3 3/3"},
		"the workflow's parallelism": {
			"{parallelism: 1, templates: [{name: main, dag: {tasks: [{name: a, template: ok, withParam: '{{=toJson(1..3)}}'}]}}]}",
			"0/3 1/3 2/3 3/3"},
		"items that are templates": {
			"templates: [{name: main, parallelism: 1, steps: [[{name: a, template: twice, withItems: [1, 2]}]]}, " + twice + "]",
			"0/4 1/4 2/4 3/4 4/4"},
		"later tasks and an exit handler": {
			"{onExit: ok, templates: [{name: main, dag: {tasks: [{name: a, template: ok}, {name: b, depends: a, template: twice}]}}, " + twice + "]}",
			"0/4 1/4 2/4 3/4 4/4"},
		"a target": {
			"templates: [{name: main, steps: [[{name: a, template: ok}], [{name: b, template: d}]]}, " +
				"{name: d, dag: {target: x, tasks: [{name: x, template: ok}, {name: z, template: ok}]}}]", "0/2 1/2 2/2"},
		"a later loop over a parameter": {
			"{arguments: {parameters: [{name: list, value: '[1,2]'}, {name: end, value: '2'}]}, templates: [{name: main, steps: [" +
				"[{name: a, template: ok}], [{name: b, template: ok, withParam: '{{workflow.parameters.list}}'}], " +
				"[{name: c, template: ok, withSequence: {start: 1, end: '{{workflow.parameters.end}}'}}]]}]}", "0/5 1/5 2/5 3/5 4/5 5/5"},
		"a later loop over an output": {
			"templates: [{name: main, steps: [[{name: a, template: echo, arguments: {parameters: [{name: v, value: '[1,2,3]'}]}}], " +
				"[{name: b, template: ok, withParam: '{{steps.a.outputs.parameters.v}}'}]]}]", "0/2 1/4 2/4 3/4 4/4"},
		"skipped items": {
			"templates: [{name: main, parallelism: 1, steps: [[{name: a, template: ok, when: '{{item}} != 3', withItems: [1, 2, 3, 4]}]]}]",
			"0/4 1/3 2/3 3/3"},
		"retries": {"templates: [{name: main, steps: [[{name: a, template: flaky}], [{name: b, template: ok}]]}, " + flaky + "]", "0/2 1/2 2/2"},
		"failures that continueOn covers": {
			"templates: [{name: main, steps: [[{name: a, template: fail, continueOn: {failed: true}, withItems: [1, 2]}]]}]", "0/2 1/2 2/2"},
		"a failure that a task handles": {
			"templates: [{name: main, dag: {tasks: [{name: a, template: fail}, {name: b, depends: a.Failed, template: ok}]}}]", "0/2 2/2"},
		"a cache": {
			"templates: [{name: main, steps: [[{name: a, template: m}], [{name: b, template: m}], [{name: c, template: ok}]]}, " +
				"{name: m, memoize: {key: k, cache: {configMap: {name: c}}}, steps: [[{name: a, template: twice}]]}, " + twice + "]",
			"0/5 1/5 4/5 5/5"},
		"recursion": {
			"templates: [{name: main, steps: [[{name: a, template: ok}], [{name: again, template: main, when: 'false'}]]}]", "0/2 1/1"},
		"a failure before later steps": {
			"templates: [{name: main, steps: [[{name: a, template: fail}], [{name: b, template: twice}]]}, " + twice + "]", "0/3"},
		"a failure after the last step": {
			"templates: [{name: main, steps: [[{name: a, template: ok}]], " +
				"outputs: {parameters: [{name: p, valueFrom: {expression: 'int(\"x\" + workflow.name)'}}]}}]", "0/1 1/2"},
		// Argo's own suite asserts this figure.
		"the attempts of a step that has failed": {
			"templates: [{name: main, retryStrategy: {limit: 1}, container: {image: i, command: [exit, '1']}}]", "0/1 0/2"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, parse(t, c.spec))
			var seen []string
			for w.settle(); ; w.settle() {
				seen = append(seen, w.status().Progress)
				if w.status().Phase.Finished() {
					break
				}
				w.execute(w.livePods()[0])
			}
			if got := strings.Join(slices.Compact(seen), " "); got != c.want {
				w.fatal(w.in.Workflow, "got %s, want %s", got, c.want)
			}
		})
	}
}

func TestProgressOfAWideLoopCountsTheItemsThatHaveNoNodes(t *testing.T) {
	w := newWorld(t, parse(t, "templates: [{name: main, parallelism: 8, dag: {tasks: [{name: a, template: ok, withSequence: {count: 300}}]}}]"))
	w.unchecked, w.shadowed = true, true
	w.succeed(75)
	group, _ := w.status().Nodes.Find("w", "w.a")
	if got := fmt.Sprint(w.status().Progress, " ", w.status().Nodes["w"].Progress, " ", group.Progress); got != "75/300 75/300 75/300" {
		t.Errorf("the workflow, its DAG and the loop are at %s", got)
	}
}

func TestProgressOfARunThatArgoBeganCountsNoStepTwice(t *testing.T) {
	w := newWorld(t, parse(t, "templates: [{name: main, steps: [[{name: a, template: ok}], [{name: b, template: ok}], [{name: c, template: ok}]]}]"))
	w.succeed(1)
	w.edit(func(wf *workflow.Workflow) {
		delete(wf.Annotations, workflow.AnnotationRun)
		group, _ := wf.Status.Nodes.Find("w", "w[0]")
		group.Progress = graph.Progress{Done: 1, Total: 2}.String() // with its successor
	})
	for _, pod := range w.in.Pods {
		delete(pod.Annotations, workflow.AnnotationRun)
	}
	if w.succeed(1); w.status().Progress != "2/3" {
		t.Errorf("the progress is %s", w.status().Progress)
	}
}
