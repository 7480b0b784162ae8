package validate

import (
	"slices"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

// callsOther has a step, with more fields, that calls a template of the given fields.
func callsOther(stepFields, other string) string {
	return step("template: other"+stepFields) + "}\n- {name: other, " + other
}

// Argo's controller runs each of these to success.
func TestSaysNothingOf(t *testing.T) {
	const (
		fallsBack = `inputs: {parameters: [{name: x, value: "{{workflow.parameters.none}}"}]}, ` + pod
		input     = "inputs: {parameters: [{name: x, value: v}]}, "
	)
	for name, c := range map[string]struct{ main, spec string }{
		"a fallback that no call uses": {main: callsOther(", arguments: {parameters: [{name: x, value: v}]}", fallsBack)},
		"a location that no call uses": {main: callsOther(", arguments: {artifacts: [{name: f, raw: {data: x}}]}",
			reads(`path: /f, s3: {key: "{{workflow.parameters.none}}"}`))},
		"a tag in an output artifact's name": {main: after(
			"inline: {"+input+pod+`, outputs: {artifacts: [{name: "f-{{inputs.parameters.x}}", path: /f}]}}`,
			`template: pod, arguments: {artifacts: [{name: f, from: "{{steps.a.outputs.artifacts.f-v}}"}]}`)},
		"a tag in an output parameter's name": {main: input + pod + `, outputs: {parameters: [{name: "{{inputs.parameters.x}}", value: v}]}`},
		"a tag in an argument's name":         {main: input + step(`template: echo, arguments: {parameters: [{name: "{{inputs.parameters.x}}", value: v}]}`)},
		"a step's output in a volume": {
			main: after(say("x"), "inline: {container: {image: i, volumeMounts: [{name: v, mountPath: /v}]}}"),
			spec: `volumes: [{name: v, configMap: {name: "{{steps.a.outputs.parameters.file}}"}}]`,
		},
		"defaults that are meant for pods":     {main: step("template: pod"), spec: `templateDefaults: {timeout: 1m, metadata: {labels: {a: "{{pod.name}}"}}}`},
		"a pod's input in a group's selector":  {main: step(say("x")) + `, nodeSelector: {a: "{{inputs.parameters.message}}"}`},
		"a parameter that an event has filled": {main: pod, spec: "arguments: {parameters: [{name: p, value: v, valueFrom: {event: payload}}]}"},
		"an optional input with no URL":        {main: reads("path: /f, optional: true, http: {url: ''}")},
		"a wait that is over":                  {main: "suspend: {duration: '-1'}"},
		"Argo 3's locks":                       {main: pod + ", synchronization: {mutex: {name: m}}", spec: "synchronization: {semaphore: {configMapKeyRef: {name: m, key: k}}}"},
		"a list that a condition guards": {
			main: step(`template: pod, when: "{{workflow.parameters.p}} != pod", withParam: "{{workflow.parameters.p}}"`), spec: parameterP,
		},
	} {
		if found := Review(build(t, c.main, c.spec), nil, nil); found.Problems != nil || found.Risks != nil || found.Notes != nil {
			t.Errorf("%s: %+v", name, found)
		}
	}
}

func TestSeverities(t *testing.T) {
	const (
		faulty  = "suspend: {duration: soon}"
		other   = "}\n- {name: other, " + faulty
		mounted = "container: {image: i, volumeMounts: [{name: data, mountPath: /d}]}"
	)
	tasks := func(list string) string { return "dag: {tasks: [" + list + "]}" + other }
	for _, c := range []struct {
		want                severity
		main, spec, message string
	}{
		// One fault, by how sure it is to fail the workflow.
		{problem, callsOther("", faulty), "", "not a duration"},
		{problem, callsOther(", withItems: [1]", faulty), "", "not a duration"},
		{problem, step("inline: {" + faulty + "}"), "", "not a duration"},
		{problem, pod + other, "onExit: other", "not a duration"},
		{problem, tasks("{name: a, template: pod}, {name: b, template: other, depends: a}"), "", "not a duration"},
		{problem, "steps: [[{name: a, template: other, when: a == b}, {name: b, template: other}]]" + other, "", "not a duration"},
		{risk, callsOther(", when: a == b", faulty), "", "not a duration"},
		{risk, callsOther(", withParam: '[]'", faulty), "", "not a duration"},
		{risk, callsOther(", continueOn: {error: true}", faulty), "", "not a duration"},
		{risk, step("when: a == b, inline: {" + faulty + "}"), "", "not a duration"},
		{risk, step("template: pod, onExit: other") + other, "", "not a duration"},
		{risk, pod + other, "hooks: {h: {template: other, expression: 'false'}}", "not a duration"},
		{risk, tasks("{name: a, template: pod}, {name: b, template: pod, depends: a.Failed}, {name: c, template: other, depends: b}"), "", "not a duration"},
		{risk, tasks("{name: a, template: other}, {name: b, template: pod, depends: a.Errored}"), "", "not a duration"},
		{note, pod + other, "", "not a duration"},

		// What Argo refuses too, and what Tiphys lacks, is refused behind a condition as well.
		{problem, step("when: a == b, " + say("{{workflow.parameters.none}}")), "", "no parameter"},
		{problem, callsOther(", when: a == b", "container: {image: i}, nodeSelector: {kubernetes.io/os: windows}"), "", NotSupported},
		{problem, step("template: pod, hooks: {exit: {template: pod, arguments: {artifacts: [{name: f, oss: {key: k}}]}}}"), "", NotSupported},
		{problem, `inputs: {parameters: [{name: x, value: "{{workflow.parameters.none}}"}]}, ` + pod, "", "no parameter"},
		{problem, "inputs: {parameters: [{name: x, valueFrom: {supplied: {}}}]}, " + pod, "", `input "x" of template "main" has no value`},
		{problem, pod, "arguments: {parameters: [{name: p, valueFrom: {event: payload}}]}", "only an event binding"},
		{problem, pod, `workflowMetadata: {labels: {a: "{{workflow.parameters.none}}"}}`, "no parameter"},
		{problem, pod + ", activeDeadlineSeconds: 0", "", "at least 1"},
		{problem, pod + ", synchronization: {mutex: {}}", "", "synchronization.mutex.name: is required"},

		{risk, callsOther("", `inputs: {parameters: [{name: x, value: "{{workflow.parameters.none}}"}]}, `+pod), "", "no parameter"},
		{risk, step("when: a == b, " + say("{{=1 +}}")), "", "expression"},
		{risk, step("template: pod, hooks: {exit: {template: none}}"), "", `no template "none"`},
		{risk, pod + ", retryStrategy: {limit: many}", "", "not an integer"},
		{risk, pod + ", retryStrategy: {backoff: {maxDuration: 1d}}", "", "not a duration"},
		{risk, step("template: pod, withSequence: {count: 1, format: '%999999d'}"), "", "integer verb"},
		{risk, reads("path: /f, http: {url: 'ftp://localhost'}"), "", "http:// or https://"},
		{risk, reads("path: /f, raw: {data: x}, s3: {key: k}"), "", "only one of"},
		{risk, reads("path: /f, raw: {data: x}, mode: 77777"), "", "octal"},
		{risk, writes("path: /f, archive: {tar: {}, zip: {}}"), "", "only one of"},
		{risk, writes("path: /f, artifactGC: {strategy: OnWorkflowDelete}"), "", `did you mean "OnWorkflowDeletion"?`},
		{risk, pod, "metrics: {prometheus: [{name: a-b, help: h, counter: {value: '1'}}]}", "not a valid name"},
		{risk, pod, "metrics: {prometheus: [{name: m, help: h}]}", "exactly one of"},
		{risk, pod, "ttlStrategy: {secondsAfterFailure: -1}", "negative"},
		{risk, pod, "volumeClaimTemplates: [{metadata: {name: v}}, {metadata: {name: v}}]", "twice"},

		// These would fail their step.
		{risk, mounted, "volumes: [{name: date, emptyDir: {}}]", `declares the volume "data"; did you mean "date"?`},
		{risk, "container: {image: i, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}", "", "more than the limit"},
		{risk, "container: {image: i, env: [{value: v}]}", "", "env[0].name: is required"},
		{risk, pod + ", metadata: {labels: {a: b c}}", "", "label value"},
		{risk, pod, `podMetadata: {labels: {a: "{{workflow.parameters.none}}"}}`, "no parameter"},
		{risk, pod + ", podSpecPatch: '{containers: {}}'", "", "does not fit a pod spec"},
		{risk, step(`template: pod, when: "{{workflow.name}} = a"`), "", "Invalid token: '='"},
		{risk, step("template: pod, when: a b"), "", "invalid when condition"},
		{risk, step(`template: pod, withParam: "{{workflow.parameters.p}}"`), parameterP, "not a JSON list"},
		{risk, pod + `, timeout: "{{workflow.parameters.p}}"`, parameterP, "not a duration"},
		{risk, step("template: pod, hooks: {h: {template: pod, expression: stpes.a.status == 'Failed'}}"), "", `did you mean "steps"?`},
		{risk, after("template: wait", say("{{steps.a.exitCode}}")), "", "no exit code"},

		{note, step(say("{{item}}")), "", "item stays as text"},
		{note, step(say("x") + ", when: \"'{{retries}}' != 1\""), "", "no retryStrategy"},
		{note, run("{{workflow.scheduledTime}}"), "", "CronWorkflow"},
		{note, run("{{workflow.labels.team}}"), "", "unless the workflow is submitted with it"},
		{note, pod, `podMetadata: {annotations: {a: "{{workflow.parameters.none}}"}}`, "stays as text"},
		{note, step("template: pod") + ", timeout: 1m", "", "timeout: has no effect"},
		{note, step("template: pod") + ", parallelism: 0", "", "sets no limit"},
		{note, step("template: pod") + ", outputs: {artifacts: [{name: f}]}", "", "has no effect"},
	} {
		found := Review(build(t, c.main, c.spec), nil, nil)
		lists := []Problems{problem: found.Problems, risk: found.Risks, note: found.Notes}
		if len(slices.Concat(lists...)) != 1 || !strings.Contains(lists[c.want].Error(), c.message) {
			t.Errorf("%s %s\n got %+v\nwant one finding of severity %d with %q", c.main, c.spec, found, c.want, c.message)
		}
	}
}

func TestManyWarningsNeitherRefuseNorHideAProblem(t *testing.T) {
	wf := build(t, run(""), "")
	args := &wf.Spec.Templates[0].Container.Args
	*args = slices.Repeat([]string{"{{workflow.scheduledTime}}"}, 2*maxProblems)
	if found := Review(wf, nil, nil); found.Problems != nil || len(found.Notes) != maxProblems {
		t.Errorf("got %d notes and %v", len(found.Notes), found.Problems)
	}
	*args = append(*args, "{{workflow.nmae}}")
	if problems := Review(wf, nil, nil).Problems; len(problems) != 1 {
		t.Errorf("got %v", problems)
	}
}

func TestATemplateResourceMayLeaveVolumesAndEventsToItsWorkflows(t *testing.T) {
	resource := parse[workflow.WorkflowTemplate](t, `
metadata: {name: library}
spec:
  arguments: {parameters: [{name: p, valueFrom: {event: payload}}]}
  templates: [{name: a, container: {image: i, volumeMounts: [{name: data, mountPath: /d}]}}]`)
	if found := ReviewTemplate(resource, nil); found.Problems != nil || found.Risks != nil {
		t.Errorf("got %+v", found)
	}
}
