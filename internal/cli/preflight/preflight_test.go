package preflight

import (
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
)

const (
	sound   = "entrypoint: a, templates: [{name: a, container: {image: i}, outputs: {artifacts: [{name: f, path: /f}]}}]"
	windows = "entrypoint: a, templates: [{name: a, container: {image: i}, nodeSelector: {kubernetes.io/os: windows}}]"
	calls   = "entrypoint: a, templates: [{name: a, steps: [[{name: s, templateRef: {name: library, template: t}}]]}]"
)

func object(kind, metadata, spec, status string) string {
	return "---\n{apiVersion: argoproj.io/v1alpha1, kind: " + kind + ", metadata: {name: w, " + metadata + "}, spec: {" + spec + "}, status: {" + status + "}}\n"
}

func configMap(name, data string) string {
	return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}, data: {" + data + "}}\n"
}

func TestFindings(t *testing.T) {
	settings := func(data string) string { return configMap("settings", data) }
	fresh := func(spec string) string { return object("Workflow", "", spec, "") }
	running := func(spec, status string) string { return object("Workflow", "", spec, "phase: Running, "+status) }
	const database = "persistence: 'postgresql: {host: db, database: argo, tableName: argo_workflows, " +
		"userNameSecret: {name: db, key: user}, passwordSecret: {name: db, key: password}}'"
	const inOSS = "artifactRepositoryRef: {artifactRepository: {oss: {bucket: b}}}"
	for name, c := range map[string]struct{ files, want string }{
		"a sound workflow":         {fresh(sound), ""},
		"a missing feature":        {fresh(windows), "error: spec.templates[0].nodeSelector: running Windows pods is not supported"},
		"one in a template":        {object("WorkflowTemplate", "", windows, ""), "error: spec.templates[0].nodeSelector"},
		"one in a cron workflow":   {object("CronWorkflow", "", "schedules: ['@daily'], workflowSpec: {"+windows+"}", ""), "error: spec.workflowSpec.templates[0].nodeSelector"},
		"one in the past":          {object("Workflow", "labels: {workflows.argoproj.io/completed: 'true'}", windows, "phase: Succeeded"), ""},
		"one for another instance": {object("Workflow", "labels: {workflows.argoproj.io/controller-instanceid: x}", windows, ""), ""},
		"one for this instance":    {settings("instanceID: x") + object("Workflow", "labels: {workflows.argoproj.io/controller-instanceid: x}", windows, ""), "error: spec.templates[0].nodeSelector"},
		"an unknown field":         {fresh(sound + ", novel: 1"), "warning: spec.novel: unknown field"},
		"a template elsewhere":     {fresh(calls), `warning: calls are not followed: there is no WorkflowTemplate "library"`},

		"a database":               {settings(database), ""},
		"half a database":          {settings("persistence: 'archive: true'"), `error: data: the controller would not start: key "persistence"`},
		"a waived key":             {settings("synchronization: 'controllerName: c'"), "warning: data.synchronization: --waive-config-keys names it"},
		"a bad value":              {settings("parallelism: many"), `error: data: the controller would not start: key "parallelism"`},
		"the default repository":   {settings("artifactRepository: 'oss: {bucket: b}'"), "error: data.artifactRepository: an artifact repository of kind oss"},
		"a namespace's repository": {configMap("artifact-repositories", "a: 's3: {bucket: b}', b: 'hdfs: {path: /p}'"), "error: data.b: an artifact repository of kind hdfs"},
		"defaults that complete":   {settings("workflowDefaults: 'spec: {entrypoint: a}'") + fresh("templates: [{name: a, suspend: {}}]"), ""},
		"defaults that cannot run": {settings("workflowDefaults: 'spec: {nodeSelector: {kubernetes.io/os: windows}}'"), "error: data.workflowDefaults.spec.nodeSelector"},
		"a restriction":            {settings("workflowRestrictions: 'templateReferencing: Strict'") + fresh(sound), "error: has no workflowTemplateRef"},

		"offloaded nodes":           {running(sound, "offloadNodeStatusVersion: v"), "error: status.offloadNodeStatusVersion"},
		"ones in the database":      {settings(database) + running(sound, "offloadNodeStatusVersion: v"), ""},
		"a request with the agent":  {running(sound, "nodes: {id: {name: w.ask, type: HTTP, phase: Pending}}"), ""},
		"a pinned repository":       {running(sound, inOSS), "error: status.artifactRepositoryRef"},
		"one that is not used":      {running("entrypoint: a, templates: [{name: a, suspend: {}}]", inOSS), ""},
		"a frozen template":         {running(calls, "storedTemplates: {namespaced/library/t: {name: t, suspend: {}}}"), ""},
		"one that cannot run":       {running(calls, "storedTemplates: {namespaced/library/t: {name: t, plugin: {}}}"), `error: WorkflowTemplate "library": spec.templates[0].plugin`},
		"a frozen spec":             {running("workflowTemplateRef: {name: gone}", "storedWorkflowTemplateSpec: {"+sound+"}"), ""},
		"nodes that cannot be read": {running(sound, "compressedNodes: '!'"), "error: the status cannot be read"},
	} {
		documents, problems := manifestfile.Read(strings.NewReader(c.files), "-")
		if problems != nil {
			t.Fatalf("%s: %v", name, problems)
		}
		var found []string
		summary, err := Files(documents, Options{ConfigMap: "settings", Waived: []string{"synchronization"}}, func(f Finding) { found = append(found, f.String()) })
		if err != nil || len(found) != min(len(c.want), 1) || !strings.Contains(strings.Join(found, "\n"), c.want) {
			t.Errorf("%s: got %q, want %q", name, found, c.want)
		}
		if failed := len(summary.Failed) > 0; failed != strings.HasPrefix(c.want, "error") {
			t.Errorf("%s: the summary's failures are %v", name, summary.Failed)
		}
	}
}
