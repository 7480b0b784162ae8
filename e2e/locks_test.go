package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

const untilOpened = `echo waiting; until [ -e "$WORK/open" ]; do sleep 0.2; done`

func TestSemaphoreAdmitsStepsAsItGrowsAndAsTheyEnd(t *testing.T) {
	h := start(t)
	configMaps := h.kube.CoreV1().ConfigMaps(h.namespace)
	sizes := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "sizes"}, Data: map[string]string{"slots": "1"}}
	_, err := configMaps.Create(t.Context(), sizes, metav1.CreateOptions{})
	h.must(err)
	h.submit(`
  templates:
  - {name: main, steps: [[{name: a, template: gate}, {name: b, template: gate}, {name: c, template: gate}]]}
  - name: gate
    synchronization: {semaphores: [{configMapKeyRef: {name: sizes, key: slots}}]}` + h.worker(untilOpened))
	lock := h.namespace + "/ConfigMap/sizes/slots"
	wf := h.awaitLine("[0].a", "waiting")
	equal(h, "the holdings", fmt.Sprint(wf.Status.Synchronization.Holdings()), fmt.Sprintf("[{%s %s/wf/%s}]", lock, h.namespace, h.node(wf, "[0].a").ID))
	equal(h, "the second step's message", h.node(wf, "[0].b").Message, "Waiting for "+lock+" lock. Lock status: 0/1")
	equal(h, "the number of pods", len(h.pods()), 1)

	sizes.Data["slots"] = "2"
	_, err = configMaps.Update(t.Context(), sizes, metav1.UpdateOptions{})
	h.must(err)
	wf = h.awaitLine("[0].b", "waiting")
	equal(h, "the number of pods", len(h.pods()), 2)

	h.open(h.pod(wf, "[0].b"))
	wf = h.awaitLine("[0].c", "waiting")
	h.open(h.pod(wf, "[0].a"))
	h.open(h.pod(wf, "[0].c"))
	equal(h, "the number of holdings", len(h.awaitEnd(workflow.Succeeded).Status.Synchronization.Holdings()), 0)
}

func TestWorkflowsTakeTwoMutexesInEitherOrder(t *testing.T) {
	h := start(t)
	h.submit(`
  synchronization: {mutexes: [{name: left}, {name: right}]}
  templates:
  - name: main` + h.worker(untilOpened))
	holder := h.awaitLine("", "waiting")
	other := h.untyped(`
  synchronization: {mutexes: [{name: right}, {name: left}]}
  templates:
  - {name: main, container: {image: busybox, command: ["true"]}}`)
	other.SetName("other")
	h.create(other)
	awaitOther := func(phase workflow.Phase, words string) {
		h.eventually("the other workflow is "+string(phase), func() bool {
			wf, err := h.workflows.Get(t.Context(), "other")
			h.must(err)
			return wf.Status.Phase == phase && strings.Contains(wf.Status.Message, words)
		})
	}
	awaitOther(workflow.Pending, "Waiting for "+h.namespace+"/Mutex/")
	equal(h, "the number of pods", len(h.pods()), 1)

	h.open(h.pod(holder, ""))
	h.awaitEnd(workflow.Succeeded)
	awaitOther(workflow.Succeeded, "")
}
