package controller

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// obey reports, as a kubelet would, the end of a pod once it has been told to stop.
func (w *world) obey(name string) {
	w.Helper()
	w.awaitStop(name)
	w.exit(name, 143)
}

func (w *world) awaitStop(name string) {
	w.Helper()
	w.await("pod "+name+" to be stopped", func() bool {
		pod, err := w.pods.Get(w.Context(), name, metav1.GetOptions{})
		w.must(err)
		return pod.Annotations[workflow.AnnotationStopAt] != "" || pod.DeletionTimestamp != nil
	})
}

func TestLockOfADeletedWorkflowIsHeldUntilItsPodHasEnded(t *testing.T) {
	w := newWorld(t)
	first := w.start()
	const locked = oneStep + "\n    synchronization: {mutexes: [{name: m}]}"
	w.submit("wf", locked)
	w.run()
	w.submit("next", locked)
	w.awaitNodeMessage("next", "Waiting for")

	w.remove("wf")
	w.awaitStop("wf")
	first.stop()
	w.start().reconcile("next")
	if pods := w.podsOf("next"); len(pods) > 0 {
		t.Fatal("the next holder has a pod while the first one's still runs")
	}
	w.exit("wf", 143)
	w.awaitGone()
	w.drive("next")
}

func TestPodThatCouldNotBeScheduledIsMadeAgainEvenIfItVanishes(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("wf", oneStep)
	first := w.awaitPods("wf", 1)[0]
	w.patchPod("wf", `{"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable"}]}}`, "status")
	w.awaitNodeMessage("wf", "Unschedulable")
	w.patchPod("wf", `{"metadata":{"finalizers":null}}`)
	w.deletePod("wf")
	w.awaitAnother(first)
	w.drive("wf")
}

func TestPodThatFailsBeforeItsStartIsMadeAgainUpToTheLimit(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"failedPodRestart": "{enabled: true, maxRestarts: 1}"})
	w.start()
	w.submit("wf", oneStep)
	const evicted = `{"status":{"phase":"Failed","reason":"Evicted","message":"low on disk"}}`
	first := w.awaitPods("wf", 1)[0]
	w.patchPod("wf", evicted, "status")
	w.awaitAnother(first)
	w.patchPod("wf", evicted, "status")
	node := w.ends("wf", workflow.Error).Status.Nodes["wf"]
	if got := fmt.Sprint(node.FailedPodRestarts, " ", node.Message); got != "1 pod evicted: low on disk" {
		t.Errorf("the node's restarts and message are %q", got)
	}
	w.awaitRelease()
}

func (w *world) awaitAnother(pod corev1.Pod) {
	w.Helper()
	w.await("another pod", func() bool {
		pods := w.podsOf("wf")
		return len(pods) == 1 && pods[0].UID != pod.UID
	})
}

func TestRefusalThatMatchesTheTransientPatternIsWaitedOut(t *testing.T) {
	w := newWorld(t)
	c := w.start(func(o *Options) { o.TransientErrors = regexp.MustCompile("policy .* is loading") })
	c.inject("POST pods", refuse(apierrors.NewForbidden(corev1.Resource("pods"), "wf", errors.New("policy x is loading"))))
	w.submit("wf", oneStep)
	w.awaitNodeMessage("wf", "is loading")
	c.inject("POST pods", nil)
	w.drive("wf")
}
