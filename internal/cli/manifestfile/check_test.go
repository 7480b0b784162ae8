package manifestfile

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

// object writes a manifest whose spec starts on line 5.
func object(kind, metadata, spec string) string {
	return "apiVersion: argoproj.io/v1alpha1\nkind: " + kind + "\nmetadata: {" + metadata + "}\nspec:\n  " + spec + "\n"
}

func TestCheckFollowsReferences(t *testing.T) {
	const sound, faulty = "{entrypoint: a, templates: [{name: a, container: {image: i, args: [007]}}]}", "{entrypoint: a, templates: [{name: a, container: {}}]}"
	const limits = "{apiVersion: v1, kind: ConfigMap, metadata: {name: limits}, data: {slots: '2', words: many}}"
	based := object("Workflow", "name: w, namespace: one", "workflowTemplateRef: {name: library}")
	library := func(metadata, spec string) string { return object("WorkflowTemplate", "name: library"+metadata, spec) }
	cron := func(fields, spec string) string {
		return object("CronWorkflow", "name: c", fields+"\n  workflowSpec: "+spec)
	}
	limited := func(key string) string {
		return clean + "  synchronization: {semaphores: [{configMapKeyRef: {name: limits, key: " + key + "}}]}"
	}
	for name, c := range map[string]struct {
		checked string // as b/main.yaml
		others  map[string]string
		want    string
	}{
		"no namespace fits any":   {based, map[string]string{"t.yaml": library("", sound)}, ""},
		"the same namespace wins": {based, map[string]string{"b/t.yaml": library("", faulty), "t.yaml": library(", namespace: one", sound)}, ""},
		"the nearest wins":        {based, map[string]string{"a/t.yaml": library("", faulty), "b/t.yaml": library("", sound)}, ""},
		"another namespace": {based, map[string]string{"t.yaml": library(", namespace: two", sound)},
			`b/main.yaml:5: spec.workflowTemplateRef.name: there is no WorkflowTemplate "library" in namespace "one", only in "two"`},
		"a near miss":       {based, map[string]string{"t.yaml": object("WorkflowTemplate", "name: librory", sound)}, `did you mean "librory"?`},
		"the other scope":   {based, map[string]string{"t.yaml": object("ClusterWorkflowTemplate", "name: library", sound)}, "set clusterScope: true"},
		"a fault in it":     {based, map[string]string{"t.yaml": library("", faulty)}, "t.yaml:5: spec.templates[0].container.image: is required (when used by b/main.yaml:1)"},
		"a wrong type":      {based, map[string]string{"t.yaml": library("", "templates: 1")}, "cannot be read: t.yaml:5: spec.templates: want a list"},
		"a sound cron":      {cron("schedules: ['@daily']", sound), nil, ""},
		"a bad schedule":    {cron("schedules: ['* *']", sound), nil, "b/main.yaml:5: spec.schedules[0]: "},
		"a cron's workflow": {cron("schedules: ['@daily']", faulty), nil, "b/main.yaml:6: spec.workflowSpec.templates[0].container.image: is required"},

		"a semaphore":             {limited("slots"), map[string]string{"m.yaml": limits}, ""},
		"a ConfigMap elsewhere":   {limited("slot"), nil, ""},
		"a semaphore's key":       {limited("slot"), map[string]string{"m.yaml": limits}, `:13: spec.synchronization.semaphores[0].configMapKeyRef.key: ConfigMap "limits" has no key "slot"; did you mean "slots"?`},
		"a semaphore's size":      {limited("words"), map[string]string{"m.yaml": limits}, "not a number of slots"},
		"a parameter's default":   {clean + "  arguments: {parameters: [{name: p, default: d, valueFrom: {configMapKeyRef: {name: limits, key: absent}}}]}", map[string]string{"m.yaml": limits}, ""},
		"an unlabelled ConfigMap": {clean + "  arguments: {parameters: [{name: p, valueFrom: {configMapKeyRef: {name: limits, key: words}}}]}", map[string]string{"m.yaml": limits}, "needs the label"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			write := func(path, text string) {
				if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
					t.Fatal(err)
				}
			}
			write("b/main.yaml", c.checked)
			for path, text := range c.others {
				write(path, text)
			}
			documents, problems := Read(nil, "b/main.yaml", ".")
			set := NewSet(documents)
			set.Complete = []string{workflow.TemplateKind}
			verdict := set.Check(&documents[0])
			faults := slices.Concat(problems, verdict.Faults(), verdict.Risks)
			if len(faults) != min(len(c.want), 1) || !strings.Contains(filepath.ToSlash(faults.Error()), c.want) {
				t.Errorf("got %v, want %q", faults, c.want)
			}
		})
	}
}
