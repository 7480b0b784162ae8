package podcontrol

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/workflow"
)

// bench is one workflow's pods in a cache that the test fills.
type bench struct {
	Service
	t         *testing.T
	reconcile state.Reconcile
	memory    Memory
}

func newBench(t *testing.T, nodes workflow.Nodes) *bench {
	return &bench{
		t: t, Service: Service{Cache: cache.NewIndexer(cache.MetaNamespaceKeyFunc, indexes.Pods()), Changes: &Changes{}},
		reconcile: state.Reconcile{
			Name: cache.NewObjectName("ns", "wf"), UID: "1", Facts: &state.Facts{},
			Version: &stored.Version{Workflow: &workflow.Workflow{Status: workflow.Status{Nodes: nodes}}},
		},
	}
}

func newPod(name string, uid types.UID) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: name, UID: uid, ResourceVersion: string(uid),
		Labels:      map[string]string{workflow.LabelWorkflow: "wf", workflow.LabelWorkflowUID: "1"},
		Annotations: map[string]string{workflow.AnnotationNodeID: name},
	}}
}

// event changes the cache, and then does what the handler does.
func (b *bench) event(change func(any) error, pod *corev1.Pod) {
	if err := change(pod); err != nil {
		b.t.Fatal(err)
	}
	b.Changes.Add(pod)
}

func (b *bench) gather() (p *Pods, hash uint64) {
	p = b.Begin(&b.reconcile, &b.memory, clock.RealClock{})
	p.Input.Pods, hash = p.Gather()
	p.NoteExisting()
	return p, hash
}

func TestAPodIsReadLiveOnlyOnceTheCacheStandsStill(t *testing.T) {
	b := newBench(t, workflow.Nodes{"wf": {ID: "wf", Type: workflow.NodePod, Phase: workflow.Pending}})
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	b.Core = corev1client.NewForConfigOrDie(&rest.Config{Host: server.URL})
	p, _ := b.gather()
	p.record([]*corev1.Pod{newPod("wf", "")}, []createOutcome{{resourceVersion: "9"}})
	p.Input.Now = time.Now()
	for i, version := range []string{"2", "3", "3"} {
		p.cacheVersion, p.Input.Now = version, p.Input.Now.Add(cachePatience)
		if read, err := p.Fetch(t.Context(), "wf"); err != nil || read != (i == 2) {
			t.Errorf("look %d: read is %t, %v", i, read, err)
		}
	}
}

func TestALaggingCacheDoesNotHideAPodBehindTheOneThatItReplaced(t *testing.T) {
	for _, others := range [][]string{nil, {"other"}} {
		b := newBench(t, workflow.Nodes{"wf": {ID: "wf", Type: workflow.NodePod, Phase: workflow.Pending, RestartingPodUID: "former"}})
		b.event(b.Cache.Add, newPod("wf", "former"))
		for _, name := range others {
			b.event(b.Cache.Add, newPod(name, "2"))
		}
		p, _ := b.gather()
		if p.Input.Pods["wf"] == nil || p.Facts.Created["wf"] {
			t.Fatal("the former pod must stay in sight until it has gone, and not count as created")
		}

		p.record([]*corev1.Pod{newPod("wf", "")}, []createOutcome{{resourceVersion: "9"}})
		for range 2 {
			if p, _ = b.gather(); p.Input.Pods["wf"] != nil || !p.Facts.Created["wf"] {
				t.Error("the new pod is forgotten, so a halt would end its step while it runs")
			}
		}
	}
}

func TestAReconcileIsToldWhichPodsHaveChanged(t *testing.T) {
	b := newBench(t, nil)
	for _, name := range []string{"same", "changed", "gone"} {
		b.event(b.Cache.Add, newPod(name, "1"))
	}
	p, first := b.gather()
	if changed := p.TakeChanged(); changed != nil {
		t.Errorf("at first all must count as changed, not %v", changed)
	}
	foreign := newPod("foreign", "5")
	foreign.Labels[workflow.LabelWorkflowUID] = "another"
	b.event(b.Cache.Add, foreign)
	if p, hash := b.gather(); hash != first || len(p.TakeChanged()) > 0 {
		t.Error("another workflow's pod counts as a change")
	}

	b.event(b.Cache.Update, newPod("changed", "2"))
	b.event(b.Cache.Delete, newPod("gone", "3"))
	b.gather() // a reconcile that does not step
	b.event(b.Cache.Add, newPod("new", "4"))
	p, hash := b.gather()
	names, changed := slices.Sorted(maps.Keys(p.Input.Pods)), sets.List(p.TakeChanged())
	if !slices.Equal(names, []string{"changed", "new", "same"}) || !slices.Equal(changed, []string{"changed", "gone", "new"}) || hash == first {
		t.Errorf("the pods are %v, of which %v have changed", names, changed)
	}

	b.Changes.Forget(b.reconcile.Name)
	b.event(b.Cache.Delete, newPod("new", "6"))
	if p, _ := b.gather(); p.Input.Pods["new"] != nil || p.TakeChanged() != nil {
		t.Error("a change that was not queued is missed")
	}
}
