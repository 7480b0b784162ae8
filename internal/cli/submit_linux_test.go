package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

// greetingSpec prints its parameters who and when.
const greetingSpec = `
  arguments: {parameters: [{name: who, value: world}, {name: when, value: now}]}
  templates:
  - {name: main, container: {image: busybox, command: [echo, "Hello {{workflow.parameters.who}}, {{workflow.parameters.when}}"]}}`

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func submitFiles(s *site) {
	file, values := fileWith(s.T, manifestOf(greetingSpec)), fileWith(s.T, "who: Medea\nwhen: 1.10\n")
	inOrder(s.T, s.succeeds("submit", file, "--dry-run=server", "--name", "trial"), "/trial created (server dry run)\n")

	out := s.succeeds("submit", file, "--parameter-file", values, "-p", "who=Jason", "-l", "team=argo", "--log")
	inOrder(s.T, out, "workflow.argoproj.io/wf created\n", "wf | Hello Jason, 1.10\n", "wf Succeeded after")
	inOrder(s.T, s.fails("submit", file), `"wf" already exists`, "--generate-name wf-")

	p := s.start("submit", fileWith(s.T, manifestOf(shellSpec("exit 3"))), "--generate-name", "bad-", "--wait", "-o", "json").exits(1)
	inOrder(s.T, p.stderr.String(), " Failed after ", "exit code 3", "tiphys why -n "+s.namespace+" bad-")
	if out := p.stdout.String(); !strings.HasPrefix(out, "{") || !strings.Contains(out, `"phase": "Failed"`) {
		s.Errorf("stdout is not the finished workflow alone: %s", out)
	}

	inOrder(s.T, s.succeeds("get", "@latest", "-o", "name"), "/bad-")
	if out := s.succeeds("list", "-l", "team=argo", "--status", "succeeded,pending", "-o", "name"); out != namePrefix+"wf\n" {
		s.Errorf("the selection is %q", out)
	}
	inOrder(s.T, s.succeeds("delete", "--status", "Failed"), "/bad-")
	if out := s.succeeds("list", "-o", "name"); out != namePrefix+"wf\n" {
		s.Errorf("what is left is %q", out)
	}
}

func submitFromResources(s *site) {
	s.store(workflow.TemplateKind, "greet", "\n  entrypoint: main"+greetingSpec)
	s.stageCron("yearly")

	p := s.start("submit", "--from", "wftmpl/greet", "-p", "whi=x", "-p", "when=later", "--watch").exits(0)
	inOrder(s.T, p.stdout.String(), "/greet-", " Succeeded after")
	inOrder(s.T, p.stderr.String(), `declares no parameter "whi"; did you mean "who"?`)
	inOrder(s.T, s.succeeds("logs", "@latest"), "Hello world, later\n")
	inOrder(s.T, s.succeeds("submit", "--from", "cronworkflow/yearly"), "/yearly-")
	inOrder(s.T, s.succeeds("list", "-o", "wide"), " DURATION FROM ", " wftmpl/greet", " cronwf/yearly")
	inOrder(s.T, s.fails("submit", "--from", "workflowtemplate/gret"), `"gret" not found in namespace `+s.namespace, `did you mean "greet"?`)
}

func TestDryRunNeedsNoCluster(t *testing.T) {
	t.Parallel()
	exported := strings.Replace(manifestOf(greetingSpec), "{name: wf}", `{name: wf, uid: u, resourceVersion: "7"}`, 1) + "status: {phase: Failed}\n"
	out := command(t, exported, "submit", "-", "--dry-run", "-o", "yaml", "-p", "who=007", "--kubeconfig", "missing").start().exits(0).stdout.String()
	inOrder(t, out, "name: wf\n", "name: who\n", `value: "007"`)
	for _, recorded := range []string{"uid", "resourceVersion", "status"} {
		if strings.Contains(out, recorded) {
			t.Errorf("%s was kept:\n%s", recorded, out)
		}
	}

	faulty := manifestOf(greetingSpec) + "---\n" + manifestOf("\n  templates: [{name: mian, suspend: {}}]")
	p := command(t, faulty, "submit", "-", "--dry-run").start().exits(1)
	inOrder(t, p.stderr.String(), "<stdin>:14: spec.entrypoint: ")
	if out := p.stdout.String(); out != "" {
		t.Errorf("one workflow went ahead without the other: %s", out)
	}
}
