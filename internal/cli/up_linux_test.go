package cli

import (
	"os"
	"path/filepath"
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
