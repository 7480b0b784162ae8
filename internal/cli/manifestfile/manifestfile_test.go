package manifestfile

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/tiphys-io/tiphys/workflow"
)

const header = "apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nmetadata: {name: w}\n"

const clean = header + `spec:
  entrypoint: main
  templates:
  - name: main
    script:
      image: i
      source: |
        echo 😀
        echo /
`

const cleanJSON = `{
	"apiVersion": "argoproj.io\/v1alpha1", "kind": "Workflow", "metadata": {"name": "w"},
	"spec": {"entrypoint": "main", "templates": [
		{"name": "main", "script": {"image": "i", "source": "echo \ud83d\ude00\necho /\n"}}
	]}
}`

func load(text string, overrides ...Parameter) (*workflow.Workflow, []byte, error) {
	documents, problems := Read(strings.NewReader(text), "-")
	if problems != nil {
		return nil, nil, problems
	}
	if len(documents) != 1 {
		return nil, nil, fmt.Errorf("read %d documents", len(documents))
	}
	verdict := (&Set{Overrides: overrides}).Check(&documents[0])
	if faults := verdict.Faults(); len(faults) > 0 {
		return nil, nil, faults
	}
	return verdict.Workflow, verdict.Manifest, nil
}

func mustLoad(t *testing.T, text string) *workflow.Workflow {
	t.Helper()
	wf, _, err := load(text)
	if err != nil {
		t.Fatal(err)
	}
	return wf
}

func asUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestSavedFormsReadAsTheCleanFile(t *testing.T) {
	want := mustLoad(t, clean)
	for name, text := range map[string]string{
		"CRLF":               strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":                "\ufeff" + clean,
		"UTF-16LE, BOM":      asUTF16("\ufeff"+clean, binary.LittleEndian),
		"UTF-16BE, BOM":      asUTF16("\ufeff"+clean, binary.BigEndian),
		"UTF-16, CRLF, JSON": asUTF16("\ufeff"+strings.ReplaceAll(cleanJSON, "\n", "\r\n"), binary.LittleEndian),
		"CR":                 strings.ReplaceAll(clean, "\n", "\r"),
		"concatenated, BOM":  "\ufeff# first\n---\n\ufeff" + clean,
		"JSON":               cleanJSON,
		"empty documents":    "---\n# nothing\n---\n" + clean + "---\n",
		"List":               `{"apiVersion": "v1", "kind": "List", "items": [` + cleanJSON + `]}`,
		"bare list":          "[" + cleanJSON + "]",
		"a status":           clean + "status: {phase: Running, future: 1}\n",
		"anchor and merge":   header + `spec: {entrypoint: &m main, templates: [{name: *m, script: {<<: [{image: i, source: x}, {image: z}], source: "echo 😀\necho /\n"}}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			if got := mustLoad(t, text); !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestUnquotedValuesKeepTheirText(t *testing.T) {
	for _, text := range []string{"007", "1.50", "1.5", "1e3", "0x1F", "-0", "9007199254740993", "123456789012345678901", "true", "True", "no", "2024-01-02", "1:30", ".inf"} {
		wf := mustLoad(t, header+fmt.Sprintf(`spec:
  entrypoint: main
  arguments: {parameters: [{name: p, value: %[1]s}]}
  templates:
  - {name: main, steps: [[{name: a, withItems: [%[1]s], inline: {container: {image: i, args: [%[1]s]}}}]]}
`, text))
		step := wf.Spec.Templates[0].Steps[0][0]
		got := []string{string(*wf.Spec.Arguments.Parameters[0].Value), strings.Trim(string(step.WithItems[0]), `"`), step.Inline.Container.Args[0]}
		if !slices.Equal(got, []string{text, text, text}) {
			t.Errorf("%s became %q", text, got)
		}
	}
}

func TestTypedFieldsReadYAML11AsKubectlDoes(t *testing.T) {
	spec := mustLoad(t, clean+"  suspend: yes\n  hostNetwork: off\n  parallelism: 1_000\n  volumes: [{name: v, secret: {defaultMode: 0755}}]\n").Spec
	if !*spec.Suspend || *spec.HostNetwork || *spec.Parallelism != 1000 || *spec.Volumes[0].Secret.DefaultMode != 0o755 {
		t.Errorf("got %+v", spec)
	}
}

func bomb(link string) string {
	text := "a0: &a0 {x: y}\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf(link, i-1), 10))
	}
	return text
}

func TestFaultsNameTheCauseAndTheLine(t *testing.T) {
	edit := func(old, new string) string { return strings.Replace(clean, old, new, 1) }
	for _, c := range []struct{ text, want string }{
		{edit("  entrypoint", "\tentrypoint"), ":5: a tab is used"},
		{edit("  templates", "\ttemplates"), ":6: a tab is used"},
		{edit("        echo /", "\techo /"), ":12: a tab is used"},
		{strings.ReplaceAll(edit("  templates", "\ttemplates"), "\n", "\r\n"), ":6: a tab is used"},
		{edit("    script", "   script"), ":4: invalid YAML on or after this line: did not find expected key"},
		{clean + "  entrypoint: x\n", `:13: duplicate key "entrypoint", first set on line 5`},
		{clean + clean, `:13: duplicate key "apiVersion", first set on line 1; put "---"`},
		{`{"a": 1,` + "\n" + `"a": 2}`, ":2: duplicate key"},
		{"{\"a\": 1,\n\"b\": [}", ":2: invalid JSON"},
		{edit("😀", "\xe9"), ":11: the text is not valid UTF-8"},
		{"\ufeff" + strings.Repeat("# padding\n", 1000) + "\xe9\n", ":1001: the text is not valid UTF-8"},
		{asUTF16(header, binary.LittleEndian), ":1: control character U+0000 is not allowed; save the file as UTF-8"},
		{edit("😀", "\x1b"), ":11: control character U+001B"},
		{edit("image: i", "image: {{workflow.name}}"), ":9: a key must be text; if this is a {{tag}}"},
		{edit("image: i", "image: *i"), "unknown anchor 'i'"},
		{edit("image: i", "image: !a.Failed && b"), ":9: "},
		{"```yaml\n" + clean, ":1: invalid YAML on or after this line: found character that cannot start any token"},
		{edit("entrypoint: ", "entrypoint:\u00a0"), "line 5 has a no-break space"},
		{strings.Replace(cleanJSON, "\n", "\n// note\n", 1), ":2: invalid JSON: comments are not allowed"},
		{edit("v1alpha1", "v1"), ":1: apiVersion: want argoproj.io/v1alpha1"},
		{edit("Workflow", "workflow"), `:2: kind: "workflow" is not a kind of workflow; did you mean "Workflow"?`},
		{edit("source", "sorce"), `:10: spec.templates[0].script.sorce: unknown field "sorce"; did you mean "source"?`},
		{edit("      image: i\n", ""), ":8: spec.templates[0].script.image: is required"},
		{clean + "  workflowMetadata:\n    labels:\n      a: x\n      a.b/c: x y\n", ":16: spec.workflowMetadata.labels.a.b/c:"},

		{strings.Repeat("#", maxFileSize+1), "larger than 4 MiB"},
		{"[" + strings.Repeat("1,", maxMarks) + "]", "too dense"},
		{strings.Repeat("[", 20_000), "exceeded max depth"},
		{strings.Repeat(`{"a":`, 20_000), "nested more than"},
		{"a: &a [*a]", "contains itself"},
		{"a: &a {<<: *a}", "contains itself"},
		{"&a {kind: List, items: [*a]}", "contains itself"},
		{bomb("*a%d, "), "aliases expanded"},
		{"a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a, ", 1000) + "]", "aliases expanded"},
	} {
		_, _, err := load(c.text)
		if problems, _ := errors.AsType[Problems](err); len(problems) != 1 || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want one problem with %q", err, c.want)
		}
	}
}

func TestIsArgo(t *testing.T) {
	for text, want := range map[string]bool{
		"{apiVersion: argoproj.io/v1alpha1, kind: CronWorkflow}": true,
		"{apiVersion: argoproj.io/v1alpha1, kind: Workflwo}":     true,
		"{apiVersion: v1, kind: Workflow}":                       true,
		"{spec: {entrypoint: a, templates: []}}":                 true,
		"{apiVersion: argoproj.io/v1alpha1, kind: Application}":  false,
		"{apiVersion: kueue.x-k8s.io/v1beta1, kind: Workload}":   false,
		"{apiVersion: tinkerbell.org/v1alpha1, kind: Workflow}":  false,
		"[1, 2]": false,
	} {
		documents, err := Read(strings.NewReader(text), "-")
		if err != nil || len(documents) != 1 || documents[0].IsArgo() != want {
			t.Errorf("%s: want IsArgo %t; error %v", text, want, err)
		}
	}
}

func TestOverridesReplaceWholeEntries(t *testing.T) {
	text := clean + "  arguments: {parameters: [{name: a, enum: [x]}, {name: b, value: 1.50}]}\n"
	overrides, err := ParseParameters([]string{"a=first", "c=", `a=x="y",z`})
	if err != nil {
		t.Fatal(err)
	}
	wf, manifest, err := load(text, overrides...)
	const want = `[{"name":"a","value":"x=\"y\",z"},{"name":"b","value":"1.50"},{"name":"c","value":""}]`
	if err != nil || !strings.Contains(string(manifest), want) || len(wf.Spec.Arguments.Parameters) != 3 {
		t.Errorf("got %s, %v", manifest, err)
	}
	if wf, _, err := load(clean, overrides...); err != nil || len(wf.Spec.Arguments.Parameters) != 2 {
		t.Errorf("with no arguments in the file: got %+v, %v", wf, err)
	}
}

func TestDirectoryIsReadInOrderPastABadFile(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": "a: [", "b/c.yml": clean + "---\n" + clean, "d.JSON": cleanJSON, "e.txt": clean, ".git/f.yaml": clean,
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	documents, err := Read(nil, dir, filepath.Join(dir, "d.JSON"))
	var got []string
	for _, d := range documents {
		got = append(got, fmt.Sprintf("%s:%d", filepath.Base(d.File), d.Line))
	}
	if !slices.Equal(got, []string{"c.yml:1", "c.yml:14", "d.JSON:1"}) || err == nil || !strings.Contains(err.Error(), "a.yaml:") {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{clean, cleanJSON, asUTF16("\ufeff"+clean, binary.BigEndian), "a: &a {b: 1}\nc: {<<: [*a]}\n---\n- !!binary aGk=", header + `spec:
  entrypoint: a
  hooks: {h: {template: b, expression: workflow.status == "x"}}
  templates:
  - {name: a, dag: {tasks: [{name: x, template: b, withItems: [{k: 1}], when: "{{item.k}}"}, {name: z, depends: x, inline: {suspend: {duration: "{{tasks.x.id}}"}}}]}}
  - {name: b, steps: [[{name: s, template: a, withSequence: {count: 2}}]], outputs: {parameters: [{name: o, valueFrom: {expression: steps.s.id}}]}}
`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		documents, _ := Read(strings.NewReader(text), "-")
		set := NewSet(documents)
		set.Overrides = []Parameter{{Name: "p"}}
		for i, d := range documents {
			if !json.Valid(d.JSON) {
				t.Fatalf("invalid JSON: %s", d.JSON)
			}
			if verdict := set.Check(&documents[i]); verdict.Workflow == nil && verdict.Problems == nil && !d.IsTemplate() {
				t.Fatal("got neither a workflow nor a problem")
			}
		}
	})
}
