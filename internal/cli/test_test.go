package cli

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/testing/doctest"
)

// callInProcess runs a command that needs no cluster, and returns all that it prints.
func callInProcess(args ...string) (string, error) {
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.Execute()
	return out.String(), err
}

func copyOfExamples(t *testing.T) (root string) {
	t.Helper()
	root = t.TempDir()
	if err := os.CopyFS(filepath.Join(root, "examples"), os.DirFS(filepath.Join(repositoryRoot, "examples"))); err != nil {
		t.Fatal(err)
	}
	return root
}

func saveAs(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTestReportsByItsExitCodeAndAsJUnit(t *testing.T) {
	dir := filepath.Join(copyOfExamples(t), "examples")
	saveAs(t, filepath.Join(dir, "outputs.test.yaml"), `
stubs: {forecast: {outputs: {wind: calm}}}
cases: [{name: right, expect: {ran: [forecast, row]}}, {name: wrong, expect: {phase: Failed}}]`)
	workflow, report := filepath.Join(dir, "outputs.yaml"), filepath.Join(dir, "report.xml")

	out, err := callInProcess("test", workflow, "--junit", report, "--coverage")
	written, _ := os.ReadFile(report)
	if !errors.Is(err, errReported) || !strings.Contains(string(written), `<testsuites tests="2" failures="1" errors="0"`) {
		t.Errorf("got %v, and the report:\n%s", err, written)
	}
	if !strings.Contains(out, "outputs.yaml:18: step sail of template depart\n\n1 passed, 1 failed in ") {
		t.Errorf("got:\n%s", out)
	}
	if out, err := callInProcess("test", workflow, "--run", "right", "-v"); err != nil || !strings.Contains(out, "✔ row") {
		t.Errorf("with a filter: %v\n%s", err, out)
	}
	if _, err := callInProcess("test", workflow, "--run", "absent"); err == nil {
		t.Error("a filter that matches nothing passes")
	}
	if _, err := callInProcess("test", "--junit", workflow, dir); err == nil || errors.Is(err, errReported) {
		t.Errorf("a report in place of a workflow: %v", err)
	}
	for _, paths := range [][]string{{dir}, {workflow, filepath.Join(dir, "outputs.test.yaml")}} {
		if out, err := callInProcess(append([]string{"lint"}, paths...)...); err != nil || strings.Contains(out, ".test.yaml") {
			t.Errorf("lint %s: %v\n%s", paths, err, out)
		}
	}
}

var (
	// partOfTest matches a block of the manual that is a file of tests or of stubs, or a part of one.
	partOfTest = regexp.MustCompile(`(?m)^(cases|stubs|approvals):`)
	// testOfExample matches the first line of one that says where it belongs.
	testOfExample = regexp.MustCompile(`^# (examples/\S+\.test\.yaml)\n`)
)

// Whole cases are run: against the example that they name, or else against the block before them.
func TestManualsTestsPass(t *testing.T) {
	root, lastWorkflow := copyOfExamples(t), ""
	for _, block := range doctest.Read(t, repositoryRoot).Blocks {
		var out string
		var err error
		switch named := testOfExample.FindStringSubmatch(block.Text); {
		case block.Language != "yaml":
		case !partOfTest.MatchString(block.Text):
			lastWorkflow = block.Text
		case named != nil:
			out, err = callInProcess("test", saveAs(t, filepath.Join(root, named[1]), block.Text))
		case strings.Contains(block.Text, "cases:"):
			saveAs(t, filepath.Join(root, "page.yaml"), lastWorkflow)
			out, err = callInProcess("test", saveAs(t, filepath.Join(root, "page.test.yaml"), block.Text))
		default:
			_, err = stub.ReadFile(saveAs(t, filepath.Join(root, "stubs.yaml"), block.Text))
		}
		if err != nil {
			t.Errorf("%s: %v\n%s", block.Place(), err, out)
		}
	}
}
