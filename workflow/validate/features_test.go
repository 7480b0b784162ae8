package validate

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

func reads(artifact string) string {
	return pod + ", inputs: {artifacts: [{name: f, " + artifact + "}]}"
}
func writes(artifact string) string {
	return pod + ", outputs: {artifacts: [{name: f, " + artifact + "}]}"
}

func packageAt(key string) string {
	return fmt.Sprintf(`path: /f, plugin: {name: packages, key: %q, configuration: "kind: package"}`, key)
}

// passes has a step that makes the artifact f, and one that is given the argument.
func passes(argument string) string {
	return after("inline: {"+writes("path: /f, globalName: everywhere")+"}", "arguments: {artifacts: ["+argument+"]}, inline: {"+reads("path: /f")+"}")
}

func TestAcceptsFeatures(t *testing.T) {
	for name, c := range map[string]struct{ main, spec string }{
		"an artifact from a step":     {main: passes(`{name: f, from: "{{steps.a.outputs.artifacts.f}}", subPath: x}`)},
		"an artifact by expression":   {main: passes(`{name: f, fromExpression: steps.a.outputs.artifacts.f}`)},
		"archived logs":               {main: passes(`{name: f, from: "{{steps.a.outputs.artifacts.main-logs}}"}`)},
		"an optional input":           {main: reads("path: /f, optional: true")},
		"an input from the workflow":  {main: reads("path: /f"), spec: "arguments: {artifacts: [{name: f, raw: {data: x}}]}"},
		"the newest package":          {main: reads(packageAt("model@latest"))},
		"a package from a parameter":  {main: writes(packageAt("model@{{workflow.name}}"))},
		"a key alone":                 {main: writes("path: /f, s3: {key: k}, archive: {none: {}}, artifactGC: {strategy: OnWorkflowDeletion}")},
		"locks":                       {main: pod + ", synchronization: {mutexes: [{name: m}]}", spec: "synchronization: {semaphores: [{configMapKeyRef: {name: m, key: k}}]}"},
		"memoization":                 {main: pod + `, memoize: {key: "{{workflow.name}}", maxAge: 1h, cache: {configMap: {name: c}}}`},
		"a container set":             {main: "containerSet: {containers: [{name: a, image: i}, {name: b, image: i, dependencies: [a]}]}"},
		"a daemon's address":          {main: after("inline: {daemon: true, "+pod+"}", say("{{steps.a.ip}}"))},
		"a sidecar":                   {main: pod + ", sidecars: [{name: side, image: i}]"},
		"a resource named by flags":   {main: "resource: {action: delete, flags: [pod, -l, a=b]}"},
		"a resource with outputs":     {main: "resource: {action: create, manifest: '{}', successCondition: status.succeeded > 0}, outputs: {parameters: [{name: o, valueFrom: {jqFilter: .}}]}"},
		"a request":                   {main: "http: {url: 'http://localhost', method: POST, successCondition: response.statusCode == 201}"},
		"a plugin step":               {main: "plugin: {a: {of: '{{workflow.name}}'}}, outputs: {parameters: [{name: o}]}", spec: "executorPlugins: [" + ownPlugin + "]"},
		"a metric's own variables":    {main: pod + `, metrics: {prometheus: [{name: m, help: h, gauge: {value: "{{duration}}"}}]}`},
		"housekeeping":                {main: pod, spec: "podGC: {strategy: OnPodSuccess, deleteDelayDuration: 1m}\nttlStrategy: {secondsAfterCompletion: 0}\nvolumeClaimTemplates: [{metadata: {name: v}}]"},
		"a reference to the unknown":  {main: after("templateRef: {name: l, template: t}", say("{{steps.a.outputs.parameters.any}}"))},
		"a feature that is never run": {main: pod + "}\n- {name: unused, container: {image: i}, nodeSelector: {kubernetes.io/os: windows}"},
	} {
		if problems := Review(build(t, c.main, c.spec), nil, nil).Problems; problems != nil {
			t.Errorf("%s: refused: %v", name, problems)
		}
	}
}

func TestRefusesMisuseOfFeatures(t *testing.T) {
	const main, b = "spec.templates[0]", "spec.templates[0].steps[1][0]"
	const in, out = main + ".inputs.artifacts[0]", main + ".outputs.artifacts[0]"
	for _, c := range []struct{ main, spec, field, message string }{
		{reads("raw: {data: x}"), "", in + ".path", "is required"},
		{reads("path: /f"), "", "spec.entrypoint", `input artifact "f"`},
		{reads("path: /f, git: {revision: main}"), "", in + ".git.repo", "is required"},
		{reads(packageAt("../model@1")), "", in + ".plugin.key", `package name ".."`},
		{writes(packageAt("model@1/part")), "", out + ".plugin.key", "published whole"},
		{writes(packageAt("model@latest")), "", out + ".plugin.key", "takes a version"},
		{writes("path: /f, plugin: {name: packages, key: k, configuration: 'kind: pockage'}"), "", out + ".plugin", "not package or artifact"},
		{writes("path: /f, git: {repo: r}"), "", out + ".git", "can only be read"},
		{passes(`{name: f, from: "{{steps.a.outputs.artifacts.g}}"}`), "", b + ".arguments.artifacts[0].from", `no output artifact "g"`},
		{passes(`{name: f}`), "", b + ".arguments.artifacts[0]", "has no source"},
		{passes(`{name: f, from: "{{workflow.outputs.artifacts.everywhire}}"}`), "", b + ".arguments.artifacts[0].from", `did you mean "everywhere"?`},

		{pod + ", synchronization: {mutexes: [{}]}", "", main + ".synchronization.mutexes[0].name", "is required"},
		{pod, "synchronization: {semaphores: [{configMapKeyRef: {name: m}}]}", "spec.synchronization.semaphores[0].configMapKeyRef", "name and key"},
		{pod + ", memoize: {key: a/b, cache: {configMap: {name: c}}}", "", main + ".memoize.key", "not a valid key"},
		{pod + ", memoize: {key: k, maxAge: '60', cache: {configMap: {name: c}}}", "", main + ".memoize.maxAge", "use units"},
		{pod + ", memoize: {key: k}", "", main + ".memoize.cache.configMap.name", "is required"},

		{"containerSet: {containers: [{name: a, image: i, dependencies: [a]}]}", "", main + ".containerSet.containers[0]", "cycle: a -> a"},
		{"containerSet: {containers: [{name: a, image: i, dependencies: [b]}]}", "", main + ".containerSet.containers[0].dependencies[0]", `no container "b"`},
		{"containerSet: {containers: [{name: a, image: i}]}, outputs: {artifacts: [{name: f, path: /f}]}", "", main + ".containerSet.containers", `named "main"`},
		{pod + ", sidecars: [{name: main, image: i}]", "", main + ".sidecars[0].name", "the step's own container"},
		{pod + ", sidecars: [{name: wait, image: i}]", "", main + ".sidecars[0].name", "the controller adds"},
		{after("template: pod", say("{{steps.a.ip}}")), "", b + ".arguments.parameters[0].value", "not a daemon"},
		{"resource: {action: crate, manifest: '{}'}", "", main + ".resource.action", `did you mean "create"?`},
		{"resource: {action: create}", "", main + ".resource", "needs manifest"},
		{"resource: {action: get, manifest: '{}', flags: [--nonsense]}", "", main + ".resource.flags", "nonsense"},
		{"resource: {action: get, manifest: '{}', successCondition: 'a &&'}", "", main + ".resource.successCondition", "label selector"},
		{"http: {url: 'ftp://user:secret@localhost'}", "", main + ".http.url", "http:// or https://"},
		{"http: {url: 'http://localhost', headers: [{name: 'a b'}]}", "", main + ".http.headers[0].name", "not the name of a header"},
		{"http: {url: 'http://localhost', successCondition: 'a =='}", "", main + ".http.successCondition", ""},

		{pod, "podGC: {strategy: OnPodSuccesz}", "spec.podGC.strategy", `did you mean "OnPodSuccess"?`},
		{pod, "podDisruptionBudget: {minAvailable: 1, maxUnavailable: 1}", "spec.podDisruptionBudget", "keep one"},

		{pod + ", synchronization: {semaphores: [{database: {}}]}", "", main + ".synchronization.semaphores[0].database.key", "required"},
		{pod, "executorPlugins: [{metadata: {name: p}, spec: {sidecar: {container: {name: c, image: i}}}}]", "spec.executorPlugins[0].spec.sidecar.container", "needs a port"},
		{pod, "executorPlugins: [" + ownPlugin + ", " + ownPlugin + "]", "spec.executorPlugins[1].spec.sidecar.container", "of an earlier plugin"},
		{"plugin: {a: {to: [x, '{{inputs.parameters.absent}}']}}", "", main + ".plugin.a.to[1]", "absent"},
		{reads("path: /f, oss: {key: k}"), "", in + ".oss", NotSupported + ": use s3"},
		{writes("path: /f, hdfs: {path: k}"), "", out + ".hdfs", NotSupported + ": use an artifact plugin"},
	} {
		problems := Review(build(t, c.main, c.spec), nil, nil).Problems
		if len(problems) != 1 || problems[0].Field != c.field || !strings.Contains(problems[0].Message, c.message) || strings.Contains(problems[0].Message, "secret") {
			t.Errorf("%s %s\n got %v\nwant one problem at %s with %q", c.main, c.spec, problems, c.field, c.message)
		}
	}
}

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	v := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), v); err != nil {
		t.Fatal(err)
	}
	return v
}

func TestReferences(t *testing.T) {
	library := parse[workflow.WorkflowTemplate](t, `
metadata: {name: library}
spec:
  entrypoint: outer
  templates:
  - {name: outer, steps: [[{name: a, template: inner}, {name: b, templateRef: {name: library, template: outer}}]]}
  - {name: inner, container: {image: i, args: ["{{workflow.parameters.p}}"]}}
  - {name: needy, inputs: {parameters: [{name: x}]}, container: {image: i}}`)
	resources := func(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
		if ref != (workflow.WorkflowTemplateRef{Name: "library"}) {
			return nil, errors.New("it is not there")
		}
		return library, nil
	}
	if problems := ReviewTemplate(library, resources).Problems; problems != nil {
		t.Errorf("a template that leaves a parameter to its workflows: %v", problems)
	}
	calls := func(ref string) string {
		return "entrypoint: main, templates: [{name: main, " + step("templateRef: "+ref) + "}]"
	}
	const based = "workflowTemplateRef: {name: library}"
	const inLibrary = `WorkflowTemplate "library": spec.templates[1].container.args[0]: workflow.parameters.p`
	for _, c := range []struct{ spec, defaults, want string }{
		{spec: calls("{name: library, template: outer}") + ", " + parameterP},
		{spec: calls("{name: library, template: outer}"), defaults: parameterP},
		{spec: calls("{name: library, template: outer}"), want: inLibrary},
		{spec: calls("{name: library, template: outre}"), want: `templateRef.template: WorkflowTemplate "library" has no template "outre"; did you mean "outer"?`},
		{spec: calls("{name: library, template: needy}"), want: `input "x" of template "needy" of WorkflowTemplate "library" has no value`},
		{spec: calls("{name: library, template: outer, clusterScope: true}"), want: "templateRef.name: it is not there"},
		{spec: based + ", " + parameterP},
		{spec: based, defaults: parameterP},
		{spec: based, want: inLibrary},
		{spec: based + ", entrypoint: none", want: `spec.entrypoint: there is no template "none"`},
		{spec: "workflowTemplateRef: {name: other}", want: "spec.workflowTemplateRef.name: it is not there"},
	} {
		wf := parse[workflow.Workflow](t, "{metadata: {name: w}, spec: {"+c.spec+"}}")
		problems := Review(wf, parse[workflow.Workflow](t, "spec: {"+c.defaults+"}"), resources).Problems
		if (problems == nil) != (c.want == "") || !strings.Contains(problems.Error(), c.want) {
			t.Errorf("%s\n got %v\nwant %q", c.spec, problems, c.want)
		}
	}
}

const ownPlugin = `{metadata: {name: p}, spec: {sidecar: {container: {name: c, image: i, args: ['print(f"{{a}}")'], ports: [{containerPort: 1}],
  resources: {requests: {cpu: 1}, limits: {cpu: 1}}, securityContext: {}}}}}`
