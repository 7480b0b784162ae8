package e2e

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

const stop = `{"spec": {"shutdown": "Stop"}}`

// annotatedMain begins the template main.
func (h *harness) annotatedMain(annotated annotations) string {
	h.Helper()
	encoded, err := json.Marshal(annotated)
	h.must(err)
	return `
  - name: main
    metadata: {annotations: ` + string(encoded) + `}`
}

// startStateful runs a step that shuts down safely, with a grace period of one second, and answers
// SIGTERM with a script. The workflow has an exit handler.
func (h *harness) startStateful(onTerm string, more annotations) *workflow.Workflow {
	h.Helper()
	all := annotations{workflow.AnnotationShutdown: workflow.ShutdownWait}
	maps.Copy(all, more)
	h.submit(`
  onExit: last
  templates:
  - {name: last, container: {image: busybox, command: ["true"]}}` + h.annotatedMain(all) + `
    podSpecPatch: '{"terminationGracePeriodSeconds": 1}'` + h.worker(`trap 'echo terminating; `+onTerm+`' TERM; echo serving; sleep 600 & wait`))
	return h.awaitLine("", "serving")
}

const (
	slowly = "sleep 5; echo saved; exit 0"
	never  = "sleep 600"
)

func (h *harness) mainExit(wf *workflow.Workflow) *corev1.ContainerStateTerminated {
	h.Helper()
	for _, status := range h.pod(wf, "").Status.ContainerStatuses {
		if status.Name == workflow.MainContainer && status.State.Terminated != nil {
			return status.State.Terminated
		}
	}
	h.Fatal("the step's container has not ended")
	return nil
}

func TestStopWaitsFiveGracePeriodsAndThenRunsTheExitHandler(t *testing.T) {
	h := start(t)
	h.startStateful(slowly, annotations{workflow.AnnotationShutdownCommand: `["echo", "handing over {{workflow.name}}"]`})
	h.patch(stop)
	draining := h.awaitCondition(workflow.ConditionDraining, "")
	equal(h, "the draining step's phase", h.node(draining, "").Phase, workflow.Running)
	equal(h, "the exit handler, while the step drains,", find(draining, ".onExit"), nil)

	wf := h.awaitEnd(workflow.Failed)
	h.contains("the log", h.log(wf, ""), "handing over wf\nterminating\nsaved\n")
	equal(h, "the exit handler's phase", h.node(wf, ".onExit").Phase, workflow.Succeeded)
	if exit, handler := h.mainExit(wf), h.pod(wf, ".onExit"); handler.CreationTimestamp.Before(&exit.FinishedAt) {
		t.Errorf("the exit handler began at %v, and the step ended at %v", handler.CreationTimestamp, exit.FinishedAt)
	}
	equal(h, "the Draining condition", wf.Status.FindCondition(workflow.ConditionDraining), nil)
	h.awaitRelease()
}

func TestDeadlineWaitsFiveGracePeriods(t *testing.T) {
	h := start(t)
	h.startStateful(slowly, nil)
	// Set from the start, it could pass before the step has its trap.
	h.patch(`{"spec": {"activeDeadlineSeconds": 1}}`)

	wf := h.awaitEnd(workflow.Failed)
	h.contains("the message", wf.Status.Message, "deadline")
	h.contains("the log", h.log(wf, ""), "saved\n")
	equal(h, "the exit code", h.mainExit(wf).ExitCode, 0)
}

func TestForegroundDeletionWaitsFiveGracePeriods(t *testing.T) {
	h := start(t)
	wf := h.startStateful(slowly, nil)
	log := h.followLog(wf, "")

	last := h.awaitGone(h.remove(wf, foreground), workflow.ConditionDrainFailed)
	equal(h, "the step's last phase", h.node(last, "").Phase, workflow.Failed)
	h.contains("the log", log(), "saved\n")
	h.awaitNothingLeft()
}

func TestFailedShutdownCommandKillsNothingAndIsRetried(t *testing.T) {
	h := start(t)
	wf := h.startStateful("exit 0", annotations{workflow.AnnotationShutdownCommand: `["sh", "-c", "echo asking; test -e \"$WORK/open\""]`})
	h.patch(stop)
	h.awaitCondition(workflow.ConditionDraining, "exit code 1")
	h.eventually("the command is tried again", func() bool { return strings.Count(h.log(wf, ""), "asking\n") > 1 })
	equal(h, "whether the step got SIGTERM", strings.Contains(h.log(wf, ""), "terminating"), false)
	equal(h, "the pod's phase", h.pod(wf, "").Status.Phase, corev1.PodRunning)

	h.open(h.pod(wf, ""))
	h.awaitEnd(workflow.Failed)
	h.contains("the log", h.log(wf, ""), "asking\nterminating\n")
	equal(h, "the exit code", h.mainExit(wf).ExitCode, 0)
}

func TestUncleanExitHoldsTheDeletionUntilThePodIsDeleted(t *testing.T) {
	h := start(t)
	h.remove(h.startStateful("echo corrupt; exit 3", nil), foreground)
	h.awaitCondition(workflow.ConditionDrainFailed, "exit code 3")
	h.awaitEvent("DrainFailed", "exit code 3")

	wf := h.current()
	pod := h.pod(wf, "")
	equal(h, "the pod's deletion time", pod.DeletionTimestamp, nil)
	h.contains("the log", h.log(wf, ""), "corrupt\n")
	equal(h, "whether the workflow is held", workflow.HasFinalizer(&wf.ObjectMeta), true)

	h.must(h.kube.CoreV1().Pods(h.namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
	h.awaitGone(wf)
	h.awaitNothingLeft()
}

func TestShutdownTimeoutCanKill(t *testing.T) {
	h := start(t)
	h.startStateful(never, annotations{workflow.AnnotationShutdownTimeout: "2s", workflow.AnnotationShutdownOnTimeout: workflow.OnTimeoutKill})
	h.patch(stop)

	wf := h.awaitEnd(workflow.Failed)
	equal(h, "the exit code", h.mainExit(wf).ExitCode, 137)
	equal(h, "the exit handler's phase", h.node(wf, ".onExit").Phase, workflow.Succeeded)
}

func TestOverdueShutdownHoldsUntilItIsForced(t *testing.T) {
	h := start(t)
	wf := h.startStateful(never, annotations{workflow.AnnotationShutdownTimeout: "1s"})
	h.eventually("a budget protects the pod", func() bool {
		budgets, served := h.budgets()
		return len(budgets) == 1 || !served
	})
	h.remove(wf, background)
	wf = h.awaitCondition(workflow.ConditionDrainFailed, "")
	equal(h, "the overdue pod's phase", h.pod(wf, "").Status.Phase, corev1.PodRunning)

	h.annotate(workflow.AnnotationForceDelete, string(wf.UID))
	h.awaitGone(wf)
	h.awaitNothingLeft()
}
