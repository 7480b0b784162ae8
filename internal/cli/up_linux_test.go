package cli

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestStepReadsAPackageUploadedBeforeARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	kubeconfig, chart := filepath.Join(dir, "data", "kubeconfig"), filepath.Join(dir, "chart")
	must(t, os.WriteFile(chart, []byte("Colchis"), 0o600))
	up := func() *process {
		return command(t, "", "up", "--allow-unconfined", "--dir", filepath.Dir(kubeconfig)).start().awaitOutput("\n")
	}
	first := up()
	command(t, "", "package", "upload", "--kubeconfig", kubeconfig, "chart@1", chart).start().exits(0)
	first.signal(syscall.SIGINT).exits(0)

	second := up()
	manifest, err := yaml.YAMLToJSON([]byte(manifestOf(`
  templates:
  - name: main
    inputs: {artifacts: [{name: chart, path: /mnt/chart, plugin: {name: packages, key: chart@latest, configuration: "kind: package"}}]}
    container: {image: busybox, command: [grep, -x, Colchis, /mnt/chart]}`)))
	must(t, err)
	_, workflows := connect(t, kubeconfig)
	wf, err := workflows.Create(t.Context(), manifest)
	must(t, err)
	eventually(t, "the workflow ends", func() bool {
		wf, err = workflows.Get(t.Context(), "wf")
		must(t, err)
		return wf.Status.Phase.Finished()
	})
	if wf.Status.Phase != workflow.Succeeded {
		t.Errorf("the workflow is %s: %s", wf.Status.Phase, wf.Status.Message)
	}
	second.signal(syscall.SIGINT).exits(0)
}

func TestUpLoadsFilesAndLoadsThemAgainWhileItIsUp(t *testing.T) {
	t.Parallel()
	const template = `
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: say}
spec:
  entrypoint: main
  suspend: true
  templates: [{name: main, container: {image: busybox, command: [sh, -c, "echo $WORD one"], envFrom: [{configMapRef: {name: words}}]}}]
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: words}, data: {WORD: ahoy}}
---
{apiVersion: argoproj.io/v1alpha1, kind: CronWorkflow, metadata: {name: yearly}, spec: {schedules: ["@yearly"], workflowSpec: {workflowTemplateRef: {name: say}}}}`
	a := newAuthor(t, map[string]string{"files/all.yaml": template})
	load := func() *process { return a.command("up", "--dir", "data", "files").start() }
	up := load().awaitOutput("\n")
	eventually(t, "the objects are listed", func() bool { return strings.Contains(up.stderr.String(), "cronworkflow/yearly created\n") })

	a.edit("files/all.yaml", "entrypoint: main", "entrypoint: mian")
	inOrder(t, load().exits(1).stderr.String(), "files/all.yaml:6: spec.entrypoint")
	a.edit("files/all.yaml", "mian\n  suspend: true", "main")
	a.edit("files/all.yaml", "$WORD one", "$WORD two")
	a.edit("files/all.yaml", "name: yearly}", "name: yearly, labels: {a: not valid}}")
	inOrder(t, load().exits(1).stderr.String(), "files/all.yaml:", "metadata.labels")
	a.edit("files/all.yaml", ", labels: {a: not valid}", "")
	inOrder(t, load().exits(0).stderr.String(), "configmap/words unchanged\n", "workflowtemplate/say updated\n", "cronworkflow/yearly unchanged\n")

	submit := command(t, "", "submit", "--kubeconfig", filepath.Join(a.dir, "data", "kubeconfig"), "--from", "cronworkflow/yearly", "--log")
	inOrder(t, submit.start().exits(0).stdout.String(), "| ahoy two\n")
	up.signal(syscall.SIGINT).exits(0)
}
