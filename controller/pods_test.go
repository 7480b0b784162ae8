package controller

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

var unavailable = refuse(apierrors.NewServiceUnavailable("not now"))

func TestNoPodIsCreatedBeforeItsNodeIsStored(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("PUT workflows", unavailable)
	w.submit("wf", oneStep)
	c.awaitCalls("PUT workflows", 3)
	w.createdOnce(0, c)

	c.inject("PUT workflows", nil)
	w.drive("wf")
}

func TestFinalizerHoldsADeletedPodUntilItsResultIsStored(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep)
	w.awaitPods("wf", 1)
	if sent := c.seen("POST pods")[0].pod; !held(*sent) {
		t.Errorf("the create request has the finalizers %v", sent.Finalizers)
	}

	c.inject("PUT workflows", unavailable)
	w.exit("wf", 7)
	w.deletePod("wf")
	c.awaitCalls("PUT workflows", len(c.seen("PUT workflows"))+3)
	c.awaitIdle("pod_cleanup")
	if pods := w.podsOf("wf"); len(pods) != 1 || !held(pods[0]) {
		t.Fatal("the pod was released before its result was stored")
	}

	c.inject("PUT workflows", nil)
	if outputs := w.ends("wf", workflow.Failed).Status.Nodes["wf"].Outputs; outputs == nil || *outputs.ExitCode != "7" {
		t.Errorf("outputs = %+v, want exit code 7", outputs)
	}
	w.awaitPods("wf", 0)
}

func TestVanishedPodIsAnErrorAndIsNotCreatedAgain(t *testing.T) {
	for name, lag := range map[string]bool{"seen in the cache": false, "gone before the cache shows it": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c := w.start()
			resume := func() {}
			if lag {
				resume = c.withhold("pods")
			}
			w.submit("wf", oneStep)
			w.awaitPods("wf", 1)
			if !lag {
				c.awaitCachedPods(1)
			}
			// Once it has a node, nobody can say that it never ran.
			w.patchPod("wf", `{"metadata":{"finalizers":null},"spec":{"nodeName":"node-1"}}`)
			w.deletePod("wf")
			c.reconcile("wf")
			resume()

			w.contains(w.ends("wf", workflow.Error).Status.Message, "pod deleted")
			w.createdOnce(1, c)
		})
	}
}

func TestNoPodRunsTwiceDespite(t *testing.T) {
	for name, disturb := range map[string]func(*instance){
		"lost replies to writes":  func(c *instance) { c.inject("PUT workflows", loseReply) },
		"lost replies to creates": func(c *instance) { c.inject("POST pods", everyOther(loseReply)) },
		"lost replies to patches": func(c *instance) { c.inject("PATCH pods", everyOther(loseReply)) },
		"conflicts": func(c *instance) {
			c.inject("PUT workflows", everyOther(func(request *http.Request, send sender) (*http.Response, error) {
				patch := `{"metadata":{"annotations":{"edited":"` + time.Now().String() + `"}}}`
				if _, err := c.world.workflows.Patch(request.Context(), "wf", []byte(patch)); err != nil {
					return nil, err
				}
				return send()
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c := w.start()
			disturb(c)
			w.submit("wf", threeSteps)
			wf := w.drive("wf")
			w.awaitPods("wf", 0)
			w.createdOnce(3, c)
			if name == "conflicts" && (wf.Annotations["edited"] == "" || c.metric("status_writes_total", "conflict") == 0) {
				t.Errorf("no conflict was counted, or the other writer's edit was lost: %v", wf.Annotations)
			}
		})
	}
}

func TestNoPodRunsTwiceWhileTheWorkflowCacheLags(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", threeSteps)
	w.awaitPods("wf", 1)
	c.withhold("workflows")

	w.drive("wf")
	w.awaitPods("wf", 0)
	c.awaitCachedPods(0)
	c.reconcile("wf")
	w.createdOnce(3, c)
	c.released(queue.PathRecorded, 3)
	if conflicts := c.metric("status_writes_total", "conflict"); conflicts > 0 {
		t.Errorf("%d writes were made from a stale version", conflicts)
	}
}

func TestNoPodRunsTwiceOrIsCalledLostWhileThePodCacheLags(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	resume := c.withhold("pods")
	w.submit("wf", threeSteps)
	w.awaitPods("wf", 1)
	for range 3 {
		c.reconcile("wf")
	}
	if calls := c.seen("POST pods", "GET pods"); len(calls) != 1 {
		t.Errorf("made %d calls for one pod", len(calls))
	}

	resume()
	w.drive("wf")
	w.createdOnce(3, c)
}

func TestNoPodRunsTwiceAcrossRestarts(t *testing.T) {
	w := newWorld(t)
	w.submit("wf", threeSteps)
	var controllers []*instance
	for range 3 {
		c := w.start()
		controllers = append(controllers, c)
		var pods []corev1.Pod
		w.await("the next pod alone", func() bool { pods = w.podsOf("wf"); return len(pods) == 1 && pods[0].DeletionTimestamp == nil })
		c.awaitIdle("workflow")
		c.stop()
		w.exit(pods[0].Name, 0)
		w.deletePod(pods[0].Name)
	}
	controllers = append(controllers, w.start())
	w.ends("wf", workflow.Succeeded)
	w.createdOnce(3, controllers...)
}

func TestRestartedControllerReadsLiveBeforeItCreates(t *testing.T) {
	w := newWorld(t)
	w.stopDuringCreate()

	second := w.start()
	w.awaitPods("wf", 1)
	if calls := second.seen("GET workflows", "POST pods"); calls[0].kind != "GET workflows" {
		t.Errorf("created a pod on the word of the cache: %v", calls)
	}
}

func TestRetryWaitsForTheOldPodAndIgnoresItsOutcome(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", threeSteps)
	old := w.awaitPods("wf", 1)[0]
	w.patchPod(old.Name, `{"metadata":{"finalizers":["example.com/slow"]}}`)
	release := make(chan struct{})
	c.inject("PATCH pods", func(request *http.Request, send sender) (*http.Response, error) {
		select { // the old pod stays in the cache
		case <-release:
		case <-request.Context().Done():
		}
		return send()
	})
	w.exit(old.Name, 1)

	retried, doomed, err := clientedit.Retry(w.ends("wf", workflow.Failed), clientedit.RetryOptions{}, time.Now())
	w.must(err)
	if !slices.Equal(doomed, []string{old.Name}) {
		t.Fatalf("the retry deletes %v, want %s", doomed, old.Name)
	}
	w.deletePod(old.Name)
	_, err = w.workflows.Update(t.Context(), retried)
	w.must(err)
	w.awaitNodeMessage("wf", "of an earlier run")

	close(release)
	w.awaitRelease()
	w.patchPod(old.Name, `{"metadata":{"finalizers":null}}`)
	w.drive("wf")
}

func TestPassingRefusalsWaitAndUseNoRetry(t *testing.T) {
	for words, refusal := range map[string]*apierrors.StatusError{
		"exceeded quota": apierrors.NewForbidden(corev1.Resource("pods"), "wf", errors.New("exceeded quota: pods, requested: pods=1")),
		"slow down":      apierrors.NewTooManyRequests("slow down", 0),
	} {
		t.Run(words, func(t *testing.T) {
			w := newWorld(t)
			c := w.start()
			c.inject("POST pods", refuse(refusal))
			w.submit("wf", oneStep+"\n    retryStrategy: {limit: 1, retryPolicy: Always}")
			w.awaitNodeMessage("wf", words)
			c.awaitCalls("POST pods", 3)

			c.inject("POST pods", nil)
			if nodes := w.drive("wf").Status.Nodes; len(nodes["wf"].Children) != 1 {
				t.Errorf("attempts = %v, want one", nodes["wf"].Children)
			}
		})
	}
}

func TestInvalidPodEndsItsNode(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("POST pods", refuse(&apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid, Message: "spec.volumes[0]: Required value",
	}}))
	w.submit("wf", oneStep)
	w.contains(w.ends("wf", workflow.Error).Status.Nodes["wf"].Message, "spec.volumes[0]: Required value")
	if tries := len(c.seen("POST pods")); tries != 1 {
		t.Errorf("tried the invalid pod %d times", tries)
	}
}

func TestStopExpiresScheduledPodsAndDeletesTheRest(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("wf", loopOf(2))
	scheduled := w.awaitPods("wf", 2)[0].Name
	w.patchPod(scheduled, `{"spec":{"nodeName":"node-1"}}`)
	w.patchPod(scheduled, `{"status":{"phase":"Running","containerStatuses":[{"name":"main","state":{"running":{}}}]}}`, "status")
	w.await("the host to be recorded", func() bool {
		for _, node := range w.get("wf").Status.Nodes {
			if node.HostNodeName == "node-1" {
				return true
			}
		}
		return false
	})

	w.patch("wf", `{"spec":{"shutdown":"Stop"}}`)
	w.obey(scheduled)
	w.ends("wf", workflow.Failed)
	w.awaitRelease()
	left := w.awaitPods("wf", 1)[0]
	if deadline := left.Spec.ActiveDeadlineSeconds; left.Name != scheduled || left.DeletionTimestamp != nil || deadline == nil || *deadline != 1 {
		t.Errorf("left pod %s with deadline %v and deletion %v, want %s expired", left.Name, deadline, left.DeletionTimestamp, scheduled)
	}
}
