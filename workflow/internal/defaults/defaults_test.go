package defaults

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

func parse(t testing.TB, text string) *workflow.Template {
	t.Helper()
	template := new(workflow.Template)
	if err := yaml.UnmarshalStrict([]byte(text), template); err != nil {
		t.Fatal(err)
	}
	return template
}

func TestTemplateIsMergedOverDefaults(t *testing.T) {
	for _, c := range []struct{ name, template, defaults, want string }{
		{
			"the template's values win, false among them",
			`{name: a, timeout: 5s, daemon: false, retryStrategy: {limit: 0}, suspend: {}}`,
			`{name: d, timeout: 30s, daemon: true, retryStrategy: {limit: 2, retryPolicy: Always}}`,
			`{name: a, timeout: 5s, daemon: false, retryStrategy: {limit: 0, retryPolicy: Always}, suspend: {}}`,
		},
		{
			"env merges by name and args are replaced",
			`{container: {args: [x], env: [{name: A, value: own}]}}`,
			`{container: {image: i, args: [p, q], env: [{name: A, value: d}, {name: B, value: d}]}}`,
			`{container: {image: i, args: [x], env: [{name: A, value: own}, {name: B, value: d}]}}`,
		},
		{
			"inlined lists merge by name",
			`{script: {source: s, env: [{name: A}]}, volumes: [{name: a}], nodeSelector: {a: b}}`,
			`{script: {image: i, env: [{name: B}]}, volumes: [{name: b}], nodeSelector: {c: d}}`,
			`{script: {source: s, image: i, env: [{name: A}, {name: B}]}, volumes: [{name: a}, {name: b}], nodeSelector: {a: b, c: d}}`,
		},
		{
			"defaults of other kinds are left out",
			`{script: {source: s}}`,
			`{container: {image: i}, suspend: {}, steps: [[{name: s}]], dag: {tasks: []}, plugin: {a: b}}`,
			`{script: {source: s}}`,
		},
		{
			"a DAG takes settings but not tasks",
			`{dag: {tasks: [{name: a}]}}`,
			`{container: {image: i}, dag: {failFast: false, tasks: [{name: b}]}}`,
			`{dag: {failFast: false, tasks: [{name: a}]}}`,
		},
		{
			"settings of an artifact store merge",
			`{suspend: {}, archiveLocation: {gcs: {key: k}}}`,
			`{archiveLocation: {gcs: {bucket: b}}}`,
			`{suspend: {}, archiveLocation: {gcs: {bucket: b, key: k}}}`,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			template, defaults := parse(t, c.template), parse(t, c.defaults)
			got, err := Apply(template, defaults)
			if err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(got, parse(t, c.want)) {
				text, _ := json.Marshal(got)
				t.Errorf("got %s\nwant %s", text, c.want)
			}
			if !reflect.DeepEqual(template, parse(t, c.template)) || !reflect.DeepEqual(defaults, parse(t, c.defaults)) {
				t.Error("an argument was changed")
			}
		})
	}
}

func TestNoDefaultsGivesTheTemplateItself(t *testing.T) {
	template := parse(t, `{name: a}`)
	if got, err := Apply(template, nil); got != template || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestItemsKeepTheirDigits(t *testing.T) {
	const digits = "123456789012345678901234567890"
	template := &workflow.Template{Steps: [][]workflow.Step{{{WithItems: []json.RawMessage{[]byte(digits)}}}}}
	got, err := Apply(template, parse(t, `{timeout: 1s}`))
	if err != nil {
		t.Fatal(err)
	}
	if item := string(got.Steps[0][0].WithItems[0]); item != digits || got.Timeout != "1s" {
		t.Errorf("item = %s, timeout = %s", item, got.Timeout)
	}
}

func TestFailedMergeNamesTheTemplate(t *testing.T) {
	_, err := Apply(parse(t, `{name: a, nodeSelector: {$patch: x}}`), parse(t, `{nodeSelector: {a: b}}`))
	if err == nil || !strings.Contains(err.Error(), `templateDefaults to template "a"`) {
		t.Errorf("err = %v", err)
	}
}

func BenchmarkApply(b *testing.B) {
	template := parse(b, `{name: a, container: {image: i, args: [x], env: [{name: A, value: a}]}}`)
	defaults := parse(b, `{timeout: 30s, retryStrategy: {limit: 2}, container: {env: [{name: B, value: b}]}}`)
	for b.Loop() {
		if _, err := Apply(template, defaults); err != nil {
			b.Fatal(err)
		}
	}
}
