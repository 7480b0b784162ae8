package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// A sensor finds its workflow by the labels that it gave it, and its policy waits for the label of the phase.
// Its other operations are those of Argo's CLI.
func TestSensorSubmitsUpdatesAndFollowsAWorkflow(t *testing.T) {
	h := start(t)
	wf := h.untyped(`
  suspend: true
  arguments: {parameters: [{name: body, value: '{"ship": "Argo"}'}]}
  templates: [{name: main, container: {image: busybox, command: [echo, "{{workflow.parameters.body}}"]}}]`)
	wf.SetLabels(map[string]string{
		"events.argoproj.io/sensor": "harbour", "events.argoproj.io/trigger": "arrival", "events.argoproj.io/action-timestamp": "1700000000000",
	})
	h.create(wf)
	h.await("it has started", func(wf *workflow.Workflow) bool { return wf.Status.Phase == workflow.Running })
	h.patch(`{"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "wf"}, "spec": {"suspend": false}}`)
	done := h.awaitEnd(workflow.Succeeded)
	equal(h, "the log", h.log(done, ""), `{"ship": "Argo"}`+"\n")
	list, err := h.workflows.List(h.Context(), metav1.ListOptions{LabelSelector: "events.argoproj.io/sensor=harbour," +
		"events.argoproj.io/trigger=arrival,events.argoproj.io/action-timestamp=1700000000000,workflows.argoproj.io/phase=Succeeded"})
	h.must(err)
	equal(h, "the number of workflows that the sensor finds", len(list.Items), 1)
}

// Argo's server reads the binding, and submits the template with the event's values as arguments.
func TestEventBindingIsStoredAndItsWorkflowRuns(t *testing.T) {
	h := start(t)
	h.createObjects(`
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: greet}
spec:
  entrypoint: main
  arguments: {parameters: [{name: who, valueFrom: {event: payload.who}}]}
  templates: [{name: main, container: {image: busybox, command: [echo, "{{workflow.parameters.who}}"]}}]
---
apiVersion: argoproj.io/v1alpha1
kind: WorkflowEventBinding
metadata: {name: arrivals}
spec:
  event: {selector: discriminator == "harbour"}
  submit:
    workflowTemplateRef: {name: greet}
    arguments: {parameters: [{name: who, valueFrom: {event: payload.who}}]}`)
	binding, err := h.objectsOf("argoproj.io/v1alpha1", "WorkflowEventBinding").Get(h.Context(), "arrivals", metav1.GetOptions{})
	h.must(err)
	h.createObjects(`
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: wf
  generateName: greet-
  labels: {workflows.argoproj.io/workflow-event-binding: arrivals, workflows.argoproj.io/workflow-template: greet}
spec:
  workflowTemplateRef: {name: ` + h.field(binding, "spec", "submit", "workflowTemplateRef", "name") + `}
  arguments: {parameters: [{name: who, value: Jason}]}
status: {startedAt: null, finishedAt: null}`)
	equal(h, "the log", h.log(h.awaitEnd(workflow.Succeeded), ""), "Jason\n")
}
