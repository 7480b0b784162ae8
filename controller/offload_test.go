package controller

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// offloadingAll has the nodes of any workflow offloaded.
func offloadingAll(o *Options) { o.MaxWorkflowSize = minWorkflowSize }

// noise is text that does not compress.
func noise(length int) string {
	data := make([]byte, length)
	_, _ = rand.Read(data) // it never fails
	return base64.StdEncoding.EncodeToString(data)[:length]
}

// heavy gives each step of a spec an input that takes a segment of its own under offloadingAll.
func heavy(spec string) string {
	return strings.Replace(spec, workTemplate, workTemplate+"\n    inputs: {parameters: [{name: p, value: x"+noise(600)+"}]}", 1)
}

func (w *world) segmentClient() metadata.ResourceInterface {
	return metadata.NewForConfigOrDie(w.plane.Config()).Resource(offload.Resource).Namespace(w.namespace)
}

func (w *world) segments() (names []string) {
	w.Helper()
	list, err := w.segmentClient().List(w.Context(), metav1.ListOptions{})
	w.must(err)
	for _, segment := range list.Items {
		names = append(names, segment.Name)
	}
	return names
}

func (w *world) referenced(name string) []string {
	w.Helper()
	names, err := offload.Referenced(name, gjson.Get(w.raw(name), "status."+offload.Field).Str)
	w.must(err)
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// awaitNoGarbage also checks that wf has segments.
func (w *world) awaitNoGarbage() {
	w.Helper()
	w.await("only the segments that wf names to be left", func() bool {
		names := w.referenced("wf")
		return len(names) > 0 && slices.Equal(w.segments(), names)
	})
}

func (w *world) awaitNoSegments() {
	w.Helper()
	w.await("the segments to go", func() bool { return len(w.segments()) == 0 })
}

func (w *world) stepPod(step string) (name string) {
	w.Helper()
	w.await("the pod of "+step, func() bool {
		for _, pod := range w.podsOf("wf") {
			if stepOfPod(pod) == step && held(pod) {
				name = pod.Name
			}
		}
		return name != ""
	})
	return name
}

func TestWorkflowThatDoesNotFitIsOffloadedReadBackAndLeavesNothing(t *testing.T) {
	w := newWorld(t)
	value := noise(200 << 10)
	first := w.start()
	w.submit("wf", bulky(value, 11, "a"))
	w.endStep("a", 0)
	w.await("all the inputs to be stored", func() bool { return len(w.get("wf").Status.Nodes) == 15 })
	first.stop()

	second := w.start()
	wf := w.drive("wf")
	if raw := w.raw("wf"); len(raw) > len(value)+32<<10 || strings.Contains(strings.ToLower(raw), `nodes":`) {
		t.Errorf("the workflow has %d bytes, or shows a part of its nodes", len(raw))
	}
	if node, _ := wf.Status.Nodes.Find("wf", "wf.ballast(10:10)"); node == nil || string(*node.Inputs.Parameters[0].Value) != value {
		t.Error("a node's input did not come back whole")
	}
	w.createdOnce(2, first, second)
	w.awaitNoGarbage()
	w.remove("wf")
	w.awaitNoSegments()
}

func TestStandbyCarriesOnAnOffloadedWorkflowOnceItsSegmentsCanBeRead(t *testing.T) {
	w := newWorld(t)
	leader := w.start(offloadingAll, withElection)
	standby := w.start(offloadingAll, withElection)
	w.submit("wf", heavy(threeSteps))
	w.endStep("a", 0)
	w.stepPod("b")

	standby.inject("GET workflowsegments", unavailable)
	leader.stop()
	standby.awaitCalls("GET workflowsegments", 3)
	if phase := w.get("wf").Status.Phase; phase != workflow.Running {
		t.Fatalf("an outage has made the workflow %s", phase)
	}
	standby.inject("GET workflowsegments", nil)
	w.drive("wf")
	w.createdOnce(3, leader, standby)
}

func TestWorkflowWhoseSegmentIsGoneEndsAndSaysWhich(t *testing.T) {
	w := newWorld(t)
	first := w.start(offloadingAll)
	w.submit("wf", heavy(threeSteps))
	w.stepPod("a")
	first.stop()
	lost := w.referenced("wf")[0]
	w.must(w.segmentClient().Delete(w.Context(), lost, metav1.DeleteOptions{}))

	w.start(offloadingAll)
	w.await("wf to end", func() bool { return gjson.Get(w.raw("wf"), "status.phase").Str == string(workflow.Error) })
	w.contains(gjson.Get(w.raw("wf"), "status.message").Str, lost, "does not exist")
	w.awaitRelease()
}

func TestOffloadedWorkflowComesBackFromABackup(t *testing.T) {
	w := newWorld(t)
	first := w.start(offloadingAll)
	w.submit("wf", heavy(threeSteps)+"\n  synchronization: {mutexes: [{name: door}]}")
	w.endStep("a", 0)
	w.stepPod("b")
	w.patch("wf", `{"spec":{"suspend":true}}`)
	w.endStep("b", 0)
	w.awaitRelease()
	first.stop()
	backup := &workflow.Workflow{}
	w.must(json.Unmarshal([]byte(w.raw("wf")), backup))
	w.patch("wf", `{"metadata":{"finalizers":null}}`)
	w.remove("wf")
	backup.UID, backup.ResourceVersion, backup.Generation, backup.Spec.Suspend = "", "", 0, nil
	w.restore(backup)

	second := w.start(offloadingAll)
	w.endStep("c", 0)
	w.ends("wf", workflow.Succeeded)
	w.createdOnce(3, first, second)
	w.awaitNoGarbage()
}

func TestSegmentsOfAWriteThatWasNeverMadeGoAndCannotBeCommittedLater(t *testing.T) {
	w := newWorld(t)
	frozen := w.start(offloadingAll)
	frozen.inject("PUT workflows", unavailable)
	frozen.inject("PATCH workflows", unavailable)
	w.submit("wf", heavy(threeSteps))
	frozen.awaitCalls("PATCH workflows", 1)
	before := w.get("wf").ResourceVersion
	left := w.segments()
	if len(left) == 0 || len(frozen.seen("DELETE workflowsegments")) > 0 {
		t.Fatalf("the segments of a write that may yet land are %q", left)
	}

	frozen.inject("POST workflowsegments", unavailable)
	frozen.inject("PATCH workflows", nil)
	w.awaitNoSegments()
	if w.get("wf").ResourceVersion == before {
		t.Error("the segments have gone, and the write that names them can still succeed")
	}
}

func TestOffloadedWorkflowIsRetriedAndResubmittedWithItsResults(t *testing.T) {
	w := newWorld(t)
	c := w.start(offloadingAll)
	w.submit("wf", heavy(threeSteps))
	w.endStep("a", 0)
	w.endStep("b", 1)
	failed := w.ends("wf", workflow.Failed)

	copied, err := clientedit.Resubmit(failed, clientedit.ResubmitOptions{Name: "copy", Memoized: true, ByReference: true}, time.Now())
	w.must(err)
	w.restore(copied)
	w.drive("copy")
	w.createdOnce(4, c)

	stored, err := w.workflows.Read(w.Context(), "wf")
	w.must(err)
	next, pods, err := clientedit.Retry(w.get("wf"), clientedit.RetryOptions{}, time.Now())
	w.must(err)
	manifest, err := stored.Edited(w.Context(), next)
	w.must(err)
	w.awaitRelease()
	w.deletePod(pods[0])
	_, err = w.workflows.Replace(w.Context(), "wf", manifest, false)
	w.must(err)
	w.endStep("b", 0)
	w.endStep("c", 0)
	w.ends("wf", workflow.Succeeded)
	if created := len(c.seen("POST pods")); created != 6 {
		t.Errorf("created %d pods, want 2 for each of three runs", created)
	}
}

func TestFallbackReadsTheOffloadedNodesOfADeletedWorkflowAfterAnOutage(t *testing.T) {
	w := newWorld(t)
	c := w.start(offloadingAll)
	c.withhold("pods")
	w.submit("wf", heavy(loopOf(2)))
	w.awaitPods("wf", 2)
	c.inject("GET workflowsegments", unavailable)
	w.remove("wf")
	c.awaitCalls("GET workflowsegments", 5) // by now the collector has had several looks
	c.inject("GET workflowsegments", nil)
	c.released(queue.PathFallback, 2)
	w.awaitNoSegments()
}

func TestSegmentsOfADeletedWorkflowStayUntilTheWatchShowsItsDeletion(t *testing.T) {
	w := newWorld(t)
	c := w.start(offloadingAll)
	c.withhold("pods")
	w.submit("wf", heavy(loopOf(2)))
	w.awaitPods("wf", 2)
	w.await("the cache to have the nodes", func() bool {
		cached := stored.Cached(c.informers.workflows.GetStore(), w.key("wf"))
		return cached != nil && cached.OffloadReference() != ""
	})
	resume := c.withhold("workflows")
	w.remove("wf")
	looks := c.metric("queue_work_duration_seconds", "segments")
	w.await("the collector to have had several looks", func() bool {
		c.segments.Check(w.key("wf"))
		return c.metric("queue_work_duration_seconds", "segments") > looks+10 || len(w.segments()) == 0
	})
	resume()
	c.released(queue.PathFallback, 2)
	w.awaitNoSegments()
}

func TestCleanupOnDeletionOfAnOffloadedWorkflowSurvivesAnyCascadeAndARestart(t *testing.T) {
	t.Parallel()
	plane := clustertest.Start(t, controlplane.Options{})
	for _, cascade := range []metav1.DeletionPropagation{metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan} {
		t.Run(string(cascade), func(t *testing.T) {
			t.Parallel()
			w := worldOn(t, plane)
			w.setSecret("value")
			first := w.start(offloadingAll)
			w.submit("wf", heavy(oneStep)+tidyTemplate, onDelete)
			w.drive("wf")
			w.awaitNoGarbage()
			first.stop()
			w.must(w.workflows.Delete(w.Context(), "wf", metav1.DeleteOptions{PropagationPolicy: &cascade}))
			w.await("the garbage collector", func() bool { return len(w.get("wf").Finalizers) == 1 })

			w.start(offloadingAll)
			w.exit(w.awaitTry(1).Name, 0)
			w.awaitGone()
			w.awaitNoSegments()
		})
	}
}

func TestPodGCReadsOffloadedOutcomes(t *testing.T) {
	w := newWorld(t)
	w.start(offloadingAll)
	w.submit("wf", heavy(threeSteps)+"\n  podGC: {strategy: OnPodSuccess, deleteDelayDuration: 0s}")
	w.endStep("a", 0)
	w.endStep("b", 0)
	failed := w.stepPod("c")
	w.exit(failed, 1)
	w.await("only the pod that failed to be left, unmarked", func() bool {
		pods := w.podsOf("wf")
		return len(pods) == 1 && pods[0].Name == failed && !held(pods[0]) && pods[0].Labels[workflow.LabelPodGC] == ""
	})
}

var segmentsForbidden = refuse(apierrors.NewForbidden(offload.Resource.GroupResource(), "", errors.New("no such right")))

func TestWithoutSegmentsAWorkflowHasTheRoomOfOneObject(t *testing.T) {
	w := newWorld(t)
	c := w.start(offloadingAll)
	c.inject("POST workflowsegments", refuse(apierrors.NewGenericServerResponse(http.StatusNotFound, "POST", offload.Resource.GroupResource(), "", "", 0, true)))
	w.submit("wf", heavy(threeSteps))
	w.drive("wf")
	w.contains(w.raw("wf"), `"compressedNodes":`)
}

func TestWorkflowWaitsForSegmentsThatAreRefusedUnlessItIsTerminated(t *testing.T) {
	for _, terminated := range []bool{false, true} {
		t.Run(fmt.Sprint("terminated: ", terminated), func(t *testing.T) {
			w := newWorld(t)
			c := w.start()
			c.inject("POST workflowsegments", segmentsForbidden)
			w.submit("wf", bulky(noise(200<<10), 8, "a"))
			w.endStep("a", 0)
			w.awaitEvent("WriteDenied", "no such right")
			if terminated {
				w.patch("wf", `{"spec":{"shutdown":"Terminate"}}`)
				w.await("wf to end", func() bool { return w.get("wf").Status.Phase.Unsuccessful() })
				w.awaitRelease()
				return
			}
			c.inject("POST workflowsegments", nil)
			w.drive("wf")
		})
	}
}

func TestWorkflowsThatCompressWellCannotFillTheMemory(t *testing.T) {
	w := newWorld(t)
	w.start(func(o *Options) { o.MaxOffloadedMiB = 1 })
	w.submit("wf", `
spec:
  entrypoint: main
  templates:
  - name: main
    steps: [[{name: a, template: pad, withSequence: {count: 1000}, arguments: {parameters: [{name: v, value: "{{=repeat('x', 1000000)}}"}]}}]]
  - {name: pad, inputs: {parameters: [{name: v}]}, suspend: {}}`)
	wf := w.ends("wf", workflow.Error)
	w.contains(wf.Status.Message, "too large", "more than 4 MiB of memory")
	if len(wf.Status.Nodes) > 20 {
		t.Errorf("it grew to %d nodes", len(wf.Status.Nodes))
	}
}

func TestWorkflowThatFillsItsNamespaceKeepsItsResultsAndRunsItsExitHandler(t *testing.T) {
	w := newWorld(t)
	w.start(func(o *Options) { o.MaxOffloadedMiB = 1 })
	w.submit("other", bulky(noise(700<<10), 1, ""))
	w.drive("other")
	w.submit("wf", bulky(noise(700<<10), 1, "a")+"\n  onExit: work")
	w.endStep("a", 0)
	w.endStep("onExit", 0)
	wf := w.ends("wf", workflow.Error)
	w.contains(wf.Status.Message, "too large", "namespace take more than 1 MiB")
	for _, name := range []string{"wf.a", "wf.onExit"} {
		if node, _ := wf.Status.Nodes.Find("wf", name); node.Phase != workflow.Succeeded {
			t.Errorf("%s is %s", name, node.Phase)
		}
	}
}
