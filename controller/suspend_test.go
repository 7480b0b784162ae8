package controller

import (
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestSuspensionIsCountedAndToldWithItsReason(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep, "tiphys.io/suspended: a schema change")
	w.awaitEvent("WorkflowSuspended", "a schema change")
	c.awaitMetric("workflows_suspended", "", 1)
	w.annotate(workflow.AnnotationSuspended, `"an audit"`)
	w.awaitEvent("WorkflowSuspended", "an audit")

	next := c.restart()
	next.awaitMetric("workflows_suspended", "", 1)
	w.createdOnce(0, c, next)

	w.annotate(workflow.AnnotationSuspended, `"off"`)
	w.awaitEvent("WorkflowResumed", "")
	next.awaitMetric("workflows_suspended", "", 0)
	if value := w.drive("wf").Annotations[workflow.AnnotationSuspended]; value != "off" {
		t.Errorf("the annotation has become %q", value)
	}
}

func TestDeletedWorkflowNoLongerCountsAsSuspended(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep+tidyTemplate, onDelete, "tiphys.io/suspended: ''")
	w.await("the finalizer", func() bool { return len(w.get("wf").Finalizers) > 0 })
	c.awaitMetric("workflows_suspended", "", 1)
	w.remove("wf")
	w.awaitTry(1)
	c.awaitMetric("workflows_suspended", "", 0)
}

func TestSuspendedWorkflowRecordsItsStepAndThenCausesNoWrites(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"workflowEvents": "enabled: false"})
	c := w.start()
	w.submit("wf", threeSteps)
	first := w.awaitPods("wf", 1)[0]
	w.annotate(workflow.AnnotationSuspended, `"an audit"`)
	c.awaitMetric("workflows_suspended", "", 1)
	w.exit(first.Name, 0)
	w.awaitRelease()
	c.awaitCachedPods(0)
	c.awaitIdle("workflow")
	version := w.get("wf").ResourceVersion

	next := c.restart()
	next.awaitMetric("workflows_suspended", "", 1)
	next.reconcile("wf")
	if writes, timers := next.writes(), next.metric("queue_retries_total", "workflow"); len(writes) > 0 || timers > 0 {
		t.Errorf("made the writes %v and set %d timers", writes, timers)
	}
	if wf := w.get("wf"); wf.ResourceVersion != version || wf.Status.Progress != "1/3" {
		t.Errorf("version %s became %s, with the progress %s", version, wf.ResourceVersion, wf.Status.Progress)
	}
	w.createdOnce(1, c, next)
}
