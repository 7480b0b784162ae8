package e2e

import (
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestAnnotationSuspendsUntilItSaysNo(t *testing.T) {
	h := start(t)
	h.submitAnnotated(annotations{workflow.AnnotationSuspended: "100% low tide"}, `
  templates:
  - {name: main, container: {image: busybox, command: ["true"]}}`)
	h.awaitEvent("WorkflowSuspended", "100% low tide")
	equal(h, "the number of nodes", len(h.current().Status.Nodes), 0)
	equal(h, "the number of pods", len(h.pods()), 0)

	h.annotate(workflow.AnnotationSuspended, "No")
	equal(h, "the annotation", h.awaitEnd(workflow.Succeeded).Annotations[workflow.AnnotationSuspended], "No")
	h.awaitEvent("WorkflowResumed", "")
}

func TestSuspendedWorkflowRecordsAndReleasesItsRunningStep(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:
  - {name: main, steps: [[{name: first, template: gate}], [{name: second, template: quick}]]}
  - {name: quick, container: {image: busybox, command: ["true"]}}
  - name: gate` + h.worker(untilOpened))
	wf := h.awaitLine("[0].first", "waiting")
	h.annotate(workflow.AnnotationSuspended, "inspection")
	h.open(h.pod(wf, "[0].first"))

	h.await("the step's result is recorded", func(wf *workflow.Workflow) bool { return find(wf, "[0].first").Phase == workflow.Succeeded })
	h.awaitRelease()
	equal(h, "the second step", find(h.current(), "[1].second"), nil)
	equal(h, "the number of pods", len(h.pods()), 1)

	h.annotate(workflow.AnnotationSuspended, "")
	equal(h, "the second step's phase", h.node(h.awaitEnd(workflow.Succeeded), "[1].second").Phase, workflow.Succeeded)
}

func TestTerminateOverridesSuspension(t *testing.T) {
	h := start(t)
	h.submit(idleSpec)
	h.awaitIdling()
	h.annotate(workflow.AnnotationSuspended, "true")
	h.awaitEvent("WorkflowSuspended", "")

	h.patch(`{"spec": {"shutdown": "Terminate"}}`)
	h.contains("the message", h.awaitEnd(workflow.Failed).Status.Message, "Terminate")
	h.awaitRelease()
}
