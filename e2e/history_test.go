package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// tiphys runs a command that reads the history, and returns its stdout. On real Kubernetes it passes through the API server's proxy.
func (h *harness) tiphys(args ...string) string {
	h.Helper()
	self, err := os.Executable()
	h.must(err)
	args = append(args, "-n", h.namespace)
	if namespace := os.Getenv("TIPHYS_E2E_CONTROLLER_NAMESPACE"); namespace != "" {
		args = append(args, "--store-namespace", namespace)
	}
	var stderr strings.Builder
	command := exec.CommandContext(h.Context(), self, args...)
	command.Args[0], command.Env, command.Stderr = "tiphys", append(os.Environ(), "KUBECONFIG="+kubeconfigFiles), &stderr
	stdout, err := command.Output()
	if err != nil {
		h.Fatalf("tiphys %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(stdout)
}

// awaitRecord returns a workflow that has ended, once the archive no longer holds it.
func (h *harness) awaitRecord() *workflow.Workflow {
	h.Helper()
	return h.awaitState("the record is stored", func(wf *workflow.Workflow) bool { return !workflow.AwaitsArchive(&wf.ObjectMeta) })
}

// deleteAndAwait returns once the workflow and its pods are gone.
func (h *harness) deleteAndAwait(wf *workflow.Workflow) {
	h.Helper()
	held, err := h.workflows.Remove(h.Context(), &wf.ObjectMeta, background)
	if h.must(err); held != nil {
		h.awaitGone(held.Summary)
	}
	h.eventually("the pods are gone", func() bool { return len(h.pods()) == 0 })
}

func (h *harness) file(path ...string) string {
	h.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	h.must(err)
	return string(content)
}

func TestLogOfAPlainStepOutlastsItsPodAndItsWorkflow(t *testing.T) {
	h := start(t)
	h.submit(`
  podGC: {strategy: OnWorkflowCompletion, deleteDelayDuration: 0s}
  templates:
  - {name: main, steps: [[{name: sound, template: sound}], [{name: gate, template: gate}], [{name: ground, template: ground}]]}
  - {name: sound, container: {image: busybox, command: [sh, -c, 'echo five fathoms']}}
  - {name: gate, suspend: {}}
  - {name: ground, container: {image: busybox, command: [sh, -c, 'echo aground >&2; exit 3']}}`)
	wf := h.await("the gate is reached", func(wf *workflow.Workflow) bool { return find(wf, "[1].gate") != nil })
	spec := h.pod(wf, "[0].sound").Spec
	equal(h, "the number of containers", len(spec.InitContainers)+len(spec.Containers), 1)
	h.patch(fmt.Sprintf(`{"status": {"nodes": {%q: {"phase": "Succeeded"}}}}`, h.node(wf, "[1].gate").ID))
	wf = h.awaitEnd(workflow.Failed)
	h.eventually("pod GC has run", func() bool { return len(h.pods()) == 0 })
	const log = "sound | five fathoms\nground | aground\n"
	equal(h, "the log after pod GC", h.tiphys("logs", name), log)

	h.deleteAndAwait(wf)
	equal(h, "the log after the deletion", h.tiphys("logs", name), log)
	equal(h, "the record", h.tiphys("get", name, "-o", "jsonpath={.metadata.uid} {.status.phase}"), string(wf.UID)+" Failed\n")
	h.contains("the explanation", h.tiphys("why", name), "| aground\n")
}

func TestWorkflowDeletedWhileRunningKeepsItsRecordLogAndArtifacts(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:
  - {name: main, steps: [[{name: make, template: make}], [{name: busy, template: busy}]]}
  - name: make
    container: {image: busybox, command: [sh, -c, 'mkdir /tmp/out && echo Colchis > /tmp/out/chart']}
    outputs: {artifacts: [{name: maps, path: /tmp/out}]}
  - {name: busy, container: ` + idle + `}`)
	h.deleteAndAwait(h.awaitLine("[1].busy", "idling"))
	h.contains("the archive", h.tiphys("list", "--archived"), "the workflow was deleted")
	h.contains("the log", h.tiphys("logs", name, "busy"), "idling\n")
	dir := t.TempDir()
	h.tiphys("cp", name, dir)
	equal(h, "the file", h.file(dir, "make", "maps", "chart"), "Colchis\n")
}

// A web server stands for the bucket, and the artifact is moved there by an edit of the status.
func TestCopyReachesABucketThatOnlyTheClusterKnows(t *testing.T) {
	if storeAccess != nil {
		t.Skip("the embedded cluster has no Services, and forwards no ports")
	}
	h := start(t)
	h.createObjects(`
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {id: reader, secret: hidden}
---
apiVersion: v1
kind: Service
metadata: {name: objects}
spec: {selector: {app: objects}, ports: [{port: 9000, targetPort: web}]}
---
apiVersion: v1
kind: Pod
metadata: {name: objects, labels: {app: objects}}
spec:
  terminationGracePeriodSeconds: 0
  containers:
  - name: main
    image: busybox
    command: [sh, -c, 'mkdir -p /tmp/www/bucket && echo Colchis > /tmp/www/bucket/chart && exec busybox httpd -f -p 8080 -h /tmp/www']
    ports: [{name: web, containerPort: 8080}]
    readinessProbe: {tcpSocket: {port: web}, periodSeconds: 1}`)
	wf := h.run(workflow.Succeeded, `
  templates: [{name: main, container: {image: busybox, command: ["true"]}}]`)
	h.patch(fmt.Sprintf(`{"status": {"nodes": {%q: {"outputs": {"artifacts": [{"name": "chart", "s3": {
		"endpoint": "objects.%s.svc:9000", "insecure": true, "region": "sea", "bucket": "bucket", "key": "chart",
		"accessKeySecret": {"name": "keys", "key": "id"}, "secretKeySecret": {"name": "keys", "key": "secret"}}}]}}}}}`, wf.Name, h.namespace))
	h.eventually("the server is ready", func() bool {
		pod, err := h.kube.CoreV1().Pods(h.namespace).Get(h.Context(), "objects", metav1.GetOptions{})
		h.must(err)
		return pod.Status.Phase == corev1.PodRunning && pod.Status.ContainerStatuses[0].Ready
	})
	dir := t.TempDir()
	h.tiphys("cp", name, dir)
	equal(h, "the file", h.file(dir, "chart"), "Colchis\n")
}
