package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// The tests in this file hold properties that docs/reliability.md lists.

func TestEventsAreHandledWhileEveryCallHangs(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("doomed", loopOf(2))
	c.awaitCachedPods(2)
	for _, method := range []string{"GET", "LIST", "POST", "PUT", "PATCH", "DELETE"} {
		c.inject(method+" pods", hang)
		c.inject(method+" workflows", hang)
	}
	w.exit(w.podsOf("doomed")[0].Name, 0)
	w.remove("doomed")
	w.submit("later", oneStep)
	w.await("the event that follows the deletion", func() bool {
		return slices.ContainsFunc(c.seen("PUT workflows"), func(put call) bool { return put.name == "later" })
	})
	handled := c.metric("event_handler_duration_seconds", "pods")
	w.exit(w.podsOf("doomed")[1].Name, 0)
	w.await("the next event of a pod", func() bool { return c.metric("event_handler_duration_seconds", "pods") > handled })
}

func TestDeletionCostsOneCallForEachOfItsOwnPods(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("other", loopOf(10))
	w.submit("wf", loopOf(2))
	c.awaitCachedPods(12)
	c.awaitIdle("workflow")
	c.awaitIdle("pod_cleanup")
	c.withhold("pods")
	before := len(c.seen("GET pods", "LIST pods", "DELETE pods"))

	w.remove("wf")
	c.released(queue.PathIndex, 2)
	c.awaitIdle("pod_cleanup")
	if patches, others := c.seen("PATCH pods"), c.seen("GET pods", "LIST pods", "DELETE pods")[before:]; len(patches) != 2 || len(others) > 0 {
		t.Errorf("made the calls %v and %v", patches, others)
	}
}

// aheadClock runs ahead of the real one by as much as a test says.
type aheadClock struct{ by atomic.Int64 }

func (c *aheadClock) Now() time.Time                  { return time.Now().Add(time.Duration(c.by.Load())) }
func (c *aheadClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

func (w *world) startAhead() (c *instance, skip func(time.Duration)) {
	clock := &aheadClock{}
	c = w.prepare()
	c.reconciler.Clock = clock
	c.launch()
	return c, func(by time.Duration) { clock.by.Add(int64(by)); c.workflows.Add(w.key("wf")) }
}

func TestNoAmountOfTimeReleasesAnUnrecordedPod(t *testing.T) {
	w := newWorld(t)
	c, skip := w.startAhead()
	w.submit("wf", oneStep)
	w.run()
	c.inject("PUT workflows", unavailable)
	w.exit("wf", 0)
	w.deletePod("wf")
	w.await("the cache to show the deletion", func() bool {
		pods := c.informers.pods.GetStore().List()
		return len(pods) == 1 && pods[0].(*corev1.Pod).DeletionTimestamp != nil
	})
	skip(365 * 24 * time.Hour)
	c.awaitCalls("PUT workflows", len(c.seen("PUT workflows"))+2)
	c.awaitIdle("pod_cleanup")
	if !held(*w.rootPod()) {
		t.Fatal("the pod was released after a year")
	}
	c.inject("PUT workflows", nil)
	w.ends("wf", workflow.Succeeded)
}

func TestStepOnADeadMachineEndsByTheControllersClock(t *testing.T) {
	for name, test := range map[string]struct {
		more    string
		evicted bool
		phase   workflow.Phase
		words   string
	}{
		"the step's deadline":     {more: "\n    activeDeadlineSeconds: 600", phase: workflow.Failed, words: "longer than the specified deadline"},
		"the step's timeout":      {more: "\n    timeout: 10m", phase: workflow.Failed, words: "timeout"},
		"the workflow's deadline": {more: "\n  activeDeadlineSeconds: 600", phase: workflow.Failed, words: "deadline"},
		"eviction":                {evicted: true, phase: workflow.Error, words: "pod deleted"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			_, skip := w.startAhead()
			w.submit("wf", oneStep+test.more)
			w.run()
			w.patchPod("wf", fmt.Sprintf(`{"status":{"startTime":%q}}`, time.Now().Format(time.RFC3339)), "status")
			if test.evicted {
				w.must(w.pods.Delete(t.Context(), "wf", *metav1.NewDeleteOptions(300)))
			}
			skip(time.Hour) // and no kubelet says another word
			w.contains(w.ends("wf", test.phase).Status.Message, test.words)
			w.awaitRelease()
		})
	}
}

func TestTerminateEndsAWorkflowWhateverItWaitsFor(t *testing.T) {
	overQuota := refuse(apierrors.NewForbidden(corev1.Resource("any"), "wf", errors.New("exceeded quota")))
	started := func(w *world) {
		w.await("wf to start", func() bool { return w.get("wf").Status.Phase == workflow.Running })
	}
	for name, wait := range map[string]func(*world, *instance){
		"a resume":    func(w *world, _ *instance) { w.submit("wf", oneStep+"\n  suspend: true"); started(w) },
		"an approval": func(w *world, _ *instance) { w.submit("wf", "\nspec: {"+neverEnds+"}"); started(w) },
		"its lock": func(w *world, _ *instance) {
			w.setSlots("0")
			w.submit("wf", behindSemaphore)
			w.awaitQueued("Waiting for", "wf")
		},
		"a step's lock": func(w *world, _ *instance) {
			w.setSlots("0")
			w.submit("wf", oneStep+"\n    "+slotOfSizes)
			w.awaitNodeMessage("wf", "Waiting for")
		},
		"a backoff": func(w *world, _ *instance) {
			w.submit("wf", oneStep+"\n    retryStrategy: {limit: 1, backoff: {duration: 1h}}")
			w.exit(w.awaitPods("wf", 1)[0].Name, 1)
			w.awaitNodeMessage("wf", "Backoff")
		},
		"quota for a pod": func(w *world, c *instance) {
			c.inject("POST pods", overQuota)
			w.submit("wf", oneStep)
			w.awaitNodeMessage("wf", "exceeded quota")
		},
		"quota for a claim": func(w *world, c *instance) {
			c.inject("POST persistentvolumeclaims", overQuota)
			w.submit("wf", oneStep+withClaim)
			c.awaitCalls("POST persistentvolumeclaims", 2)
		},
		"a registry": func(w *world, _ *instance) { w.submit("wf", needsEntrypoint); started(w) },
		"a log":      func(w *world, c *instance) { w.endWithLargeOutput(); c.awaitCalls("GET log", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			wait(w, w.start(func(o *Options) {
				o.ResolveEntrypoint = func(ctx context.Context, _ string, _ facts.EntrypointNeed) facts.Entrypoint {
					<-ctx.Done()
					return facts.Entrypoint{Err: ctx.Err()}
				}
			}))
			w.patch("wf", `{"spec":{"shutdown":"Terminate"}}`)
			w.contains(w.ends("wf", workflow.Failed).Status.Message, "Terminate")
			w.awaitRelease()
		})
	}
}

func TestOnlyTheNodesGrowWithThePods(t *testing.T) {
	w := newWorld(t)
	w.start()
	sizeBesideNodes := func(name string, pods int) int {
		w.submit(name, loopOf(pods))
		w.awaitPods(name, pods)
		wf := w.drive(name)
		wf.Status.Nodes, wf.ManagedFields = nil, nil
		rest, err := json.Marshal(wf)
		w.must(err)
		return len(rest)
	}
	// A few digits more are in the counts and the versions.
	if few, many := sizeBesideNodes("few", 2), sizeBesideNodes("all", 22); many > few+20 {
		t.Errorf("beside its nodes a workflow takes %d bytes with 2 pods, and %d with 22", few, many)
	}
}

func TestFinishedWorkflowIsKeptAsAStub(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	bulk := strings.Repeat("x", 20<<10)
	w.submit("wf", bulky(bulk, 2, ""), "example.com/note: "+bulk)
	w.drive("wf")
	w.await("the workflow to shrink", func() bool {
		cached, err := json.Marshal(stored.Cached(c.informers.workflows.GetStore(), w.key("wf")))
		w.must(err)
		return len(cached) < 1<<10 && c.reconciler.Active().All == 0
	})
}

func TestLeaseIsRenewedWhileTheWorkersAreRateLimited(t *testing.T) {
	w := newWorld(t)
	c := w.start(withElection, func(o *Options) { o.QPS, o.Burst = 1e-4, 1 })
	w.submit("wf", threeSteps)
	c.awaitLog("client rate limiter")
	c.awaitCalls("PUT leases", len(c.seen("PUT leases"))+3)
	if !c.Ready() {
		t.Error("the leader is not ready")
	}
}
