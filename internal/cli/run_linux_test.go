package cli

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
	"github.com/tiphys-io/tiphys/workflow"
)

func shellSpec(script string) string {
	return fmt.Sprintf("\n  templates: [{name: main, container: {image: busybox, command: [sh, -c, %q]}}]", script)
}

func TestRunShowsOutputInOrderAndThenTheTree(t *testing.T) {
	t.Parallel()
	p := command(t, "", "run", "--allow-unconfined", "-p", "benches=10", "../../examples/dag.yaml").start().exits(0)
	inOrder(t, p.stdout.String(),
		"oars | 20\n", "✔ oars Succeeded", "report | 60 rowers in three watches pull 400 strokes a minute\n", "✔ report Succeeded",
		"├─ ✔ oars", "└─ ✔ report", " Succeeded after ")
	if notice := p.stderr.String(); strings.Count(notice, "\n") != 1 || !strings.Contains(notice, "stand in for images") {
		t.Error("stderr is not just the line about images")
	}
}

func TestRunPassesPackagesAndFilesBetweenSteps(t *testing.T) {
	t.Parallel()
	p := command(t, "", "run", "--allow-unconfined", "../../examples/packages.yaml").start().exits(0)
	inOrder(t, p.stdout.String(), "saved chart", "✔ survey Succeeded", "sail | from Iolcus to Colchis\n")
}

func TestRunShowsTheOutputOfCollectedPods(t *testing.T) {
	t.Parallel()
	p := runSpec(t, "\n  podGC: {strategy: OnPodCompletion, deleteDelayDuration: 0s}"+shellSpec("seq 20000")).start().exits(0)
	inOrder(t, p.stdout.String(), "wf | 1\n", "wf | 20000\n")
}

func TestRunFailsWithItsWorkflowAndPrintsEscapesAsText(t *testing.T) {
	t.Parallel()
	p := runSpec(t, shellSpec(`printf '\033]0;title\007no newline'; printf '\033[2Jwhy' > /dev/termination-log; exit 3`)).start().exits(1)
	inOrder(t, p.stdout.String(), `wf | \x1b]0;title\ano newline`+"\n", "wf Failed after ", `(exit code 3): \x1b[2Jwhy`)
	if strings.Contains(p.stdout.String(), "\x1b") {
		t.Error("an escape reached stdout")
	}
}

func TestRunWithJSONOutput(t *testing.T) {
	t.Parallel()
	p := runSpec(t, `
  templates:
  - name: main
    steps: [[{name: a, template: random}]]
    outputs: {parameters: [{name: said, valueFrom: {parameter: "{{steps.a.outputs.result}}"}}]}
  - name: random
    container:
      image: busybox
      args: [sh, -c, 'echo $WORD $WORDS; head -c 9000 /dev/urandom | base64']
      envFrom: [{configMapRef: {name: plain}}, {secretRef: {name: secret}}]
status: {phase: Failed}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {WORD: golden}}
---
{apiVersion: v1, kind: Secret, metadata: {name: secret}, stringData: {WORDS: fleece}}`, "-o", "json").start().exits(0)

	var wf workflow.Workflow
	must(t, json.Unmarshal([]byte(p.stdout.String()), &wf))
	if wf.Kind != workflow.Kind || wf.Status.Phase != workflow.Succeeded {
		t.Fatalf("got a %q that is %q", wf.Kind, wf.Status.Phase)
	}
	if said := string(*wf.Status.Nodes["wf"].Outputs.Parameters[0].Value); !strings.HasPrefix(said, "golden fleece\n") || len(said) < 12000 {
		t.Errorf("the output is %.40q, of %d bytes", said, len(said))
	}
	inOrder(t, p.stderr.String(), "a | golden fleece\n", "wf Succeeded")
	if strings.Contains(p.stderr.String(), "tiphys-frame") {
		t.Error("the result's frames were printed")
	}
}

func TestRunLosesNoLineOfQuickSteps(t *testing.T) {
	t.Parallel()
	const steps, lines = 20, 50
	p := runSpec(t, fmt.Sprintf(`
  templates:
  - {name: main, steps: [[{name: a, template: count, withSequence: {count: "%d"}}]]}
  - {name: count, container: {image: busybox, command: [seq, "%d"]}}`, steps, lines)).start().exits(0)
	if got := strings.Count(p.stdout.String(), " | "); got != steps*lines {
		t.Errorf("got %d lines of output, want %d", got, steps*lines)
	}
	inOrder(t, p.stdout.String(), "… 17 more: 17 Succeeded")
}

func TestRunRefusesBadInputBeforeStartingACluster(t *testing.T) {
	t.Parallel()
	valid := manifestOf(shellSpec("true"))
	for problem, c := range map[string]struct {
		stdin string
		args  []string
		want  string
	}{
		"an invalid workflow": {manifestOf("\n  templates: [{name: mian, suspend: {}}]"), []string{"-"}, "<stdin>:5: spec.entrypoint"},
		"two workflows":       {valid + "---\n" + valid, []string{"-"}, "<stdin>:8: this is a second workflow"},
		"a bad ConfigMap":     {valid + "---\napiVersion: v1\nkind: ConfigMap\ndata: {a: 1}", []string{"-"}, "<stdin>:10: data"},
		"no workflow":         {"", []string{"-"}, "no workflow found"},
		"a missing file":      {"", []string{"missing.yaml"}, "missing.yaml: no such file"},
		"an unknown format":   {valid, []string{"-o", "xml", "-"}, "the only format is json"},
		"an unknown flag":     {valid, []string{"--fast", "-"}, "see tiphys run --help"},
	} {
		t.Run(problem, func(t *testing.T) {
			p := command(t, c.stdin, append([]string{"run"}, c.args...)...).start().exits(1)
			if got := p.stderr.String(); !strings.Contains(got, c.want) || strings.Count(got, "\n") != 1 || p.stdout.String() != "" {
				t.Errorf("want one line on stderr, with %q", c.want)
			}
		})
	}
}

func TestSignalLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			marker := rand.Text()
			p := runSpec(t, shellSpec(`trap "" TERM; sh -c 'sleep 600; true' `+marker+` & echo ready; wait`)).start().awaitOutput("wf | ready")
			if !isRunning(t, marker) {
				t.Fatal("the step's processes cannot be seen")
			}
			p.signal(sig).exits(128 + int(sig))
			if isRunning(t, marker) {
				t.Error("a process of the step is still running")
			}
		})
	}
}

func TestReaderThatLeavesOrStallsDoesNotHoldTheRun(t *testing.T) {
	t.Parallel()
	for reader, end := range map[string]func(p *process, pipe *os.File){
		"leaves": func(p *process, pipe *os.File) {
			must(p.t, pipe.Close())
			p.exits(128 + int(syscall.SIGPIPE))
		},
		"stalls": func(p *process, _ *os.File) { p.signal(syscall.SIGINT).exits(128 + int(syscall.SIGINT)) },
	} {
		t.Run(reader, func(t *testing.T) {
			t.Parallel()
			marker := rand.Text()
			p := runSpec(t, shellSpec("seq 200000; sleep 600; echo "+marker))
			pipe, stdout, err := os.Pipe()
			must(t, err)
			defer func() { _ = pipe.Close() }()
			p.cmd.Stdout = stdout
			p.start()
			must(t, stdout.Close())
			for lines := bufio.NewScanner(pipe); !strings.Contains(lines.Text(), "wf | "); {
				if !lines.Scan() {
					t.Fatal("the step printed nothing")
				}
			}
			end(p, pipe)
			if isRunning(t, marker) {
				t.Error("the step is still running")
			}
		})
	}
}

func TestStepCannotChangeTheHostsFiles(t *testing.T) {
	t.Parallel()
	if err := sandbox.Check(); err != nil {
		t.Skip("steps cannot be confined here:", err)
	}
	// Steps have a /tmp of their own, so the file must be elsewhere for them to see it.
	dir, err := os.MkdirTemp(".", "host-")
	if err != nil {
		t.Skip("the package's directory is not writable:", err)
	}
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	dir, err = filepath.Abs(dir)
	must(t, err)
	kept, added := filepath.Join(dir, "kept"), filepath.Join(dir, "added")
	must(t, os.WriteFile(kept, []byte("before"), 0o600))

	script := fmt.Sprintf("mkdir -p %s; echo after > %s; echo new > %s; echo tried", display.ShellQuote(dir), display.ShellQuote(kept), display.ShellQuote(added))
	inOrder(t, runSpec(t, shellSpec(script)).start().exits(0).stdout.String(), "wf | tried")
	if content, err := os.ReadFile(kept); err != nil || string(content) != "before" || exists(t, added) {
		t.Errorf("the step changed the host: the file holds %q (%v)", content, err)
	}
}

func TestUnconfinedIsOnlyAFallbackThatMustBeAllowed(t *testing.T) {
	unavailable := errors.New("user namespaces are off")

	allowed := confinement{allowUnconfined: true}
	if _, err := allowed.decide(nil); err != nil || allowed.unconfined {
		t.Errorf("with namespaces: unconfined is %t, error %v", allowed.unconfined, err)
	}
	notice, err := allowed.decide(unavailable)
	if err != nil || !allowed.unconfined {
		t.Errorf("without namespaces: unconfined is %t, error %v", allowed.unconfined, err)
	}
	inOrder(t, notice, "unconfined", "user namespaces are off")

	_, err = new(confinement).decide(unavailable)
	inOrder(t, fmt.Sprint(err), "user namespaces are off", "--allow-unconfined")
}

// submatches returns what the groups of pattern match in text.
func submatches(t *testing.T, pattern, text string) []string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if found == nil {
		t.Fatalf("nothing matches %s", pattern)
	}
	return found[1:]
}

func connect(t *testing.T, kubeconfig string) (*rest.Config, *clienttest.Workflows) {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	workflows, err := clienttest.New(config, "default")
	must(t, err)
	return config, workflows
}

func TestRunSaysHowToResume(t *testing.T) {
	t.Parallel()
	p := runSpec(t, `
  templates:
  - {name: main, steps: [[{name: approve, template: wait}]]}
  - {name: wait, suspend: {}}`, "--wait").start().awaitOutput(" wf approve\n")
	inOrder(t, p.stdout.String(), "approve is suspended")
	advice := submatches(t, `    tiphys (approve .*)`, p.stdout.String())
	command(t, "", strings.Fields(advice[0])...).start().exits(0)
	inOrder(t, p.exits(0).stdout.String(), "✔ approve Succeeded")
}

func TestUpKeepsWorkflowsAndLogsAcrossARestart(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "data")
	up := func() (*process, *rest.Config, *clienttest.Workflows) {
		p := command(t, "", "up", "--allow-unconfined", "--dir", dir).start().awaitOutput("\n")
		config, workflows := connect(t, submatches(t, `^export KUBECONFIG='?([^'\n]+)'?\n$`, p.stdout.String())[0])
		return p, config, workflows
	}
	reach := func(workflows *clienttest.Workflows, progress string) (wf *workflow.Workflow) {
		eventually(t, "the progress is "+progress, func() bool {
			var err error
			wf, err = workflows.Get(t.Context(), "wf")
			must(t, err)
			return wf.Status.Progress == progress
		})
		return wf
	}

	first, _, workflows := up()
	_, err := workflows.Create(t.Context(), []byte(`{"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "wf"},
		"spec": {"entrypoint": "main", "templates": [
			{"name": "main", "steps": [[{"name": "before", "template": "say"}], [{"name": "pause", "template": "wait"}], [{"name": "after", "template": "say"}]]},
			{"name": "wait", "suspend": {}},
			{"name": "say", "container": {"image": "busybox", "command": ["echo", "ahoy"]}}]}}`))
	must(t, err)
	wf := reach(workflows, "1/3")
	inOrder(t, command(t, "", "up", "--allow-unconfined", "--dir", dir).start().exits(1).stderr.String(), "in use by another cluster")
	first.signal(syscall.SIGINT).exits(0)

	second, config, workflows := up()
	_, err = workflows.Patch(t.Context(), "wf", fmt.Appendf(nil, `{"status": {"nodes": {%q: {"phase": "Succeeded"}}}}`, workflow.NodeID("wf", "wf[1].pause")))
	must(t, err)
	reach(workflows, "3/3")
	core, err := corev1client.NewForConfig(config)
	must(t, err)
	before, _ := wf.Status.Nodes.Find("wf", "wf[0].before")
	log, err := core.Pods("default").GetLogs(workflow.PodName(&wf.ObjectMeta, before), &corev1.PodLogOptions{}).DoRaw(t.Context())
	if err != nil || string(log) != "ahoy\n" {
		t.Errorf("the log from before the restart is %q (%v)", log, err)
	}
	second.signal(syscall.SIGTERM).exits(0)
}
