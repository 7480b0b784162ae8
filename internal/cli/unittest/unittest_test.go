package unittest

import (
	"encoding/xml"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tiphys-io/tiphys/internal/cli/display"
)

var update = flag.Bool("update", false, "rewrite testdata/failing.txt")

const examples = "../../../examples"

// run returns the results at some paths, and what a terminal would show of them.
func run(t testing.TB, runner *Runner, paths ...string) (results []*FileResult, text string) {
	t.Helper()
	files, problems := Find(paths)
	if problems != nil {
		return nil, problems.Error()
	}
	var lines []string
	for _, file := range files {
		result := runner.RunFile(file)
		results, lines = append(results, result), append(lines, result.Lines(display.Style{}, false)...)
	}
	return results, strings.Join(slices.Concat(lines, runner.Coverage.Lines(), []string{Count(results).String(), ""}), "\n")
}

func write(t testing.TB, files map[string]string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestSoundCasesPassAndReachEveryStep(t *testing.T) {
	for _, dir := range []string{examples, "testdata/passing"} {
		results, text := run(t, &Runner{}, dir)
		if totals := Count(results); totals.Passed == 0 || totals.Failed+totals.Broken > 0 || !strings.Contains(text, "reach every step") {
			t.Errorf("%s:\n%s", dir, text)
		}
	}
}

func TestFailuresExplainThemselves(t *testing.T) {
	const golden = "testdata/failing.txt"
	results, text := run(t, &Runner{}, "testdata/failing")
	if *update {
		if err := os.WriteFile(golden, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if diff := cmp.Diff(string(want), text); err != nil || diff != "" {
		t.Errorf("%s (%v):\n%s", golden, err, diff)
	}

	data, err := JUnit(results)
	var report junitReport
	if err = errors.Join(err, xml.Unmarshal(data, &report)); err != nil {
		t.Fatal(err)
	}
	var listed Totals
	for _, suite := range report.Suites {
		for _, c := range suite.Cases {
			switch {
			case c.Failure != nil:
				listed.Failed++
			case c.Error != nil:
				listed.Broken++
			default:
				listed.Passed++
			}
		}
	}
	if totals := Count(results); listed != totals || report.Failures != totals.Failed || report.Errors != totals.Broken {
		t.Errorf("the XML lists %v and counts %+v, want %v", listed, report.junitTotals, totals)
	}
	hostile := report.Suites[0].Cases[2]
	if hostile.Name != `text stays text \x1b[2J <&> \x00` || !strings.Contains(hostile.Failure.Text, `"\x1b]0;title\a\n]]>"`) {
		t.Errorf("got %q with %+v", hostile.Name, hostile.Failure)
	}
}

func TestFilesAreFound(t *testing.T) {
	const (
		head     = "apiVersion: argoproj.io/v1alpha1\nkind: "
		library  = head + "WorkflowTemplate\nmetadata: {name: lib}\nspec: {entrypoint: t, templates: [{name: t, container: {image: i}}]}\n"
		workflow = head + "Workflow\nmetadata: {name: w}\nspec: {workflowTemplateRef: {name: lib}}\n"
		defaults = `{apiVersion: v1, kind: ConfigMap, data: {workflowDefaults: "spec: {onExit: t}"},
  metadata: {name: team, labels: {workflows.argoproj.io/configmap-type: WorkflowDefaults}}}`
		cases = "cases: [{name: first}, {name: second}]\n"
	)
	dir := write(t, map[string]string{
		"lib/lib.yaml": library, "lib/values.test.yaml": "replicas: 1", "lib/smoke.test.yaml": workflow,
		"app/w.yml": workflow, "app/w.test.yml": "uses: ../lib\n" + cases, "app/chart.yaml": "a: {{ .Values.b }}",
		"two/both.yaml":      library + "---\n" + strings.Replace(library, "lib", "other", 1),
		"two/both.test.yaml": cases, "two/named.yaml": "workflow: {file: both.yaml, name: other}\n" + cases,
		"typo/w.yaml": library + "sepc: {}", "typo/w.test.yaml": cases, "typo/x.test.yaml": "case: []", "empty/w.test.yaml": "",
		"team/w.yaml": library + "---\n" + defaults, "team/w.test.yaml": "uses: .\ncases: [{name: a, expect: {ran: [t, onExit]}}]",
		"near/w.yaml": workflow, "near/w.test.yaml": cases, "near/lib.yaml": library + "\t",
	})
	for _, row := range []struct{ paths, filter, want string }{
		{"app lib/../app app/w.yml", "", "\n2 passed\n"},
		{"app/w.yml", "^sec", "✔ second\nThe cases reach every step, 1 in all.\n1 passed\n"},
		{"lib", "", "lib: no tests found"},
		{"lib/lib.yaml", "", "this is a WorkflowTemplate, and not its tests"},
		{"absent.test.yaml", "", "no such file"},
		{"two", "", "both.yaml has lib, other; choose one"},
		{"two/named.yaml", "", "\n2 passed\n"},
		{"typo", "", `w.yaml:5: sepc: unknown field "sepc"`},
		{"typo", "", `unknown field "case"; did you mean "cases"?`},
		{"team", "", "\n1 passed\n"},
		{"empty", "", "the file has no cases"},
		{"near", "", "note: a file beside the workflow is left out: "},
	} {
		var paths []string
		for path := range strings.FieldsSeq(row.paths) {
			paths = append(paths, dir+"/"+path)
		}
		if _, text := run(t, &Runner{Filter: regexp.MustCompile(row.filter)}, paths...); !strings.Contains(text, row.want) {
			t.Errorf("%s: want %q in:\n%s", row.paths, row.want, text)
		}
	}
}

// BenchmarkHundredCases runs the pipeline of examples/etl with a retry, a loop of five, an approval and a check of the order.
func BenchmarkHundredCases(b *testing.B) {
	pipeline, err := filepath.Abs(examples + "/etl/pipeline.yaml")
	if err != nil {
		b.Fatal(err)
	}
	text := fmt.Sprintf("workflow: %q\ncases:", pipeline)
	for i := range 100 {
		text += fmt.Sprintf(`
  - name: case %[1]d
    parameters: {day: %[1]d}
    stubs: {extract: [{exitCode: 1}, {outputs: {ports: [a, b, c, d, e]}}], total: {outputs: {tons: %[1]d}}}
    approvals: {review: approve}
    expect: {order: [extract, total, review, load], steps: {load: {inputs: {table: staging}}}}`, i)
	}
	dir := write(b, map[string]string{"etl.test.yaml": text})
	for b.Loop() {
		if results, text := run(b, &Runner{}, dir); Count(results) != (Totals{Passed: 100}) {
			b.Fatal(text)
		}
	}
}
