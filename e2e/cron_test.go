package e2e

import (
	"encoding/json"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

func (h *harness) cronPath() string {
	return "/apis/argoproj.io/v1alpha1/namespaces/" + h.namespace + "/" + workflow.CronResource
}

// schedule creates a CronWorkflow that has a slot every second, from the rest of its spec.
func (h *harness) schedule(spec string) {
	h.Helper()
	manifest, err := yaml.YAMLToJSONStrict([]byte(`
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: tide}
spec:
  schedules: ["@every 1s"]
  timezone: Europe/Athens
  concurrencyPolicy: Forbid` + spec))
	h.must(err)
	h.must(h.kube.CoreV1().RESTClient().Post().AbsPath(h.cronPath()).SetHeader("Content-Type", "application/json").Body(manifest).Do(h.Context()).Error())
}

func (h *harness) awaitCronStopped() *workflow.CronStatus {
	h.Helper()
	var cron workflow.CronWorkflow
	h.eventually("the CronWorkflow has stopped", func() bool {
		stored, err := h.workflows.Crons().Read(h.Context(), "tide")
		h.must(err)
		cron = workflow.CronWorkflow{}
		h.must(json.Unmarshal(stored.JSON, &cron))
		if conditions := cron.Status.Conditions; len(conditions) > 0 {
			h.Fatalf("the CronWorkflow has the conditions %v", conditions)
		}
		return cron.Status.Phase == workflow.CronStopped
	})
	return &cron.Status
}

func (h *harness) awaitWorkflows(count int) (found []workflow.Workflow) {
	h.Helper()
	h.eventually(fmt.Sprintf("there are %d workflows", count), func() bool {
		list, err := h.workflows.List(h.Context(), metav1.ListOptions{})
		h.must(err)
		found = list.Items
		return len(found) == count
	})
	return found
}

func TestCronRunsUntilItStopsAndKeepsTheLastWorkflow(t *testing.T) {
	h := start(t)
	h.schedule(`
  successfulJobsHistoryLimit: 1
  stopStrategy: {expression: cronworkflow.succeeded == 2}
  workflowSpec:
    entrypoint: main
    templates: [{name: main, container: {image: busybox, command: [echo, "{{workflow.scheduledTime}}"]}}]`)
	status := h.awaitCronStopped()
	equal(h, "the counts", fmt.Sprint(len(status.Active), status.Succeeded, status.Failed), "0 2 0")
	last := &h.awaitWorkflows(1)[0]
	equal(h, "the name", last.Name, fmt.Sprint("tide-", status.LastScheduledTime.Unix()))
	equal(h, "the log", h.log(last, ""), last.Annotations[workflow.AnnotationScheduledTime]+"\n")
}

func TestCronCountsAWorkflowWhoseTTLIsZero(t *testing.T) {
	h := start(t)
	h.schedule(`
  stopStrategy: {expression: cronworkflow.failed == 1}
  workflowSpec:
    entrypoint: main
    ttlStrategy: {secondsAfterFailure: 0}
    templates: [{name: main, container: {image: busybox, command: ["false"]}}]`)
	h.awaitCronStopped()
	h.awaitWorkflows(0)
	h.eventually("the pod is gone", func() bool { return len(h.pods()) == 0 })
}

func TestDeletingACronRunsTheCleanupOfItsWorkflow(t *testing.T) {
	h := start(t)
	h.schedule(`
  stopStrategy: {expression: cronworkflow.succeeded == 1}
  workflowMetadata: {annotations: {tiphys.io/on-delete: cleanup}}
  workflowSpec:
    entrypoint: main
    podGC: {strategy: OnPodSuccess, deleteDelayDuration: 0s}
    templates:
    - {name: main, container: {image: busybox, command: ["true"]}}
    - {name: cleanup, container: {image: busybox, command: ["true"]}}`)
	h.awaitCronStopped()
	h.eventually("pod GC has taken the pod", func() bool { return len(h.pods()) == 0 })
	wf := &h.awaitWorkflows(1)[0]
	h.must(h.kube.CoreV1().RESTClient().Delete().AbsPath(h.cronPath(), "tide").Do(h.Context()).Error())
	h.awaitCleanedUp(wf)
}
