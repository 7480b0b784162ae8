package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

const (
	slotOfSizes     = "synchronization: {semaphores: [{configMapKeyRef: {name: sizes, key: slots}}]}"
	behindSemaphore = oneStep + "\n  " + slotOfSizes
	theDoor         = "synchronization: {mutexes: [{name: door}]}"
	behindMutex     = oneStep + "\n  " + theDoor
)

func atPriority(body string, priority int) string {
	return fmt.Sprintf("%s\n  priority: %d", body, priority)
}

func (w *world) setSlots(value string) {
	w.Helper()
	configMaps := w.core.ConfigMaps(w.namespace)
	sizes := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "sizes"}, Data: map[string]string{"slots": value}}
	_, err := configMaps.Create(w.Context(), sizes, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = configMaps.Update(w.Context(), sizes, metav1.UpdateOptions{})
	}
	w.must(err)
}

func (w *world) awaitQueued(words string, names ...string) {
	w.Helper()
	for _, name := range names {
		w.await(name+" to say "+words, func() bool {
			status := w.get(name).Status
			return status.Phase == workflow.Pending && strings.Contains(status.Message, words)
		})
	}
}

// onlyRunning waits for the named workflows to have a pod, and checks that no other has one under way.
func (c *instance) onlyRunning(names ...string) {
	w := c.world
	w.Helper()
	for _, name := range names {
		w.awaitPods(name, 1)
	}
	c.awaitIdle("workflow")
	list, err := w.pods.List(w.Context(), metav1.ListOptions{})
	w.must(err)
	for _, pod := range list.Items {
		if owner := pod.Labels[workflow.LabelWorkflow]; pod.Status.Phase != corev1.PodSucceeded && !slices.Contains(names, owner) {
			w.Fatalf("%s runs beside %v", owner, names)
		}
	}
}

// lockGauge sums the series of a metric with any prefix.
func (c *instance) lockGauge(name string) (sum float64) {
	families, err := c.registry.Gather()
	c.world.must(err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == name {
				sum += series.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func TestMutexGoesByPriorityAndWaitingCostsOneWrite(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("holder", behindMutex)
	c.onlyRunning("holder")
	w.submit("a-low", behindMutex)
	w.submit("b-high", atPriority(behindMutex, 5))
	w.awaitQueued("Waiting for "+w.namespace+"/Mutex/door lock. Lock status: 0/1", "a-low", "b-high")
	if held, pending := c.lockGauge("argo_workflows_locks_held"), c.lockGauge("argo_workflows_locks_pending"); held != 1 || pending != 2 {
		t.Errorf("the metrics show %v holding and %v waiting", held, pending)
	}

	w.drive("holder")
	c.onlyRunning("b-high")
	writes := slices.DeleteFunc(c.seen("PUT workflows"), func(put call) bool { return put.name != "a-low" })
	if len(writes) != 1 {
		t.Errorf("the workflow that still waits was written %d times", len(writes))
	}
	w.drive("b-high")
	if held := w.drive("a-low").Status.Synchronization.Holdings(); len(held) > 0 {
		t.Errorf("a finished workflow holds %v", held)
	}
}

func TestMutexOfAWorkflowFromAnotherInstanceCountsBeforeItsFirstWrite(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("holder", behindMutex)
	c.onlyRunning("holder")
	w.patch("holder", `{"metadata":{"labels":{"`+workflow.LabelInstanceID+`":"canary"}}}`)
	w.await("the mutex to be forgotten", func() bool { return c.lockGauge("argo_workflows_locks_held") == 0 })
	w.exit("holder", 0) // the mutex is free only once that is stored

	var writing atomic.Bool
	c.inject("PUT workflows", func(request *http.Request, send sender) (*http.Response, error) {
		if path.Base(request.URL.Path) != "holder" {
			return send()
		}
		writing.Store(true)
		return hang(request, send)
	})
	w.patch("holder", `{"metadata":{"labels":{"`+workflow.LabelInstanceID+`":null}}}`)
	w.await("the holder's write", writing.Load)
	w.submit("waiter", behindMutex)
	w.await("the waiter's answer", func() bool { return w.get("waiter").Status.Phase != "" })
	w.contains(w.get("waiter").Status.Message, "Waiting for "+w.namespace+"/Mutex/door")
}

func TestRestartKeepsHoldersAndTheOrderOfTheQueue(t *testing.T) {
	w := newWorld(t)
	w.setSlots("1")
	c := w.start()
	w.submit("holder", behindSemaphore)
	c.onlyRunning("holder")
	for i, name := range []string{"a", "b", "c"} {
		w.submit(name, atPriority(behindSemaphore, i))
	}
	w.awaitQueued("0/1", "a", "b", "c")

	second := c.restart()
	second.onlyRunning("holder")
	if writes := second.seen("PUT workflows"); len(writes) > 0 {
		t.Errorf("the restart caused the writes %v", writes)
	}

	second.stop()
	w.setSlots("3")
	w.submit("newcomer", atPriority(behindSemaphore, 9))
	third := w.start()
	w.awaitPods("newcomer", 1)
	third.onlyRunning("holder", "newcomer", "c")
}

func TestWorkflowsSubmittedWhileNoControllerRanGoByPriority(t *testing.T) {
	w := newWorld(t)
	w.submit("a", behindMutex)
	w.submit("b", atPriority(behindMutex, 1))
	w.submit("c", behindMutex)
	c := w.prepare()
	c.preparations = append(c.preparations, func(context.Context) {
		if byLock, _ := c.locks.Usage(); byLock[w.namespace+"/Mutex/door"].Waiting != 2 {
			t.Errorf("before the first reconcile the queues are %+v, so the first to ask would win", byLock)
		}
	})
	c.launch()
	c.onlyRunning("b")
}

func TestSemaphoreIsResizedLive(t *testing.T) {
	w := newWorld(t)
	w.setSlots("0")
	c := w.start()
	for _, name := range []string{"a", "b", "c", "d"} {
		w.submit(name, behindSemaphore)
	}
	w.awaitQueued("0/0", "a", "b", "c", "d")
	w.setSlots("2")
	c.onlyRunning("a", "b")

	// A bad edit fails nobody who waits.
	w.setSlots("two")
	w.awaitQueued(`"slots" whose value is not a whole number`, "c", "d")
	w.setSlots("1")
	w.awaitQueued("0/1", "c", "d")
	w.drive("a")
	c.onlyRunning("b")
	w.drive("b")
	c.onlyRunning("c")
	if reads := c.seen("GET configmaps"); slices.ContainsFunc(reads, func(get call) bool { return get.name == "sizes" }) {
		t.Errorf("the size was read as well as watched: %v", reads)
	}
}

func TestClaimThatCanNeverBeGrantedEndsTheWorkflow(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	_, err := w.core.ConfigMaps(w.namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "empty"}}, metav1.CreateOptions{})
	w.must(err)
	for name, tc := range map[string]struct{ body, want string }{
		"no-map":   {behindSemaphore, "sizes does not exist"},
		"no-key":   {strings.Replace(behindSemaphore, "sizes", "empty", 1), `has no key "slots"`},
		"bad-name": {strings.Replace(behindSemaphore, "sizes", "No_Name", 1), "No_Name"},
		"step":     {oneStep + "\n    " + slotOfSizes, "sizes does not exist"},
		"own":      {oneStep + "\n    " + theDoor + "\n  " + theDoor, "held by the workflow itself"},
	} {
		w.submit(name, tc.body)
		w.await(name+" to end", func() bool { return w.get(name).Status.Phase.Finished() })
		w.contains(w.get(name).Status.Message, tc.want)
	}
	w.submit("around", `
spec:
  entrypoint: main
  templates:
  - {name: main, steps: [[{name: a, template: work}]], retryStrategy: {limit: 0}, synchronization: {mutexes: [{name: hatch}]}}`+
		workTemplate+"\n    synchronization: {mutexes: [{name: hatch}]}")
	w.awaitNodeMessage("around", "held by a template around this step")
	w.ends("around", workflow.Failed)
	w.createdOnce(0, c)
}

func TestOfTwoWorkflowsThatNestMutexesInOppositeOrderOneGoesOn(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	const nested = `
spec:
  entrypoint: main
  synchronization: {mutexes: [{name: %s}]}
  templates:
  - {name: main, steps: [[{name: first, template: work}], [{name: second, template: locked}]]}
  - {name: locked, synchronization: {mutexes: [{name: %s}]}, container: {image: busybox, command: ["true"]}}` + workTemplate
	w.submit("wf", fmt.Sprintf(nested, "a", "b"))
	w.submit("late", fmt.Sprintf(nested, "b", "a"))
	closing := w.awaitPods("late", 1)[0].Name
	w.exit(w.awaitPods("wf", 1)[0].Name, 0)
	w.awaitNodeMessage("wf", "Waiting for")
	c.restart()

	w.exit(closing, 0)
	w.awaitNodeMessage("late", fmt.Sprintf("deadlock: this step waits for mutex %s/Mutex/a, whose holder waits for %[1]s/Mutex/b", w.namespace))
	w.drive("wf")
}

func TestSemaphoreThatMayNotBeWatchedSaysSo(t *testing.T) {
	w := newWorld(t)
	w.setSlots("1")
	c := w.start()
	forbidden := refuse(apierrors.NewForbidden(corev1.Resource("configmaps"), "sizes", errors.New("no such right")))
	c.inject("LIST configmaps", forbidden)
	c.inject("WATCH configmaps", forbidden)
	w.submit("wf", behindSemaphore)
	w.awaitQueued("no such right", "wf")
	c.inject("LIST configmaps", nil)
	c.inject("WATCH configmaps", nil)
	w.drive("wf")
}

func TestDeletionGivesBackALockAndAPlaceInItsQueue(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("holder", behindMutex)
	c.onlyRunning("holder")
	w.submit("a", behindMutex)
	w.submit("b", behindMutex)
	w.awaitQueued("Mutex/door", "a", "b")
	w.remove("a")
	w.remove("holder")
	w.drive("b")
	w.createdOnce(2, c)
}

func TestSuspendedWaiterLetsOthersPass(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("holder", behindMutex)
	c.onlyRunning("holder")
	w.submit("wf", atPriority(behindMutex, 5))
	w.submit("behind", behindMutex)
	w.awaitQueued("Mutex/door", "wf", "behind")
	w.patch("wf", `{"spec": {"suspend": true}}`)
	w.await("the claim to be withdrawn", func() bool { return c.lockGauge("argo_workflows_locks_pending") == 1 })
	w.drive("holder")
	w.drive("behind")
	w.patch("wf", `{"spec": {"suspend": false}}`)
	w.drive("wf")
}

func TestRetriedWorkflowQueuesAgain(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", behindMutex)
	w.exit(w.awaitPods("wf", 1)[0].Name, 1)
	w.awaitRelease()
	w.submit("holder", behindMutex)
	w.awaitPods("holder", 1)
	w.retryByHand()
	w.awaitQueued("Mutex/door", "wf")
	w.awaitPods("wf", 0)
	c.onlyRunning("holder")
	w.drive("holder")
	w.drive("wf")
}

func TestLostRepliesNeverExceedASemaphoreOfSteps(t *testing.T) {
	w := newWorld(t)
	w.setSlots("2")
	c := w.start()
	c.inject("PUT workflows", everyOther(loseReply))
	names := []string{"a", "b", "c"}
	for _, name := range names {
		w.submit(name, loopOf(3)+"\n    "+slotOfSizes)
	}
	for left := 9; left > 0; left-- {
		var running []corev1.Pod
		w.await("every slot to be in use", func() bool {
			list, err := w.pods.List(t.Context(), metav1.ListOptions{})
			w.must(err)
			running = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
			return len(running) >= min(left, 2)
		})
		if len(running) > 2 {
			t.Fatalf("%d steps run at once", len(running))
		}
		w.exit(running[0].Name, 0)
	}
	for _, name := range names {
		w.ends(name, workflow.Succeeded)
	}
	w.createdOnce(9, c)
}

func TestHoldingsOfArgosControllerAreRespected(t *testing.T) {
	for format, holder := range map[string]string{"current": "%s/holder", "before v3.6": "%.0sholder"} {
		t.Run(format, func(t *testing.T) {
			w := newWorld(t)
			w.submit("holder", fmt.Sprintf(`
spec:
  entrypoint: pause
  synchronization: {mutexes: [{name: door}]}
  templates: [{name: pause, suspend: {}}]
status:
  phase: Running
  startedAt: "2024-01-01T00:00:00Z"
  nodes: {holder: {id: holder, name: holder, displayName: holder, type: Suspend, templateName: pause, phase: Running, startedAt: "2024-01-01T00:00:00Z"}}
  synchronization: {mutex: {holding: [{mutex: %s/Mutex/door, holder: %s}]}}`, w.namespace, fmt.Sprintf(holder, w.namespace)))
			w.patch("holder", `{"status": {"progress": "0/1"}}`) // a controller's status comes after the create
			w.submit("a", atPriority(behindMutex, 5))
			c := w.start()
			w.awaitQueued("Mutex/door", "a")
			c.onlyRunning()
			w.patch("holder", `{"status": {"nodes": {"holder": {"phase": "Succeeded", "finishedAt": "2024-01-01T00:01:00Z"}}}}`)
			w.ends("holder", workflow.Succeeded)
			w.drive("a")
		})
	}
}

func TestParallelismFollowsTheConfigMapAndTheNamespacesLabel(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("early", oneStep)
	c.onlyRunning("early")
	w.configure(map[string]string{"parallelism": "2"})
	w.await("the limit", func() bool { return c.locks.Limited(w.namespace) })
	for _, name := range []string{"a", "b", "c", "d"} {
		w.submit(name, oneStep)
		w.await(name+" to have a phase", func() bool { return w.get(name).Status.Phase != "" })
	}
	w.awaitQueued(reason.Postponed.Message(), "b", "c", "d")
	c = c.restart()
	c.onlyRunning("early", "a")
	c.awaitMetric("workflows_postponed", "", 3)

	w.configure(map[string]string{"namespaceParallelism": "3"})
	c.onlyRunning("early", "a", "b")
	label := fmt.Appendf(nil, `{"metadata": {"labels": {%q: "4"}}}`, workflow.LabelParallelismLimit)
	_, err := w.core.Namespaces().Patch(t.Context(), w.namespace, types.MergePatchType, label, metav1.PatchOptions{})
	w.must(err)
	c.onlyRunning("early", "a", "b", "c")
	w.drive("early")
	c.onlyRunning("a", "b", "c", "d")
}

func TestControllerRunsWithoutTheRightToListNamespaces(t *testing.T) {
	w := newWorld(t)
	c := w.prepare()
	// A request outside any namespace has no resource in its kind.
	forbidden := refuse(apierrors.NewForbidden(corev1.Resource("namespaces"), "", errors.New("no such right")))
	for _, kind := range []string{"LIST ", "WATCH "} {
		c.inject(kind, func(request *http.Request, send sender) (*http.Response, error) {
			if strings.HasSuffix(request.URL.Path, "/namespaces") {
				return forbidden(request, send)
			}
			return send()
		})
	}
	c.launch()
	c.awaitLog("Namespaces may not be listed")
	w.submit("wf", behindMutex)
	w.drive("wf")
}
