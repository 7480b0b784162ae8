package cli

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestGraphOfFiles(t *testing.T) {
	t.Parallel()
	library := filepath.Join(t.TempDir(), "library.yaml")
	must(t, os.WriteFile(library, []byte(`
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: library}
spec:
  templates:
  - {name: both, steps: [[{name: first, template: wait}], [{name: second, template: wait}]]}
  - {name: wait, suspend: {}}`), 0o600))
	caller := manifestOf("\n  templates: [{name: main, steps: [[{name: call, templateRef: {name: library, template: both}}]]}]")
	for _, c := range []struct {
		args           []string
		code           int
		stdout, stderr string
	}{
		{args: []string{"-", library}, stdout: "n1 --> n2"},
		{args: []string{"-"}, stdout: "library/both", stderr: "warning: "},
		{args: []string{library, "-o", "dot", "--entrypoint", "both"}, stdout: "n0 -> n1"},
		{args: []string{library, "--entrypoint", "bothh"}, code: 1, stderr: `did you mean "both"`},
		{args: []string{library, "-o", "png"}, code: 1, stderr: "want mermaid or dot"},
		{args: []string{"absent.yaml"}, code: 1, stderr: "absent.yaml"},
	} {
		p := command(t, caller, append([]string{"graph"}, c.args...)...).start().exits(c.code)
		inOrder(t, p.stdout.String(), c.stdout)
		inOrder(t, p.stderr.String(), c.stderr)
	}
}

func graphAndUI(s *site) {
	s.create("name: nightly", waitingSpec)
	s.await("nightly", workflow.Running)
	inOrder(s.T, s.succeeds("graph", "@latest"), "flowchart TD", "nightly", "Running")
	inOrder(s.T, s.start("ui", "nigthly").exits(1).stderr.String(), `did you mean "nightly"`)

	ui := s.start("ui", "@latest").awaitOutput("\n")
	parts := submatches(s.T, `^(http://127\.0\.0\.1:(\d+))/#/`+s.namespace+`/nightly\?token=(\w+)\n$`, ui.stdout.String())
	request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, parts[0]+"/api/session", nil)
	must(s.T, err)
	request.Header.Set("Authorization", "Bearer "+parts[2])
	response, err := http.DefaultClient.Do(request)
	must(s.T, err)
	session, err := io.ReadAll(response.Body)
	must(s.T, err)
	must(s.T, response.Body.Close())
	inOrder(s.T, string(session), `"namespace":"`+s.namespace, `"namespaces":[`)

	inOrder(s.T, s.start("ui", "--port", parts[1]).exits(1).stderr.String(), parts[1], "address already in use")
	ui.signal(syscall.SIGINT).exits(0)

	ui = s.start("ui", parts[0]+"/#/other/weekly?step=weekly-7").awaitOutput("\n")
	submatches(s.T, `^http://127\.0\.0\.1:\d+/#/other/weekly\?step=weekly-7&token=(\w+)\n$`, ui.stdout.String())
	ui.signal(syscall.SIGINT).exits(0)
}
