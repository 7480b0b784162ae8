package stub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func read(t *testing.T, text string) (*Set, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "stubs.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadFile(path)
}

func TestTheClosestStubApplies(t *testing.T) {
	set, err := read(t, `
stubs:
  work: {result: by template}
  other: {result: by step}
  template/other: {result: by prefix}
  each: {result: loop}
  each(1): {result: by index}
  each(Lemnos): {result: by value}
  each(=1): {result: by number}
  each(os:linux): {result: by key}
  nest.test: {result: by path}
  nest(1): {result: around}
  flaky: [{result: first}, {result: later}]
  flip: [{result: tails}, {result: edge}, {result: heads}]
  onDelete: {result: cleanup}
  idle: {}
`)
	if err != nil {
		t.Fatal(err)
	}
	wf := &workflow.Workflow{}
	wf.Name, wf.Status.Phase = "w.1", workflow.Running
	wf.Spec.Templates = []workflow.Template{{Steps: [][]workflow.Step{{{Name: "other"}}}}}
	matcher := NewMatcher(set.Stubs)
	for _, row := range [][3]string{
		{"", "work", "by template"},
		{"[0].other", "work", "by step"},
		{"[0].a", "other", "by prefix"},
		{"[0].b", "none", ""},
		{".each(0:a.b)", "work", "loop"},
		{".each(1:a)(2)", "work", "by index"},
		{".each(2:Lemnos)", "work", "by value"},
		{".each(3:1)", "work", "by number"},
		{".each(4:arch:arm,os:linux)", "work", "by key"},
		{".nest(0:a)[0].test", "work", "by path"},
		{".nest(1:b)[0].test", "work", "around"},
		{".flaky(0:a)(0)", "t", "first"},
		{".flaky(1:b)(0)", "t", "first"},
		{".flaky(0:a)(1)", "t", "later"},
		{".flaky(0:a)(2)", "t", "later"},
		{".flaky(0:a)(0)", "t", "first"},
		{".outer(0).flaky", "t", "first"},
		{".outer(1).flaky", "t", "later"},
		{".each(0:a).onExit", "t", ""},
		{".nest(1:b)[0].test.hooks.running", "t", "around"},
		{"[0].flip", "t", "tails"},
		{"[1].again[0].flip", "t", "edge"},
		{"[1].again[1].again[0].flip", "t", "heads"},
		{".onDelete:1", "t", "cleanup"},
	} {
		got := ""
		if outcome := matcher.For(wf, &workflow.Node{Name: wf.Name + row[0], TemplateName: row[1]}); outcome != nil {
			got = *outcome.Result
		}
		if got != row[2] {
			t.Errorf("%q gets %q, want %q", row[0], got, row[2])
		}
	}
	if unused := matcher.Unused(); len(unused) != 1 || unused[0].Target.String() != "idle" || unused[0].Line != 16 {
		t.Errorf("unused: %+v", unused)
	}
}

func TestMistakesAreNamedWithTheirLines(t *testing.T) {
	for text, want := range map[string]string{
		"":                                        "has no stubs and no approvals",
		"stubs:\n  a: {exitcode: 1}":              `:2: stubs.a.exitcode: unknown field "exitcode"; did you mean "exitCode"?`,
		"stubs:\n  a: {exitCode: 256}":            "from 0 to 255",
		"stubs:\n  a:":                            ":2: stubs.a: want a map, not nothing",
		"stubs:\n  a: []":                         "the list is empty",
		"stubs:\n  a(1: {}":                       "is not a step's name",
		"stubs:\n  a:\n  - {}\n  - {takes: 1d}":   ":4: stubs.a[1].takes: want a duration",
		"stubs:\n  a: {result: !x y}":             "put the value in quotes",
		"stubs:\n  a: {error: lost, exitCode: 1}": "has no exit code",
		"stubs: {a: {artifacts: {b: {file: c}}}}": "c: no such file",
		"approvals: {a: aprove}":                  `did you mean "approve"?`,
	} {
		if _, err := read(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
