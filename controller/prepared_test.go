package controller

import (
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestWhatWasPreparedGoesAlthoughTheWorkflowNeverHadAFinalizer(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("PUT workflows", unavailable)
	w.submit("wf", oneStep+waits)
	w.awaitDetached("poddisruptionbudgets")
	w.await("a look at the PodDisruptionBudget", func() bool { return c.metric("queue_work_duration_seconds", "detached") > 0 })
	c.awaitIdle("detached")

	w.patch("wf", `{"spec":{"shutdown":"Terminate"}}`)
	c.inject("PUT workflows", nil)
	if wf := w.ends("wf", workflow.Failed); workflow.HasFinalizer(&wf.ObjectMeta) {
		t.Fatalf("the workflow has the finalizers %v, so this shows nothing", wf.Finalizers)
	}
	w.awaitDetached()
}
