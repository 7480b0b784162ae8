package queue

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

var plane *controlplane.ControlPlane

func TestMain(m *testing.M) { os.Exit(clustertest.Main(m, controlplane.Options{}, &plane)) }

const ownerUID types.UID = "owner"

const burst = 1000

// bench has real pods, and an index and a view of their workflow that lag as a test says.
type bench struct {
	*testing.T
	*PodCleanup
	name         cache.ObjectName
	pods         corev1client.PodInterface
	cached, live *metav1.ObjectMeta
	liveReads    int
	released     []Path
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, name: cache.NewObjectName(clustertest.Namespace(t, plane.Config()), "wf")}
	client, err := corev1client.NewForConfig(plane.Config())
	b.must(err)
	b.pods = client.Pods(b.name.Namespace)
	b.PodCleanup = NewPodCleanup(PodCleanupConfig{
		Config: testConfig(1), Client: client, Pods: cache.NewIndexer(cache.MetaNamespaceKeyFunc, indexes.Pods()), Owners: b,
		RateLimit: rate.NewLimiter(1e-6, burst), Released: func(path Path) { b.released = append(b.released, path) },
	})
	t.Cleanup(b.tasks.keys.ShutDown)
	return b
}

func (b *bench) Cached(cache.ObjectName) *metav1.ObjectMeta { return b.cached }

func (b *bench) Live(context.Context, cache.ObjectName) (*metav1.ObjectMeta, error) {
	b.liveReads++
	return b.live, nil
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// create makes a held pod of the run "1" that the index does not know of.
func (b *bench) create(name string, owner types.UID, otherFinalizers ...string) *corev1.Pod {
	pod, err := b.pods.Create(b.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Finalizers: append([]string{workflow.PodFinalizer}, otherFinalizers...),
			Labels:      map[string]string{workflow.LabelWorkflow: "wf", workflow.LabelWorkflowUID: string(owner), workflow.LabelCompleted: "false"},
			Annotations: map[string]string{workflow.AnnotationRun: "1"},
		},
		Spec: corev1.PodSpec{NodeName: "node-1", Containers: []corev1.Container{{Name: "main", Image: "busybox"}}},
	}, metav1.CreateOptions{})
	b.must(err)
	return pod
}

func (b *bench) index(pod *corev1.Pod) { b.must(b.config.Pods.Add(pod)) }

func (b *bench) get(name string) *corev1.Pod {
	pod, err := b.pods.Get(b.Context(), name, metav1.GetOptions{})
	b.must(err)
	return pod
}

func (b *bench) destroy(name string) {
	_, err := b.pods.Patch(b.Context(), name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	b.must(errors.Join(err, b.pods.Delete(b.Context(), name, *metav1.NewDeleteOptions(0))))
}

// drain works through the queue, in which nothing may fail, and checks all that has been released.
func (b *bench) drain(want ...Path) {
	b.Helper()
	for keys := b.tasks.keys.(interface{ Len() int }); keys.Len() > 0; {
		key, _ := b.tasks.keys.Get()
		b.tasks.work(b.Context(), key, func(ctx context.Context, t task) error {
			if err := b.process(ctx, t); err != nil {
				b.Errorf("%s: %v", t, err)
			}
			return nil
		})
	}
	if slices.Sort(b.released); !slices.Equal(b.released, want) {
		b.Errorf("released by %v, want %v", b.released, want)
	}
}

func (b *bench) held(name string) bool {
	return slices.Contains(b.get(name).Finalizers, workflow.PodFinalizer)
}

type deleted struct {
	name  cache.ObjectName
	nodes workflow.Nodes
	err   error
}

func (d deleted) Meta() *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Namespace: d.name.Namespace, Name: d.name.Name, UID: ownerUID, Annotations: map[string]string{workflow.AnnotationRun: "1"}}
}

func (d deleted) Nodes(context.Context) (workflow.Nodes, error) { return d.nodes, d.err }

func TestReleaseRemovesOurFinalizerAloneAndOnce(t *testing.T) {
	b := newBench(t)
	pod := b.create("pod", ownerUID, "example.com/a", "example.com/b")
	for range 2 {
		b.Release(pod)
		b.drain(PathRecorded)
	}
	if pod = b.get("pod"); !slices.Equal(pod.Finalizers, []string{"example.com/a", "example.com/b"}) || pod.Labels[workflow.LabelCompleted] != "true" {
		t.Errorf("finalizers %v, labels %v", pod.Finalizers, pod.Labels)
	}
}

func TestReleaseSparesAPodThatTookTheName(t *testing.T) {
	for _, host := range []string{"node-1", ""} {
		b := newBench(t)
		gone, replaced := b.create("gone", ownerUID), b.create("replaced", ownerUID)
		b.destroy("gone")
		b.destroy("replaced")
		b.create("replaced", ownerUID)

		gone.Spec.NodeName, replaced.Spec.NodeName = host, host
		b.Release(gone)
		b.Release(replaced)
		b.drain()
		if pod := b.get("replaced"); !b.held("replaced") || pod.DeletionTimestamp != nil || pod.Spec.ActiveDeadlineSeconds != nil {
			t.Errorf("host %q: the new pod was touched: %v", host, pod)
		}
	}
}

func TestKillCommandSparesAPodThatTookTheName(t *testing.T) {
	b := newBench(t)
	var told []string
	b.config.Exec = func(_ context.Context, pod *corev1.Pod, _ string, _ []string) error {
		told = append(told, pod.Name)
		return nil
	}
	for _, name := range []string{"replaced", "kept"} {
		pod := b.create(name, ownerUID)
		pod.Annotations[workflow.AnnotationKillCommand+"main"] = `["kill", "1"]`
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
		b.index(pod)
		b.Release(pod)
	}
	b.destroy("replaced")
	b.create("replaced", ownerUID)
	b.drain(PathRecorded)
	if !slices.Equal(told, []string{"kept"}) {
		t.Errorf("kill commands went to %v", told)
	}
}

func TestAPodKeepsItsNameWhileItsKillCommandIsUnderWay(t *testing.T) {
	b := newBench(t)
	pod := b.create("pod", ownerUID)
	pod.Annotations[workflow.AnnotationKillCommand+"main"] = `["kill", "1"]`
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	b.index(pod)
	releasing := task{kind: releasePod, workflow: b.name, owner: ownerUID, release: release{pod: "pod", uid: pod.UID}}
	heldMeanwhile := false
	b.config.Exec = func(ctx context.Context, _ *corev1.Pod, _ string, _ []string) error {
		b.must(b.releasePod(ctx, releasing))
		heldMeanwhile = b.held("pod")
		return nil
	}
	b.must(b.stopPod(b.Context(), releasing))
	b.must(b.releasePod(b.Context(), releasing))
	if !heldMeanwhile || b.held("pod") {
		t.Errorf("it had its finalizer during the command: %t, and after it: %t", heldMeanwhile, b.held("pod"))
	}
}

func TestReleaseDoesNotFailAPodForItsCourier(t *testing.T) {
	var (
		waiting   = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}
		running   = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
		succeeded = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
	)
	for name, test := range map[string]struct {
		courier, proxy, other corev1.ContainerState
		// deadline is the least that the pod must get, and less than a minute below the most. 0 is none.
		deadline int64
	}{
		"it has ended, and the status lags":    {courier: running, proxy: succeeded, other: succeeded},
		"it has yet to start":                  {courier: waiting, proxy: succeeded, other: succeeded, deadline: 60 + maxKillGrace},
		"a sidecar has taken its kill command": {courier: running, proxy: running, other: succeeded, deadline: 60 + 30},
		"a sidecar has no kill command":        {courier: running, proxy: succeeded, other: running, deadline: 1},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			pod := b.create("pod", ownerUID)
			pod.Annotations[workflow.AnnotationKillCommand+workflow.CourierContainer] = `["dismiss"]`
			pod.Annotations[workflow.AnnotationKillCommand+"proxy"] = `["quit"]`
			pod.Status.StartTime = new(metav1.NewTime(time.Now().Add(-time.Minute)))
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{
				{Name: "main", State: succeeded}, {Name: "other", State: test.other},
				{Name: "proxy", State: test.proxy}, {Name: workflow.CourierContainer, State: test.courier},
			}
			b.index(pod)
			dismissed := false
			b.config.Exec = func(_ context.Context, _ *corev1.Pod, container string, _ []string) error {
				if container != workflow.CourierContainer {
					return nil
				}
				dismissed = true
				return errors.New("container not found")
			}
			b.Release(pod)
			b.drain(PathRecorded)
			deadline := ptr.Deref(b.get("pod").Spec.ActiveDeadlineSeconds, 0)
			if deadline < test.deadline || deadline >= test.deadline+60 || (deadline == 0) != (test.deadline == 0) {
				t.Errorf("the deadline is %d s, want %d", deadline, test.deadline)
			}
			if dismissed != (test.courier.Running != nil) {
				t.Errorf("the courier was dismissed: %t", dismissed)
			}
		})
	}
}

func TestDeletionFallsBackToNodesOnlyForWhatTheIndexMisses(t *testing.T) {
	b := newBench(t)
	b.index(b.create("wf-work-1", ownerUID))
	b.create("wf-work-2", ownerUID)
	b.create("wf-work-3", "successor")
	nodes := workflow.Nodes{"wf": {ID: "wf", Type: workflow.NodeSteps}}
	for _, id := range []string{"wf-1", "wf-2", "wf-3", "wf-4"} { // the last has no pod
		nodes[id] = &workflow.Node{ID: id, Type: workflow.NodePod, TemplateName: "work"}
	}
	b.WorkflowDeleted(deleted{name: b.name, nodes: nodes})
	b.drain(PathFallback, PathIndex)
	if b.held("wf-work-1") || b.held("wf-work-2") || !b.held("wf-work-3") {
		t.Error("want the first two pods released, and the successor's held")
	}
	if spent := burst - int(b.config.RateLimit.Tokens()); spent != 6 {
		t.Errorf("spent %d of the burst, want a read of the workflow, 3 of pods and 2 patches", spent)
	}
}

func TestDeletionFallsBackPastAnIndexedPodOfAnEarlierRun(t *testing.T) {
	b := newBench(t)
	earlier := b.create("wf-work-1", ownerUID)
	earlier.Annotations[workflow.AnnotationRun] = "0"
	b.index(earlier)
	b.destroy("wf-work-1")
	b.create("wf-work-1", ownerUID)
	b.WorkflowDeleted(deleted{name: b.name, nodes: workflow.Nodes{"wf-1": {ID: "wf-1", Type: workflow.NodePod, TemplateName: "work"}}})
	b.drain(PathFallback)
	if b.held("wf-work-1") {
		t.Error("the retry's pod is still held")
	}
}

func TestDeletionFallsBackPastAnIndexedPodThatWasReplaced(t *testing.T) {
	for _, stillNamed := range []bool{true, false} {
		b := newBench(t)
		former := b.create("wf-work-1", ownerUID)
		former.Annotations[workflow.AnnotationNodeID] = "wf-1"
		b.index(former)
		node := &workflow.Node{ID: "wf-1", Type: workflow.NodePod, TemplateName: "work"}
		if stillNamed {
			node.RestartingPodUID = string(former.UID)
			b.markQueued(former.UID) // its removal has been asked for, so no patch finds the other pod
		}
		b.destroy("wf-work-1")
		b.create("wf-work-1", ownerUID)
		b.WorkflowDeleted(deleted{name: b.name, nodes: workflow.Nodes{"wf-1": node}})
		b.drain(PathFallback)
	}
}

func TestOrphanCheckFindsWhatUnreadableNodesHid(t *testing.T) {
	b := newBench(t)
	late := b.create("late", ownerUID)
	b.WorkflowDeleted(deleted{name: b.name, err: errors.New("corrupt")})
	b.drain()
	if b.liveReads > 0 {
		t.Error("read a workflow that has no pod to release")
	}

	b.index(late)
	b.CheckOwner(b.name, ownerUID)
	b.drain(PathOrphan)
	if b.liveReads != 1 {
		t.Errorf("confirmed the deletion with %d reads", b.liveReads)
	}
}

// hookedIndex calls a function after each query.
type hookedIndex struct {
	cache.Indexer
	after func()
}

func (h hookedIndex) ByIndex(index, key string) ([]any, error) {
	defer h.after()
	return h.Indexer.ByIndex(index, key)
}

func TestPodCachedWhileADeletionIsResolvedIsNotMissed(t *testing.T) {
	b := newBench(t)
	late := b.create("late", ownerUID)
	var arrived bool
	b.config.Pods = hookedIndex{b.config.Pods, func() {
		if !arrived { // as its event, on another worker
			arrived = true
			b.index(late)
			b.must(b.process(t.Context(), task{kind: checkOwner, workflow: b.name, owner: ownerUID}))
		}
	}}
	b.WorkflowDeleted(deleted{name: b.name})
	b.drain(PathOrphan)
}

func TestOrphanCheck(t *testing.T) {
	finished := func(run string) *metav1.ObjectMeta {
		return &metav1.ObjectMeta{
			UID: ownerUID, Labels: map[string]string{workflow.LabelCompleted: "true"}, Annotations: map[string]string{workflow.AnnotationRun: run},
		}
	}
	running, successor := &metav1.ObjectMeta{UID: ownerUID}, &metav1.ObjectMeta{UID: "successor"}
	for name, test := range map[string]struct {
		cached, live      *metav1.ObjectMeta
		reads             int
		released, stopped bool
	}{
		"running":                   {cached: running},
		"not yet cached":            {live: running, reads: 1},
		"cached as its predecessor": {cached: &metav1.ObjectMeta{UID: "predecessor"}, live: running, reads: 1},
		"retried since":             {cached: finished("0"), live: running, reads: 1},
		"retried before any start":  {cached: finished(""), live: running, reads: 1},
		"absent":                    {reads: 1, released: true},
		"replaced":                  {cached: successor, live: successor, reads: 1, released: true},
		"being deleted":             {cached: &metav1.ObjectMeta{UID: ownerUID, DeletionTimestamp: new(metav1.Now())}, released: true},
		"finished":                  {cached: finished("1"), released: true, stopped: true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.cached, b.live = test.cached, test.live
			b.index(b.create("a", ownerUID))
			b.index(b.create("b", ownerUID))
			var want []Path
			if test.released {
				want = []Path{PathOrphan, PathOrphan}
			}
			b.CheckOwner(b.name, ownerUID)
			b.drain(want...)
			if stopped := b.get("a").Spec.ActiveDeadlineSeconds != nil; b.liveReads != test.reads || b.held("a") == test.released || stopped != test.stopped {
				t.Errorf("%d live reads, held %t, stopped %t", b.liveReads, b.held("a"), stopped)
			}
		})
	}
}

func TestCleanupPodIsKeptWhileTheCacheLacksItsWorkflowsDeletion(t *testing.T) {
	b := newBench(t)
	b.cached = &metav1.ObjectMeta{UID: ownerUID, Labels: map[string]string{workflow.LabelCompleted: "true"}, Finalizers: []string{workflow.OnDeleteFinalizer}}
	b.live = b.cached.DeepCopy()
	b.live.DeletionTimestamp = new(metav1.Now())
	pod := b.create("cleanup", ownerUID)
	pod.Labels[workflow.LabelDetached] = workflow.DetachedForCleanup
	b.index(pod)
	b.CheckOwner(b.name, ownerUID)
	b.drain()

	b.cached = b.live.DeepCopy()
	b.cached.Finalizers = []string{metav1.FinalizerDeleteDependents}
	b.CheckOwner(b.name, ownerUID)
	b.drain(PathOrphan)
}
