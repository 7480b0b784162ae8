package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

const idleSpec = `
  templates:
  - {name: main, container: ` + idle + `}`

const otherFinalizer = "example.com/e2e"

// hold keeps a pod in sight after its deletion, with a finalizer that is not the controller's.
func (h *harness) hold(pod *corev1.Pod) (letGo func()) {
	h.Helper()
	patch := func(key string) error {
		body := fmt.Appendf(nil, `{"metadata": {%q: [%q]}}`, key, otherFinalizer)
		_, err := h.kube.CoreV1().Pods(h.namespace).Patch(context.Background(), pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{})
		return err
	}
	h.must(patch("finalizers"))
	letGo = sync.OnceFunc(func() {
		if err := patch("$deleteFromPrimitiveList/finalizers"); err != nil {
			h.Error(err)
		}
	})
	h.Cleanup(letGo)
	return letGo
}

func TestDeletingARunningWorkflowFreesItsPod(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{background, foreground} {
		t.Run(string(policy), func(t *testing.T) {
			h := start(t)
			h.submit(idleSpec)
			pod := h.pod(h.awaitIdling(), "")
			equal(h, "the running pod's finalizers", fmt.Sprint(pod.Finalizers), "[workflows.argoproj.io/status]")
			equal(h, "the running pod's completed label", pod.Labels[workflow.LabelCompleted], "false")
			letGo := h.hold(pod)

			h.must(h.workflows.Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &policy}))
			h.eventually("the pod is released", func() bool {
				pods := h.pods()
				return len(pods) == 1 && slices.Equal(pods[0].Finalizers, []string{otherFinalizer}) && pods[0].Labels[workflow.LabelCompleted] == "true"
			})
			letGo()
			h.eventually("the pod and the workflow are gone", func() bool {
				_, err := h.workflows.Get(t.Context(), name)
				return apierrors.IsNotFound(err) && len(h.pods()) == 0
			})
		})
	}
}

func TestDeletedPodEndsItsStep(t *testing.T) {
	h := start(t)
	h.submit(idleSpec)
	pod := h.pod(h.awaitIdling(), "")
	h.must(h.kube.CoreV1().Pods(h.namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))

	equal(h, "the message", h.awaitEnd(workflow.Error).Status.Message, "pod deleted")
	h.eventually("the pod is gone", func() bool { return len(h.pods()) == 0 })
}

func TestShutdownStopsStepsAndKeepsTheirLogs(t *testing.T) {
	for _, strategy := range []workflow.ShutdownStrategy{workflow.ShutdownStop, workflow.ShutdownTerminate} {
		t.Run(string(strategy), func(t *testing.T) {
			h := start(t)
			h.submit(`
  onExit: last` + idleSpec + `
  - {name: last, container: {image: busybox, command: ["true"]}}`)
			h.awaitIdling()
			h.patch(fmt.Sprintf(`{"spec": {"shutdown": %q}}`, strategy))
			wf := h.awaitEnd(workflow.Failed)

			equal(h, "the message", wf.Status.Message, fmt.Sprintf("Stopped with strategy '%s'", strategy))
			handler := find(wf, ".onExit")
			equal(h, "whether the exit handler ran", handler != nil && handler.Phase == workflow.Succeeded, strategy == workflow.ShutdownStop)
			h.eventually("the pod has stopped", func() bool { return h.pod(wf, "").Status.Phase == corev1.PodFailed })
			h.awaitRelease()
			equal(h, "the log", h.log(wf, ""), "idling\n")
		})
	}
}

func TestDeadlineStopsAStep(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, `
  activeDeadlineSeconds: 3`+idleSpec)

	h.contains("the message", wf.Status.Message, "deadline")
	h.eventually("no pod is left running", func() bool {
		return !slices.ContainsFunc(h.pods(), func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodFailed })
	})
	h.awaitRelease()
}

func TestSuspendedStepWaitsForAClientAndItsValue(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:
  - name: main
    steps:
    - - {name: nap, template: nap}
    - - {name: ask, template: ask}
    - - {name: tell, template: echo, arguments: {parameters: [{name: text, value: "{{steps.ask.outputs.parameters.answer}}"}]}}
  - {name: nap, suspend: {duration: "1"}}
  - name: ask
    suspend: {}
    outputs: {parameters: [{name: answer, valueFrom: {supplied: {}}}]}` + echoTemplate)
	wf := h.await("the workflow asks", func(wf *workflow.Workflow) bool { return find(wf, "[1].ask") != nil })
	equal(h, "the timed step's phase", h.node(wf, "[0].nap").Phase, workflow.Succeeded)
	equal(h, "the number of pods", len(h.pods()), 0)

	// Like Argo's clients, this replaces the whole object.
	h.eventually("the answer is stored", func() bool {
		wf, err := h.workflows.Get(t.Context(), name)
		h.must(err)
		ask := h.node(wf, "[1].ask")
		ask.Phase, ask.FinishedAt = workflow.Succeeded, metav1.Now()
		ask.Outputs = &workflow.Outputs{Parameters: []workflow.Parameter{{Name: "answer", Value: new(workflow.Text("aye"))}}}
		if _, err = h.workflows.Update(t.Context(), wf); apierrors.IsConflict(err) {
			return false
		}
		h.must(err)
		return true
	})
	equal(h, "the log", h.log(h.awaitEnd(workflow.Succeeded), "[2].tell"), "aye\n")
}

func TestSuspendedWorkflowStartsNothingUntilResumed(t *testing.T) {
	h := start(t)
	h.submit(`
  suspend: true
  templates:
  - {name: main, container: {image: busybox, command: ["true"]}}`)
	wf := h.await("the controller has seen it", func(wf *workflow.Workflow) bool { return wf.Status.Phase == workflow.Running })
	equal(h, "the number of nodes", len(wf.Status.Nodes), 0)
	equal(h, "the number of pods", len(h.pods()), 0)

	h.patch(`{"spec": {"suspend": null}}`)
	h.awaitEnd(workflow.Succeeded)
}
