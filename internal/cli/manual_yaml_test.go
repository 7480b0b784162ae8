package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/base/jsonfield"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/internal/testing/doctest"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestManualsYAMLIsValid(t *testing.T) {
	for _, block := range doctest.Read(t, repositoryRoot).Blocks {
		if block.Language != "yaml" || partOfTest.MatchString(block.Text) { // TestManualsTestsPass has those
			continue
		}
		if err := checkExample(block.Text); err != nil {
			t.Errorf("%s: %v", block.Place(), err)
		}
	}
}

func TestWrongExamplesAreFound(t *testing.T) {
	for example, want := range map[string]string{
		"a: [":                                      "yaml",
		"spec: {paralelism: 1}":                     "paralelism",
		"podGC: {strategy: Sometimes}":              "Sometimes",
		"- {name: a, retryStrategy: {limt: 1}}":     "limt",
		"memoize: {key: k}":                         "cache",
		"schedules: [often]":                        "often",
		"retentionPolicy: 'completed: many'":        "retentionPolicy",
		"colour: blue":                              "colour",
		"spec: {}\n---\nspec: {entrypoint: absent}": "absent",
	} {
		if err := checkExample(example); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", example, err)
		}
	}
}

// A fragment is a YAML map that the manual may have cut out of something larger.
type fragment map[string]json.RawMessage

// foreignKeys mark the examples that are for other programs: kubeconfigs, kustomizations and Prometheus rules.
var foreignKeys = []string{"extensions", "resources", "components", "patches", "groups"}

// checkExample completes each document of a block, and lints them together.
func checkExample(text string) error {
	var manifests []string
	for document := range strings.SplitSeq(text, "\n---\n") {
		manifest, err := completeExample([]byte(document))
		if err != nil {
			return err
		} else if manifest != nil {
			manifests = append(manifests, string(encoded(manifest)))
		}
	}
	if manifests == nil {
		return nil
	}
	var problems strings.Builder
	lint, all := newLintCommand(), strings.Join(manifests, "\n---\n")
	lint.SetArgs([]string{"-"})
	lint.SetIn(strings.NewReader(all))
	lint.SetOut(&problems)
	lint.SetErr(io.Discard)
	// Other kinds, such as a ConfigMap, are checked even if no workflow is among them.
	if err := lint.Execute(); err != nil && problems.Len() > 0 {
		return fmt.Errorf("tiphys lint says:\n%sof the example, completed to:\n%s", &problems, all)
	}
	return nil
}

// completeExample tells by a document's keys what it is a part of. It returns nil if there is nothing to lint.
func completeExample(document []byte) (fragment, error) {
	var templates []fragment
	if yaml.UnmarshalStrict(document, &templates) == nil && len(templates) > 0 {
		return withTemplates(templates...), nil
	}
	var f fragment
	if err := yaml.UnmarshalStrict(document, &f); err != nil {
		return nil, err
	}
	switch {
	case string(f["kind"]) == `"ConfigMap"` && strings.Contains(string(f["metadata"]), `"workflow-controller-configmap"`):
		return nil, checkSettings(f["data"])
	case f["kind"] != nil:
		return f, nil
	case fits[workflow.Workflow](f):
		var spec fragment
		if f["spec"] != nil {
			if err := json.Unmarshal(f["spec"], &spec); err != nil {
				return nil, err
			}
		}
		var metadata fragment
		if f["metadata"] != nil {
			if err := json.Unmarshal(f["metadata"], &metadata); err != nil {
				return nil, err
			}
		}
		return exampleOf(workflow.Kind, metadata, runnable(spec)), nil
	case fits[workflow.Template](f):
		return withTemplates(f), nil
	case fits[workflow.Spec](f):
		return exampleOf(workflow.Kind, nil, runnable(f)), nil
	case fits[workflow.CronSpec](f):
		return exampleOf(workflow.CronKind, nil, f.over(fragment{"schedules": encoded([]string{"@daily"}), "workflowSpec": encoded(runnable(nil))})), nil
	case slices.ContainsFunc(foreignKeys, func(key string) bool { return f[key] != nil }):
		return nil, nil
	}
	if err := checkSettings(encoded(f)); err != nil {
		return nil, fmt.Errorf("this is no part of a workflow or a cron workflow, has none of the keys %v, and as the controller's settings: %w", foreignKeys, err)
	}
	return nil, nil
}

func checkSettings(data json.RawMessage) error {
	var settings map[string]string
	if err := json.Unmarshal(data, &settings); err != nil {
		return err
	}
	_, findings, err := config.Parse(settings)
	for _, finding := range findings {
		err = errors.Join(err, errors.New(finding.String()))
	}
	return err
}

func fits[T any](f fragment) bool {
	fields := jsonfield.Of(reflect.TypeFor[T]())
	return !slices.ContainsFunc(slices.Collect(maps.Keys(f)), func(key string) bool { return fields[key] == nil })
}

func (f fragment) over(defaults fragment) fragment {
	maps.Copy(defaults, f)
	return defaults
}

func encoded[T any](value T) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // it was decoded from JSON
	}
	return data
}

func exampleOf(kind string, metadata, spec fragment) fragment {
	return fragment{
		"apiVersion": encoded(workflow.GroupVersion.String()), "kind": encoded(kind),
		"metadata": encoded(metadata.over(fragment{"name": encoded("example")})), "spec": encoded(spec),
	}
}

func runnable(spec fragment) fragment {
	if spec["workflowTemplateRef"] != nil || spec["templates"] != nil {
		return spec
	}
	return spec.over(fragment{"entrypoint": encoded("main"), "templates": encoded([]fragment{withBody(nil)})})
}

// withTemplates makes a WorkflowTemplate, whose templates need no caller.
func withTemplates(templates ...fragment) fragment {
	for i := range templates {
		templates[i] = withBody(templates[i])
	}
	return exampleOf(workflow.TemplateKind, nil, fragment{"templates": encoded(templates)})
}

func withBody(template fragment) fragment {
	defaults := fragment{"name": encoded("main")}
	bodies := []string{"container", "containerSet", "script", "steps", "dag", "suspend", "resource", "data", "http", "plugin"}
	if !slices.ContainsFunc(bodies, func(key string) bool { return template[key] != nil }) {
		defaults["container"] = json.RawMessage(`{"image": "busybox", "command": ["true"]}`)
	}
	return template.over(defaults)
}
