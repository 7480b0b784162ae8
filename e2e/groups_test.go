package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

func TestNewerWorkflowStartsAfterTheExitHandlerOfTheOneThatItReplaces(t *testing.T) {
	h := start(t)
	submit := func(name, policy, spec string) {
		wf := h.untyped(spec)
		wf.SetName(name)
		wf.SetAnnotations(map[string]string{workflow.AnnotationConcurrencyGroup: "deploy", workflow.AnnotationConcurrencyPolicy: policy})
		h.create(wf)
	}
	const quick = `
  templates:
  - {name: main, container: {image: busybox, command: ["true"]}}`
	submit(name, "queue", `
  onExit: roll-back
  templates:
  - {name: main, container: `+idle+`}
  - name: roll-back`+h.worker(untilOpened))
	h.awaitIdling()

	submit("newer", "replace", quick)
	old := h.awaitLine(".onExit", "waiting")
	equal(h, "the phase of the stopped step's pod", h.pod(old, "").Status.Phase, corev1.PodFailed)
	submit("needless", "skip", quick)
	skipped := h.awaitNamed("needless", "it is skipped", func(wf *workflow.Workflow) bool { return wf.Status.Phase.Finished() })
	equal(h, "the skipped one's message", skipped.Status.Message, reason.SkippedFor("deploy", name))
	equal(h, "the number of pods", len(h.pods()), 2)

	h.open(h.pod(old, ".onExit"))
	old = h.awaitEnd(workflow.Failed)
	equal(h, "the message", old.Status.Message, reason.Replaced("deploy", "newer"))
	equal(h, "the exit handler's phase", h.node(old, ".onExit").Phase, workflow.Succeeded)
	h.awaitEvent("WorkflowReplaced", "newer")
	h.awaitNamed("newer", "the newer one succeeds", func(wf *workflow.Workflow) bool { return wf.Status.Phase == workflow.Succeeded })
}
