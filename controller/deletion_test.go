package controller

import (
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestDeletedWorkflowsPodsAreFoundInTheIndex(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", loopOf(3))
	w.await("three pod events", func() bool { return c.metric("event_handler_duration_seconds", "pods") == 3 })
	c.awaitIdle("pod_cleanup")
	c.withhold("pods") // no pod event can bring on the orphan check

	w.remove("wf")
	c.released(queue.PathIndex, 3)
	w.awaitRelease()
	if reads := c.seen("GET pods"); len(reads) > 0 {
		t.Errorf("read %d pods that were in the index", len(reads))
	}
}

func TestDeletedWorkflowsPodsAreFoundInItsNodesWhenTheIndexLags(t *testing.T) {
	for field, manifest := range map[string]string{"nodes": loopOf(2), "compressedNodes": bulky(strings.Repeat("x", 150<<10), 8, "")} {
		t.Run(field, func(t *testing.T) {
			w := newWorld(t)
			c := w.start()
			c.withhold("pods")
			w.submit("wf", manifest)
			w.awaitPods("wf", 2)
			w.contains(w.raw("wf"), `"`+field+`":`)

			w.remove("wf")
			c.released(queue.PathFallback, 2)
			w.awaitRelease()
		})
	}
}

func TestDeletionsWhileNoControllerRanAreFoundByTheOrphanCheck(t *testing.T) {
	w := newWorld(t)
	first := w.start()
	for _, name := range []string{"one", "two", "kept"} {
		w.submit(name, loopOf(3))
		w.awaitPods(name, 3)
	}
	first.stop()
	w.remove("one")
	w.remove("two")

	second := w.start()
	second.released(queue.PathOrphan, 6)
	second.awaitCachedPods(3)
	var owners []string
	for _, read := range second.seen("GET workflows") {
		owners = append(owners, read.name)
	}
	if slices.Sort(owners); !slices.Equal(owners, []string{"one", "two"}) {
		t.Errorf("read the workflows %v live, want each deleted one once", owners)
	}
}

func TestExpiredWatchLeadsToARelistAndATombstone(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.withhold("pods")
	w.submit("wf", loopOf(2))
	w.awaitPods("wf", 2)
	w.await("the nodes to be cached", func() bool {
		return len(stored.Cached(c.informers.workflows.GetStore(), w.key("wf")).Status) > 0
	})

	c.expire()
	w.remove("wf") // this event is lost
	w.submit("later", oneStep)
	c.released(queue.PathFallback, 2)
	w.awaitPods("later", 1)
}

func TestForegroundDeletionCompletes(t *testing.T) {
	t.Parallel()
	w := worldOn(t, clustertest.Start(t, controlplane.Options{}))
	c := w.start()
	w.submit("wf", loopOf(3))
	w.awaitPods("wf", 3)

	w.must(w.workflows.Delete(t.Context(), "wf", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	w.await("the workflow to go", func() bool {
		_, err := w.workflows.Get(t.Context(), "wf")
		return apierrors.IsNotFound(err)
	})
	w.awaitPods("wf", 0)
	w.createdOnce(3, c)
}

func TestReusedNameReleasesTheOldPodsAndKeepsTheNew(t *testing.T) {
	for name, missTheDeletion := range map[string]bool{"seen as a deletion": false, "seen as an update": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c := w.start()
			w.submit("wf", loopOf(2))
			c.awaitCachedPods(2)
			if missTheDeletion {
				c.expire()
			}
			w.remove("wf")
			w.submit("wf", oneStep)

			w.await("two releases", func() bool { return c.metric("pods_released_total", "") == 2 })
			w.awaitPods("wf", 3)
			c.awaitCachedPods(1)
			c.awaitIdle("pod_cleanup")
			uid := w.get("wf").UID
			for _, pod := range w.podsOf("wf") {
				if isNew := workflow.OwnerUID(&pod) == uid; held(pod) != isNew {
					t.Errorf("pod %s: new is %t, held is %t", pod.Name, isNew, held(pod))
				}
			}
			w.exit("wf", 0)
			w.ends("wf", workflow.Succeeded)
		})
	}
}

func TestPodOfAnEarlierWorkflowIsNotTakenForOurs(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("wf", oneStep)
	old := w.awaitPods("wf", 1)[0]
	w.exit("wf", 1)
	w.ends("wf", workflow.Failed)
	w.remove("wf")

	w.submit("wf", oneStep)
	w.awaitNodeMessage("wf", "not this workflow's")
	w.deletePod("wf")
	w.await("a new pod", func() bool { pods := w.podsOf("wf"); return len(pods) == 1 && pods[0].UID != old.UID })
	w.drive("wf")
}

func TestWorkflowsRunWhileEveryCleanupCallHangs(t *testing.T) {
	w := newWorld(t)
	c := w.start(func(o *Options) { o.PodCleanupWorkers, o.WorkflowWorkers = 2, 1 })
	c.inject("PATCH pods", hang)
	w.submit("doomed", loopOf(4))
	c.awaitCachedPods(4)
	w.remove("doomed")
	c.awaitCalls("PATCH pods", 2)

	w.submit("wf", threeSteps)
	w.drive("wf")
	c.awaitCachedPods(7)
	if depth := c.metric("queue_depth", "pod_cleanup"); depth == 0 {
		t.Error("the cleanup queue shows no backlog")
	}

	c.stop()
	w.start().released(queue.PathOrphan, 7)
}

func TestCleanupHasARateLimitOfItsOwn(t *testing.T) {
	w := newWorld(t)
	c := w.start(func(o *Options) { o.PodCleanupQPS, o.PodCleanupBurst = 1e-4, 2 })
	w.submit("wf", loopOf(5))
	w.drive("wf")
	w.await("two releases", func() bool { return c.metric("pods_released_total", "") >= 2 })

	w.submit("later", threeSteps)
	w.drive("later")
	if patches := len(c.seen("PATCH pods")); patches != 2 {
		t.Errorf("made %d patches with a burst of 2", patches)
	}
}
