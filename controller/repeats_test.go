package controller

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/createguard"
	"github.com/tiphys-io/tiphys/workflow"
)

// startWithLongWindow starts a controller to which a create may land for as long as the test lasts.
func (w *world) startWithLongWindow() *instance {
	w.Helper()
	c := w.prepare()
	c.createGuard.Window = time.Hour
	c.launch()
	w.await("the controller to be ready", c.Ready)
	return c
}

// stopDuringCreate submits "wf" to a controller, and stops that while its create of the pod is unanswered.
func (w *world) stopDuringCreate() *instance {
	w.Helper()
	c := w.start()
	c.inject("POST pods", hang)
	w.submit("wf", oneStep)
	c.awaitCalls("POST pods", 1)
	c.stop()
	return c
}

// loseFirstCreate fails the next create without sending it, so that the test can have it land later.
func (c *instance) loseFirstCreate() {
	var lost atomic.Bool
	c.inject("POST pods", func(_ *http.Request, send sender) (*http.Response, error) {
		if lost.Swap(true) {
			return send()
		}
		return nil, errors.New("the connection was lost")
	})
}

// landLate has the first create that the sender made land once the current leader has done all that it will.
func (c *instance) landLate(sender *instance) {
	w := c.world
	w.Helper()
	c.reconcile("wf")
	w.await("a try at the release", func() bool { return c.metric("queue_retries_total", "pod_cleanup") > 0 })
	c.awaitIdle("pod_cleanup")
	if _, err := w.pods.Create(w.Context(), sender.seen("POST pods")[0].pod, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		w.Errorf("the late create has met %v, and not the first pod", err)
	}
}

func TestCreateThatLandsLateFindsItsNameTaken(t *testing.T) {
	t.Run("after its sender has given up", func(t *testing.T) {
		w := newWorld(t)
		c := w.startWithLongWindow()
		c.loseFirstCreate()
		w.submit("wf", oneStep)
		w.drive("wf")
		c.landLate(c)
	})
	t.Run("from a former leader", func(t *testing.T) {
		w := newWorld(t)
		first := w.stopDuringCreate()
		second := w.startWithLongWindow()
		w.drive("wf")
		second.landLate(first)
	})
	t.Run("after the leader that repeated it and the workflow have gone", func(t *testing.T) {
		w := newWorld(t)
		first := w.startWithLongWindow()
		first.loseFirstCreate()
		w.submit("wf", oneStep)
		w.awaitPods("wf", 1)
		first.stop()
		w.remove("wf")
		w.deletePod("wf")
		w.startWithLongWindow().landLate(first)
	})
}

func TestRepeatedCreateDelaysTheReleaseOfNoOtherPod(t *testing.T) {
	w := newWorld(t)
	first := w.startWithLongWindow()
	w.submit("wf", oneStep)
	w.drive("wf")
	w.awaitPods("wf", 0)
	if w.exists(w.in("/api/v1", "configmaps/"+createguard.ConfigMap)) {
		t.Error("the record was written although nothing has failed")
	}
	first.loseFirstCreate()
	w.submit("unlucky", threeSteps)
	w.drive("unlucky")
	w.awaitPods("unlucky", 1)
	first.stop()

	w.startWithLongWindow()
	w.submit("other", oneStep)
	w.drive("other")
	w.awaitPods("other", 0)
}

func TestPodsOfAWorkflowThatMovesToAnotherInstanceAreLeftToThat(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep)
	w.run()
	w.patch("wf", `{"metadata":{"labels":{"`+workflow.LabelInstanceID+`":"canary"}}}`)
	w.await("the workflow to be forgotten", func() bool { return c.reconciler.Active().All == 0 })
	w.exit("wf", 0)
	w.deletePod("wf")
	c.awaitCalls("GET workflows", 1)
	c.awaitIdle("pod_cleanup")
	if calls := c.seen("PATCH pods"); len(calls) > 0 {
		t.Fatalf("a pod was released before its outcome was stored: %v", calls)
	}

	c.stop()
	w.configure(map[string]string{"instanceID": "canary"})
	w.start()
	w.ends("wf", workflow.Succeeded)
	w.awaitPods("wf", 0)
}

func TestStopWaitsForAPodWhoseCreateLostItsReply(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	defer c.withhold("pods")()
	c.inject("GET pods", unavailable)
	c.inject("POST pods", loseReply)
	w.submit("wf", oneStep)
	w.awaitPods("wf", 1)
	w.patchPod("wf", `{"spec":{"nodeName":"node-1"}}`)
	w.patchPod("wf", `{"status":{"phase":"Running","containerStatuses":[{"name":"main","state":{"running":{}}}]}}`, "status")
	w.patch("wf", `{"spec":{"shutdown":"Stop"}}`)
	c.awaitLog("looking for a pod that may have been created")
	c.inject("GET pods", nil)
	w.awaitNodeMessage("wf", "stopping")
}

func TestStopWaitsForACreateThatMayStillLand(t *testing.T) {
	w := newWorld(t)
	first := w.stopDuringCreate()
	w.patch("wf", `{"spec":{"shutdown":"Terminate"}}`)
	second := w.startWithLongWindow()
	second.reconcile("wf")
	if phase := w.get("wf").Status.Phase; phase.Finished() {
		t.Fatalf("the workflow is %s while its pod may yet appear", phase)
	}

	if _, err := w.pods.Create(w.Context(), first.seen("POST pods")[0].pod, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	w.ends("wf", workflow.Failed)
	w.awaitPods("wf", 0)
}
