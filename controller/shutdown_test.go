package controller

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/workflow"
)

func says(line string) command {
	return func(context.Context, []string) (string, int) { return line + "\n", 0 }
}

// checkUntouched fails if the pod of wf has been stopped in any way.
func (w *world) checkUntouched() {
	w.Helper()
	if pod := w.rootPod(); pod.DeletionTimestamp != nil || pod.Spec.ActiveDeadlineSeconds != nil {
		w.Fatalf("the pod has the deletion time %v, and a deadline: %t", pod.DeletionTimestamp, pod.Spec.ActiveDeadlineSeconds != nil)
	}
}

func TestShutdownSurvivesARestartAtEachStage(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep+waits+tidyTemplate, onDelete)
	w.run()
	w.awaitDetached("poddisruptionbudgets", "pods", "secrets")

	c.stop()
	w.remove("wf")
	c = w.start()
	w.awaitCondition(workflow.ConditionDraining, "cannot reach the step")
	for _, line := range []string{"running the shutdown command", "waiting for the application"} {
		c.stop()
		w.onExec(says(line))
		c = w.start()
		w.awaitCondition(workflow.ConditionDraining, line)
		w.checkUntouched()
	}

	c.stop()
	w.exit("wf", 1)
	c = w.start()
	w.awaitEvent("DrainFailed", "exit code 1")
	c.awaitMetric("lifecycle_failures_total", "DrainFailed", 1)
	w.awaitRelease()

	c = c.restart()
	w.awaitCondition(workflow.ConditionCleanupPending, "did not shut down cleanly")
	w.awaitDetached("pods", "secrets")
	w.checkUntouched()
	w.createdOnce(0, c)

	w.deletePod("wf")
	w.exit(w.awaitTry(1).Name, 0)
	w.awaitGone()
	w.awaitDetached()
}

func TestWorkflowThatCannotFitStillShutsItsStepDown(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.onExec(says("handing over"))
	w.submit("wf", `
spec:
  entrypoint: main
  templates:
  - {name: main, dag: {tasks: [{name: db, template: work}, {name: a, template: plain}]}}
  - {name: plain, container: {image: busybox, command: ["true"]}}`+workTemplate+waits)
	pods := w.awaitPods("wf", 2) // by name
	plain, db := pods[0].Name, pods[1].Name
	w.patchPod(db, `{"spec":{"nodeName":"node-1"}}`)
	w.patchPod(db, `{"status":{"phase":"Running","containerStatuses":[{"name":"main","state":{"running":{}}}]}}`, "status")
	w.await("db to run", func() bool { return w.get("wf").Status.FindCondition(workflow.ConditionPodRunning) != nil })

	c.inject("PUT workflows", func(request *http.Request, send sender) (*http.Response, error) {
		if strings.Contains(bodyOf(t, request), `"exitCode":"7"`) {
			return refuse(apierrors.NewRequestEntityTooLargeError("limit is 3145728"))(request, send)
		}
		return send()
	})
	w.exit(plain, 7)
	w.awaitCondition(workflow.ConditionDraining, "handing over")
	w.awaitCondition(workflow.ConditionAborting, "too large to store")
	if pod := w.podsOf("wf")[len(w.podsOf("wf"))-1]; pod.Name != db || pod.DeletionTimestamp != nil || pod.Spec.ActiveDeadlineSeconds != nil {
		t.Error("the step was left to the kubelet's clock")
	}
	w.exit(db, 143)
	w.contains(w.ends("wf", workflow.Error).Status.Message, "too large to store")
	w.awaitRelease()
}

func TestStepIsNotToldToShutDownBeforeThatIsStored(t *testing.T) {
	w := newWorld(t)
	w.onExec(says("running the shutdown command"))
	c := w.start()
	w.submit("wf", oneStep+waits)
	w.run()
	c.inject("PUT workflows", unavailable)
	w.patch("wf", `{"spec":{"shutdown":"Stop"}}`)
	c.awaitCalls("PUT workflows", len(c.seen("PUT workflows"))+3)
	if execs := c.seen("POST exec"); len(execs) > 0 {
		t.Fatalf("ran %d commands", len(execs))
	}

	c.inject("PUT workflows", nil)
	w.awaitCondition(workflow.ConditionDraining, "running the shutdown command")
	version := w.get("wf").ResourceVersion
	c.awaitCalls("POST exec", len(c.seen("POST exec"))+2)
	if now := w.get("wf").ResourceVersion; now != version {
		t.Errorf("the same answer again turned version %s into %s", version, now)
	}
	w.exit("wf", 0)
	w.ends("wf", workflow.Failed)
	w.awaitDetached("pods")
}

func TestOverdueShutdownIsKilledThroughTheExecutor(t *testing.T) {
	w := newWorld(t)
	w.onExec(func(_ context.Context, argv []string) (string, int) {
		return "kill is " + strconv.FormatBool(slices.Contains(argv, "--kill")), 0
	})
	w.start()
	w.submit("wf", oneStep+waits+"\n  podMetadata: {annotations: {tiphys.io/shutdown-timeout: 1s, tiphys.io/shutdown-on-timeout: kill}}")
	w.run()
	w.remove("wf")
	w.awaitCondition(workflow.ConditionDraining, "kill is true")
	w.awaitEvent("DrainFailed", workflow.AnnotationShutdownTimeout)
	w.exit("wf", 137)
	w.awaitGone()
	w.awaitDetached()
}

func TestForceKillsAStepThatIsShuttingDown(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep+waits+tidyTemplate, onDelete, "tiphys.io/force-delete: the-uid-of-the-original")
	w.run()
	w.remove("wf")
	w.awaitCondition(workflow.ConditionDraining, "wf")
	w.checkUntouched()

	w.annotate(workflow.AnnotationForceDelete, strconv.Quote(string(w.get("wf").UID)))
	w.awaitGone()
	w.awaitDetached()
	w.awaitRelease()
	if grace := *w.rootPod().DeletionGracePeriodSeconds; grace != 1 {
		t.Errorf("the pod has %d s to end", grace)
	}
	w.awaitEvent("ForceDeleted", "")
	w.createdOnce(1, c)
}

func TestWhatIsDetachedGoesWithAWorkflowThatWasStrippedWhileNoControllerRan(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep+waits+tidyTemplate, onDelete)
	w.run()
	w.awaitDetached("poddisruptionbudgets", "pods", "secrets")
	c.stop()
	w.patch("wf", `{"metadata":{"finalizers":null}}`)
	w.remove("wf")
	w.awaitGone()

	w.start()
	w.awaitDetached()
	w.awaitRelease()
	if grace := *w.rootPod().DeletionGracePeriodSeconds; grace != 3600 {
		t.Errorf("the pod has %d s to shut down", grace)
	}
}
