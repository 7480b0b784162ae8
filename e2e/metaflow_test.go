package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/tiphys-io/tiphys/workflow"
)

// deployFlow stores a WorkflowTemplate of the shape that Metaflow compiles: a DAG of tasks, beside a daemon that none depends on.
func (h *harness) deployFlow(settings, tasks, templates string) {
	h.Helper()
	h.createObjects(`
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: flow}
spec:
  entrypoint: Flow
  parallelism: 100
  workflowMetadata:
    labels: {app.kubernetes.io/part-of: metaflow}
    annotations: {metaflow/run_id: "argo-{{workflow.name}}"}` + settings + `
  templates:
  - name: Flow
    dag:
      failFast: true
      tasks:
      - {name: heartbeat, template: heartbeat}` + tasks + `
  - name: heartbeat
    daemon: true
    retryStrategy: {retryPolicy: Always, limit: 10, backoff: {duration: 1m}}
    container: ` + idle + templates)
}

func (h *harness) triggerFlow() {
	h.Helper()
	h.createObjects(`{apiVersion: argoproj.io/v1alpha1, kind: Workflow, metadata: {name: ` + name + `}, spec: {workflowTemplateRef: {name: flow}}}`)
}

func TestMetaflowsScheduleRunsItsFlow(t *testing.T) {
	h := start(t)
	h.deployFlow("", `
      - {name: start, template: start, depends: ""}`, `
  - {name: start, failFast: true, container: {name: start, image: busybox, command: ["true"]}}`)
	// It is as if the last run had been long ago, so that a slot is due.
	h.createObjects(`
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: flow, annotations: {cronworkflows.argoproj.io/last-used-schedule: "* * * * ?"}}
status: {lastScheduledTime: "` + time.Now().Add(-time.Hour).UTC().Format(time.RFC3339) + `"}
spec:
  schedule: "* * * * ?"
  timezone: null
  suspend: false
  startingDeadlineSeconds: 3540
  successfulJobsHistoryLimit: 10000
  failedJobsHistoryLimit: 10000
  workflowSpec: {workflowTemplateRef: {name: flow}}`)
	var runs []workflow.Workflow
	h.eventually("a slot has a workflow", func() bool {
		list, err := h.workflows.List(h.Context(), metav1.ListOptions{})
		h.must(err)
		runs = list.Items
		return len(runs) > 0
	})
	wf := h.awaitNamed(runs[0].Name, "it ends", func(wf *workflow.Workflow) bool { return wf.Status.Phase.Finished() })
	equal(h, "the phase", wf.Status.Phase, workflow.Succeeded)
	equal(h, "the run's ID", wf.Annotations["metaflow/run_id"], "argo-"+wf.Name)
	equal(h, "the daemon's phase", h.node(wf, ".heartbeat").Phase, workflow.Succeeded)
}

func TestMetaflowFindsTheFirstErrorAmongTheFailures(t *testing.T) {
	h := start(t)
	h.deployFlow(`
  onExit: preflight
  hooks:
    on-error: {template: say, expression: "workflow.status == 'Error' || workflow.status == 'Failed'"}
    on-success: {template: say, expression: "workflow.status == 'Succeeded'"}`, `
      - {name: train, template: train}
      - {name: end, template: say, depends: train.Succeeded}`, `
  - name: train
    failFast: true
    retryStrategy: {retryPolicy: Always, limit: 1, backoff: {duration: 0m}}
    container: {name: train, image: busybox, command: [sh, -c, 'printf "a \"bad\"\nend" >$0; exit 1{{retries}}', /dev/termination-log]}
  - {name: say, container: {image: busybox, command: ["true"]}}
  - name: preflight
    steps: [[{name: capture, template: capture, when: "{{workflow.status}} != Succeeded"}]]
  - name: capture
    container: {image: busybox, command: [sh, -c, 'printf %s "$FAILURES"'], env: [{name: FAILURES, value: "{{workflow.failures}}"}]}`)
	h.triggerFlow()
	wf := h.awaitEnd(workflow.Failed)
	equal(h, "the hook on error", h.node(wf, ".hooks.on-error").Phase, workflow.Succeeded)
	equal(h, "whether the hook on success ran", find(wf, ".hooks.on-success") != nil, false)

	// It decodes twice, sorts a template's failures by their times, and takes the one before the Retry node's.
	var list string
	h.must(json.Unmarshal([]byte(h.log(wf, ".onExit[0].capture")), &list))
	type failure struct{ TemplateName, Message, FinishedAt string }
	var failures []failure
	h.must(json.Unmarshal([]byte(list), &failures))
	failures = slices.DeleteFunc(failures, func(f failure) bool { return f.Message == "" })
	slices.SortStableFunc(failures, func(a, b failure) int { return strings.Compare(a.FinishedAt, b.FinishedAt) })
	if len(failures) != 3 {
		h.Fatalf("the failures are %s", list)
	}
	for _, f := range failures {
		_, err := time.Parse("2006-01-02T15:04:05Z", f.FinishedAt)
		h.must(err)
		equal(h, "the template", f.TemplateName, "train")
	}
	if failures[2].Message == "No more retries left" {
		failures = failures[:2]
	}
	h.contains("the error that it reports", failures[len(failures)-1].Message, "(exit code 11): a \"bad\"\nend")
}

func TestMetaflowsHTTPHooksNotifyOnce(t *testing.T) {
	if kubeconfig() != "" {
		t.Skip("only the embedded cluster's pods reach the test's loopback")
	}
	h := start(t)
	var mu sync.Mutex
	var requests []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, r.Method+" "+string(body))
		if r.Method == http.MethodGet { // as a chat's webhook does
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	h.deployFlow(`
  hooks:
    on-error: {template: on-error, expression: "workflow.status == 'Error' || workflow.status == 'Failed'"}
    on-success: {template: on-success, expression: "workflow.status == 'Succeeded'"}
    exit: {template: last}`, `
      - {name: start, template: start}`, fmt.Sprintf(`
  - {name: start, container: {image: busybox, command: ["true"]}}
  - {name: on-error, http: {method: POST, url: %[1]q, body: '{"text": "argo-{{workflow.name}} failed"}'}}
  - {name: on-success, http: {method: POST, url: %[1]q, body: '{"text": "argo-{{workflow.name}} succeeded"}'}}
  - {name: last, http: {method: GET, url: %[1]q, successCondition: "true == true"}}`, server.URL))
	h.triggerFlow()
	h.awaitEnd(workflow.Succeeded)
	mu.Lock()
	defer mu.Unlock()
	equal(h, "the requests", strings.Join(requests, "; "), `POST {"text": "argo-wf succeeded"}; GET `)
}

func TestMetaflowsParallelStepFollowsAJobSetForEachTry(t *testing.T) {
	h := start(t)
	group := h.namespace + ".example.com"
	h.createObjects(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: jobsets.` + group + `}
spec:
  group: ` + group + `
  scope: Namespaced
  names: {kind: JobSet, plural: jobsets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`)
	jobSets := dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: "jobsets"}).Namespace(h.namespace)
	h.eventually("JobSets are served", func() bool {
		_, err := h.kube.Discovery().ServerResourcesForGroupVersion(group + "/v1")
		return err == nil
	})
	h.grantAll(group, "jobsets")
	h.deployFlow("", `
      - name: work
        template: work
        arguments:
          parameters:
          - {name: set-name, value: "js-{{retries}}"}
          - {name: workers, value: "{{=sprig.int(sprig.sub(sprig.int('3'),1))}}"}`, `
  - name: work
    inputs: {parameters: [{name: set-name}, {name: workers}]}
    retryStrategy: {retryPolicy: Always, limit: 1, backoff: {duration: 0m}}
    resource:
      action: create
      setOwnerReference: true
      successCondition: status.terminalState == Completed
      failureCondition: status.terminalState == Failed
      manifest: |
        apiVersion: `+group+`/v1
        kind: JobSet
        metadata:
          name: '{{inputs.parameters.set-name}}'
          labels: {num_parallel: '3'}
        spec:
          replicas: {{=asInt(inputs.parameters.workers)}}
    outputs: {parameters: [{name: num-parallel, valueFrom: {jsonPath: "{.metadata.labels.num_parallel}"}}]}`)
	h.triggerFlow()
	for try, state := range []string{"Failed", "Completed"} {
		var jobSet *unstructured.Unstructured
		h.eventually(fmt.Sprintf("try %d has its JobSet", try), func() bool {
			var err error
			patch := fmt.Appendf(nil, `{"status": {"terminalState": %q}}`, state)
			jobSet, err = jobSets.Patch(h.Context(), fmt.Sprint("js-", try), types.MergePatchType, patch, metav1.PatchOptions{})
			return err == nil
		})
		replicas, _, err := unstructured.NestedInt64(jobSet.Object, "spec", "replicas")
		h.must(err)
		equal(h, "its workers", replicas, 2)
	}
	equal(h, "the output", parameter(h.outputs(h.awaitEnd(workflow.Succeeded), ".work"), "num-parallel"), "3")
}
