package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/tiphys-io/tiphys/internal/testing/kubeflow"
	"github.com/tiphys-io/tiphys/internal/testing/s3test"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// submitPipeline submits a workflow of the shape that Kubeflow Pipelines compiles, under its install's default retry strategy.
// The driver of its one task puts out a patch that makes the executor run a script, with the arguments that follow.
func (h *harness) submitPipeline(script string, args ...string) {
	h.Helper()
	h.createObjects(`
apiVersion: v1
kind: ConfigMap
metadata: {name: defaults, labels: {workflows.argoproj.io/configmap-type: WorkflowDefaults}}
data: {workflowDefaults: 'spec: {templateDefaults: {retryStrategy: {limit: "2", retryPolicy: OnError}}}'}`)
	patch, err := json.Marshal(corev1.PodSpec{Containers: []corev1.Container{{
		Name: "main", Image: "busybox", Command: []string{"sh", "-c", script, "launch"}, Args: args,
	}}})
	h.must(err)
	h.submit(`
  arguments: {parameters: [{name: patch, value: ` + h.quote(string(patch)) + `}]}
  podMetadata: {labels: {pipeline/runid: "{{workflow.uid}}"}}
  templates:
  - name: main
    dag:
      tasks:
      - {name: root, template: root}
  - name: root
    dag:
      tasks:
      - {name: train-driver, template: driver}
      - name: train
        template: unless-cached
        depends: train-driver.Succeeded
        withSequence: {count: "1"}
        arguments:
          parameters:
          - {name: patch, value: "{{tasks.train-driver.outputs.parameters.patch}}"}
          - {name: cached, value: "{{tasks.train-driver.outputs.parameters.cached}}", default: "false"}
  - name: driver
    volumes: [{name: out, emptyDir: {}}]
    container:
      image: busybox
      volumeMounts: [{name: out, mountPath: /mnt/out}]
      command: [sh, -c, 'printf %s "$1" | sed "s/@(/\$$(/g" > "$0"', "{{outputs.parameters.patch.path}}", "{{workflow.parameters.patch}}"]
    outputs:
      parameters:
      - {name: patch, valueFrom: {path: /mnt/out/patch, default: ""}}
      - {name: cached, default: "false", valueFrom: {path: /mnt/out/cached, default: "false"}}
  - name: unless-cached
    inputs: {parameters: [{name: patch}, {name: cached, default: "false"}]}
    dag:
      tasks:
      - name: executor
        template: impl
        when: "{{inputs.parameters.cached}} != true"
        arguments: {parameters: [{name: patch, value: "{{inputs.parameters.patch}}"}]}
  - name: impl
    inputs: {parameters: [{name: patch}]}
    podSpecPatch: "{{inputs.parameters.patch}}"
    initContainers: [{name: launcher, image: busybox, command: ["true"]}]
    container:
      image: placeholder.invalid/replaced-by-the-patch
      command: [replaced-by-the-patch]
      env:
      - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      - {name: TRY, value: "{{retries}}"}
      envFrom: [{configMapRef: {name: mended, optional: true}}]`)
}

const (
	pipelineDriver   = "(0).root(0).train-driver(0)"
	pipelineExecutor = "(0).root(0).train(0:0)(0).executor(0)"
)

// kubeflowPod finds a step's pod as Kubeflow does.
func (h *harness) kubeflowPod(wf *workflow.Workflow, path string) *corev1.Pod {
	h.Helper()
	pod, err := h.kube.CoreV1().Pods(h.namespace).Get(h.Context(), kubeflow.PodName(wf, h.node(wf, path)), metav1.GetOptions{})
	h.must(err)
	return pod
}

func TestKubeflowsDriverShapesItsExecutor(t *testing.T) {
	h := start(t)
	var source strings.Builder // a component's, which no termination message holds even compressed
	for source.Len() < 60<<10 {
		source.WriteString(rand.Text())
	}
	h.submitPipeline(`echo "$1 $2 $TRY ${#3}"`, "@(POD)", "{{$.inputs.parameters['x']}}", source.String())
	wf := h.awaitEnd(workflow.Succeeded)
	pod := h.kubeflowPod(wf, pipelineExecutor)
	equal(h, "the log", h.containerLog(pod, "main"), fmt.Sprintf("%s {{$.inputs.parameters['x']}} 0 %d\n", pod.Name, source.Len()))
	equal(h, "the node's name", pod.Annotations["workflows.argoproj.io/node-name"], name+pipelineExecutor)
	equal(h, "the run's label", pod.Labels["pipeline/runid"], string(wf.UID))
	equal(h, "the format of pods' names", wf.Annotations["workflows.argoproj.io/pod-name-format"], "v2")
}

func TestKubeflowFindsArchivedLogs(t *testing.T) {
	if kubeconfig() != "" {
		t.Skip("only the embedded cluster's pods reach the test's loopback")
	}
	h := start(t)
	server := s3test.Start(t, false)
	h.createObjects(fmt.Sprintf(`
{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {id: %s, secret: hidden}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: artifact-repositories, annotations: {workflows.argoproj.io/default-artifact-repository: bucket}}
data:
  bucket: |
    archiveLogs: true
    s3:
      endpoint: %q
      bucket: %s
      insecure: true
      keyFormat: "runs/{{workflow.namespace}}/{{workflow.creationTimestamp.Y}}/{{workflow.creationTimestamp.m}}/{{pod.name}}"
      accessKeySecret: {name: keys, key: id}
      secretKeySecret: {name: keys, key: secret}`, s3test.AccessKey, server.Endpoint(), s3test.Bucket))
	h.submitPipeline("echo trained")
	wf := h.awaitEnd(workflow.Succeeded)

	// Its UI knows only the pod's name.
	pod := h.kubeflowPod(wf, pipelineExecutor).Name
	node := wf.Status.Nodes[strings.Replace(pod, "-impl", "", 1)]
	key := fmt.Sprintf("runs/%s/%s/%s/main.log", h.namespace, wf.CreationTimestamp.UTC().Format("2006/01"), pod)
	equal(h, "the log's key", workflow.FindArtifact(node.Outputs.Artifacts, "main-logs").S3.Key, key)
	equal(h, "whether the bucket has it", slices.Contains(server.Keys(), key), true)
	repository := wf.Status.ArtifactRepositoryRef.Repository
	equal(h, "the repository", fmt.Sprint(*repository.ArchiveLogs, repository.S3.Endpoint), fmt.Sprint(true, server.Endpoint()))
}

func TestKubeflowTerminatesAndRetries(t *testing.T) {
	h := start(t)
	h.submitPipeline(`[ "$MENDED" ] && exit; trap "exit 143" TERM; echo idling; sleep 600 & wait`)
	h.awaitLine(pipelineExecutor, "idling")
	h.patch(kubeflow.Terminate)
	failed := h.awaitEnd(workflow.Failed)
	driver := h.kubeflowPod(failed, pipelineDriver).UID

	h.createObjects(`{apiVersion: v1, kind: ConfigMap, metadata: {name: mended}, data: {MENDED: "yes"}}`)
	wf, pods, err := kubeflow.Retry(failed)
	h.must(err)
	for _, pod := range pods {
		h.must(h.kube.CoreV1().Pods(h.namespace).Delete(h.Context(), pod, metav1.DeleteOptions{}))
	}
	h.must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		wf.ResourceVersion = h.current().ResourceVersion
		_, err := h.workflows.Update(h.Context(), wf)
		return err
	}))
	done := h.awaitEnd(workflow.Succeeded)
	equal(h, "the driver's pod", h.kubeflowPod(done, pipelineDriver).UID, driver)
	equal(h, "the progress", done.Status.Progress, "2/2")
	h.must(clientedit.CheckGraph(done))
	h.awaitRelease()
}
