package validate

import (
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// annotatedCase is a workflow with annotations of its own. In all its fields,
// "~" stands for "tiphys.io/".
type annotatedCase struct{ annotations, main, spec, field, message string }

func (c annotatedCase) check(t *testing.T) {
	t.Helper()
	full := strings.NewReplacer("~", annotationPrefix).Replace
	wf := build(t, full(c.main), full(c.spec))
	if err := yaml.Unmarshal([]byte("{"+full(c.annotations)+"}"), &wf.Annotations); err != nil {
		t.Fatal(err)
	}
	before := wf.DeepCopy()
	switch problems := Review(wf, nil, nil).Problems; {
	case !reflect.DeepEqual(wf, before):
		t.Errorf("%v: the workflow was changed", c)
	case c.field == "" && problems == nil:
	case len(problems) != 1 || problems[0].Field != full(c.field) || !strings.Contains(problems[0].Message, full(c.message)):
		t.Errorf("%q\n got %v", c, problems)
	}
}

// plus is a main template followed by one named "extra".
func plus(extra string) string { return pod + "}\n- {name: extra, " + extra }

func metadata(annotations string) string { return "metadata: {annotations: {" + annotations + "}}" }

const command = "container: {image: i, command: [c]}"

func TestSoundAnnotationsAreAccepted(t *testing.T) {
	const byExec = "~on-delete: extra, ~on-delete-mode: exec, "
	for _, c := range []annotatedCase{
		{annotations: "~suspended: why, ~force-delete: uid, ~run: '1', ~other: x, shutdown: x", main: pod},
		{annotations: "~on-delete: pod, ~on-delete-timeout: 5m", main: pod},
		{annotations: "~on-delete: echo", main: pod, spec: "arguments: {parameters: [{name: message, value: x}]}"},
		{annotations: "~on-delete-mode: exec, ~on-delete-target: gone, ~on-delete-timeout: 5m", main: pod},
		{annotations: byExec + "~on-delete-target: echo", main: plus(command)},
		{annotations: byExec + "~on-delete-target: extra/side", main: plus(command + ", initContainers: [{name: side, image: i, restartPolicy: Always}]")},
		{annotations: byExec + "~on-delete-target: pod/side", main: plus(command), spec: "podSpecPatch: '{containers: [{name: side}]}'"},
		{annotations: byExec, main: plus(command), spec: "workflowMetadata: {annotations: {~on-delete-target: '{{workflow.name}}'}}"},
		{annotations: "~on-delete: gone", main: pod, spec: parameterP + "\nworkflowMetadata: {annotations: {~on-delete: '{{workflow.parameters.p}}'}}"},
		{annotations: "~on-delete: extra", main: plus(after("inline: {suspend: {duration: 1}}", "template: extra"))},
		{annotations: "~on-delete: wait", main: pod, spec: "templateDefaults: {suspend: {duration: 1}}"},

		{main: pod + ", " + metadata(`~shutdown: wait, ~shutdown-command: '["c", "{{pod.name}}"]'`)},
		{main: pod + ", " + metadata("~shutdown-on-timeout: kill"), spec: "podMetadata: {annotations: {~shutdown: wait}}\ntemplateDefaults: {" + metadata("~shutdown-timeout: 1m") + "}"},
		{main: step("template: pod"), spec: "templateDefaults: {" + metadata(`~shutdown: wait, ~shutdown-command: '["c", "{{pod.name}}"]'`) + "}"},
	} {
		c.check(t)
	}
}

func TestBadCleanupIsRefused(t *testing.T) {
	const onDelete, target = "metadata.annotations.~on-delete", "metadata.annotations.~on-delete-target"
	for _, c := range []annotatedCase{
		{"~on-delete: ecoh", pod, "", onDelete, `did you mean "echo"?`},
		{"~on-delete: echo", pod, "", onDelete, `input "message"`},
		{"~on-delete: '{{workflow.parameters.p}}'", pod, parameterP, onDelete, "tags are not expanded"},
		{"~on-delete: pod, ~on-delete-mode: exce", pod, "", onDelete + "-mode", `did you mean "exec"?`},
		{"~on-delete: pod", pod, "workflowMetadata: {annotations: {~on-delete-timeout: soon}}", "spec.workflowMetadata.annotations.~on-delete-timeout", "invalid duration"},
		{"", pod, "workflowMetadata: {annotations: {~on-delete: gone}}", "spec.workflowMetadata.annotations.~on-delete", `no template "gone"`},
		{"~on-delete: extra", plus(run("{{workflow.nmae}}")), "", "spec.templates[1].container.args[0]", `did you mean "name"?`},

		{"~on-delete: pod, ~on-delete-target: main", pod, "", onDelete, "with a command"},
		{"~on-delete: main, ~on-delete-target: ecoh", command, "", target, `did you mean "echo"?`},
		{"~on-delete: main, ~on-delete-target: wait", command, "", target, "has no pod"},
		{"~on-delete: main, ~on-delete-target: pod/mian", command, "", target, `did you mean "main"?`},
		{"~on-delete: main, ~on-delete-target: extra", command + "}\n- {name: extra, nodeSelector: {kubernetes.io/os: windows}, " + pod, "", "spec.templates[1].nodeSelector", "not supported"},

		{"~on-delete: wait", pod, "", onDelete, `"wait" has a suspend with no duration`},
		{"~on-delete: extra", plus("dag: {tasks: [{name: a, template: wait}]}"), "", onDelete, `"wait" has a suspend`},
		{"~on-delete: extra", plus(step("template: pod, hooks: {exit: {template: wait}}")), "", onDelete, `"wait" has a suspend`},
		{"~on-delete: extra", plus(step("inline: {suspend: {}}")), "", onDelete, `"extra" has a suspend`},
	} {
		c.check(t)
	}
}

func TestBadShutdownIsRefusedOnceWhereItWasWritten(t *testing.T) {
	const own = "spec.templates[0].metadata.annotations.~shutdown"
	for _, c := range []annotatedCase{
		{"", pod + ", " + metadata("~shutdown: wiat, ~shutdown-timeout: 1m"), "", own, `did you mean "wait"?`},
		{"", pod + ", " + metadata("~shutdown-timeout: 1m"), "", own + "-timeout", "needs ~shutdown: wait"},
		{"", pod + ", " + metadata("~shutdown-command: stop"), "podMetadata: {annotations: {~shutdown: wait}}", own + "-command", "JSON array"},
		{"", pod + ", " + metadata(`~shutdown: wait, ~shutdown-command: '["{{pod.nmae}}"]'`), "", own + "-command", `did you mean "name"?`},
		{"", step("inline: {" + pod + ", " + metadata("~shutdown: x") + "}"), "", "spec.templates[0].steps[0][0].inline.metadata.annotations.~shutdown", "not wait"},
		{"", pod, "podMetadata: {annotations: {~shutdown: x}}", "spec.podMetadata.annotations.~shutdown", "not wait"},
		{"", pod, "templateDefaults: {" + metadata("~shutdown: wait, ~shutdown-on-timeout: kill") + "}", "spec.templateDefaults.metadata.annotations.~shutdown-on-timeout", "needs ~shutdown-timeout"},
	} {
		c.check(t)
	}
}

func TestMisspeltAndMisplacedAnnotationsAreRefused(t *testing.T) {
	const main, forPods = "spec.templates[0]", "belongs in the metadata.annotations of a container or script"
	for _, c := range []annotatedCase{
		{"~suspend: why", pod, "", "metadata.annotations.~suspend", `did you mean "~suspended"?`},
		{"~ondelete: pod", pod, "", "metadata.annotations.~ondelete", `did you mean "~on-delete"?`},
		{"~on-delete-timout: 1m", pod, "", "metadata.annotations.~on-delete-timout", `did you mean "~on-delete-timeout"?`},
		{"", pod + ", " + metadata("~shutdown-grace: 1m"), "", main + ".metadata.annotations.~shutdown-grace", "or shutdown-timeout"},
		{"", pod, "templateDefaults: {" + metadata("~shutdwon: wait") + "}", "spec.templateDefaults.metadata.annotations.~shutdwon", `did you mean "~shutdown"?`},

		{"~shutdown: wait", pod, "", "metadata.annotations.~shutdown", forPods},
		{"", pod + ", annotations: {~shutdown: wait}", "", main + ".annotations.~shutdown", forPods},
		{"", step("template: pod") + ", " + metadata("~shutdown: wait"), "", main + ".metadata.annotations.~shutdown", forPods},
		{"", pod + ", " + metadata("~on-delete: pod"), "", main + ".metadata.annotations.~on-delete", "belongs in the workflow's"},
	} {
		c.check(t)
	}
}

func TestMalformedKillCommandIsARisk(t *testing.T) {
	const key = "workflows.argoproj.io/kill-cmd-proxy"
	for value, want := range map[string]int{`["quit"]`: 0, "quit": 1, "[]": 1} {
		findings := Review(build(t, pod+", "+metadata(key+": '"+value+"'"), ""), nil, nil)
		if len(findings.Problems) > 0 || len(findings.Risks) != want {
			t.Errorf("%s: got %+v, want %d risks", value, findings, want)
		}
	}
}

func TestConcurrencyGroupIsChecked(t *testing.T) {
	const group, policy = "metadata.annotations.~concurrency-group", "metadata.annotations.~concurrency-policy"
	for _, c := range []annotatedCase{
		{annotations: "~concurrency-group: 'a/b {{workflow.parameters.p}}', ~concurrency-policy: skip", main: pod, spec: parameterP},
		{annotations: "~concurrency-policy: replace", main: pod, spec: "workflowMetadata: {annotations: {~concurrency-group: '{{=workflow.name}}'}}"},

		{"~concurrency-group: ' '", pod, "", group, "is empty"},
		{"~concurrency-group: " + strings.Repeat("x", 401), pod, "", group, "the limit is 400"},
		{"~concurrency-group: '{{workflow.parameters.q}}'", pod, parameterP, group, "workflow.parameters.q"},
		{"~concurrency-group: '{{workflow.status}}'", pod, "", group, "not known before the workflow starts"},
		{"~concurrency-group: '{{env}}'", pod, "", group, "not known before the workflow starts"},
		{"", pod, "workflowMetadata: {annotations: {~concurrency-group: '{{tasks.a.ip}}'}}", "spec.workflowMetadata.annotations.~concurrency-group", "not known"},
		{"~concurrency-group: g, ~concurrency-policy: replce", pod, "", policy, `did you mean "replace"?`},
		{"~concurrency-policy: skip", pod, "", policy, "needs ~concurrency-group"},
		{"~concurrency-grop: g", pod, "", "metadata.annotations.~concurrency-grop", `did you mean "~concurrency-group"?`},
		{"", pod + ", " + metadata("~concurrency-group: g"), "", "spec.templates[0].metadata.annotations.~concurrency-group", "belongs in the workflow's"},
		{"", pod, "synchronization: {mutexes: [{name: ~concurrency-group/g}]}", "spec.synchronization.mutexes[0].name", "use the annotation"},
	} {
		c.check(t)
	}
}
