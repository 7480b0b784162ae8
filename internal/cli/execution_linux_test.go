package cli

import (
	"crypto/rand"
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func runAnnotated(t *testing.T, annotations, spec string, flags ...string) *process {
	t.Helper()
	manifest := strings.Replace(manifestOf(spec), "name: wf", "name: wf, "+annotations, 1)
	return command(t, manifest, append([]string{"run", "--allow-unconfined", "-"}, flags...)...).start()
}

func TestRunSaysWhyItIsSuspended(t *testing.T) {
	t.Parallel()
	p := runAnnotated(t, "annotations: {tiphys.io/suspended: low tide}", shellSpec("true"), "--wait").awaitOutput("tiphys resume")
	inOrder(t, p.stdout.String(), "The workflow is suspended: low tide\n")
	command(t, "", strings.Fields(submatches(t, `tiphys (resume .*)`, p.stdout.String())[0])...).start().exits(0)
	p.exits(0)
}

func TestRunCleansUpAfterTheEnd(t *testing.T) {
	t.Parallel()
	p := runAnnotated(t, onDelete, withCleanup("echo taken", "echo returned"), "-o", "json").exits(0)
	inOrder(t, p.stderr.String(), "wf | taken\n", "onDelete:1 | returned\n", "✔ onDelete:1 Succeeded", "✔ wf", "onDelete:1")
	var wf workflow.Workflow
	must(t, json.Unmarshal([]byte(p.stdout.String()), &wf))
	if wf.Status.Phase != workflow.Succeeded {
		t.Errorf("the workflow is %q", wf.Status.Phase)
	}
}

func TestRunFailsWithItsCleanup(t *testing.T) {
	t.Parallel()
	p := runAnnotated(t, onDelete, withCleanup("true", "echo refused; exit 7")).exits(1)
	inOrder(t, p.stdout.String(), "onDelete:1 | refused\n")
	inOrder(t, p.stderr.String(), "the cleanup did not succeed: ", "exit code 7")
}

func TestInterruptedRunDrainsAndCleansUp(t *testing.T) {
	t.Parallel()
	spec := withCleanup(`trap 'sleep 3; echo saved; exit 0' TERM; echo ready; sleep 600 & wait`, "echo returned") + `
    metadata: {annotations: {tiphys.io/shutdown: wait}}`
	p := runAnnotated(t, onDelete, spec).awaitOutput("wf | ready").signal(syscall.SIGINT).exits(130)
	inOrder(t, p.stdout.String(), "Ctrl-C again", "wf | saved\n", "onDelete:1 | returned\n")
}

func TestSecondInterruptionGivesUpTheCleanup(t *testing.T) {
	t.Parallel()
	marker := rand.Text()
	p := runAnnotated(t, onDelete, withCleanup("echo ready; exec sleep 600", "echo cleaning; sleep 600; echo "+marker))
	p.awaitOutput("wf | ready").signal(syscall.SIGINT).awaitOutput("| cleaning").signal(syscall.SIGINT).exits(130)
	if isRunning(t, marker) {
		t.Error("the cleanup is still running")
	}
}
