package controller

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/memo"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

func memoizedIn(cache string) string {
	return "\n    memoize: {key: same, maxAge: '', cache: {configMap: {name: " + cache + "}}}"
}

func (w *world) dataOf(configMap string) map[string]string {
	w.Helper()
	got, err := w.core.ConfigMaps(w.namespace).Get(w.Context(), configMap, metav1.GetOptions{})
	w.must(err)
	return got.Data
}

func TestMemoizedStepRunsOnceEvenIfSavingFailsAtFirst(t *testing.T) {
	w := installedWorld(t)
	c := w.start()
	c.inject("POST configmaps", everyOther(unavailable))
	twice := `
spec:
  entrypoint: main
  templates:` + workTemplate + `
  - {name: main, steps: [[{name: a, template: costly}], [{name: b, template: costly}]]}
  - name: costly
    outputs: {parameters: [{name: out, valueFrom: {expression: "'computed'"}}]}
    steps: [[{name: run, template: work}]]` + memoizedIn("results")
	w.submit("first", twice)
	w.drive("first")
	w.submit("second", twice)
	w.ends("second", workflow.Succeeded)
	w.createdOnce(1, c)
	w.contains(w.dataOf("results")["same"], `"nodeID":"first-`, `"outputs":{"parameters":[{"name":"out","value":"computed"`, `"creationTimestamp":"`, `"lastHitTimestamp":"`)
}

func TestArgosCacheEntryIsAHit(t *testing.T) {
	w := installedWorld(t)
	_, err := w.core.ConfigMaps(w.namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "results", Labels: map[string]string{workflow.LabelConfigMapType: "Cache"}},
		Data: map[string]string{"same": `{"nodeID":"old-1","outputs":{"parameters":[{"name":"out","value":"from-argo"}]},"novel":1,` +
			`"creationTimestamp":"2020-01-01T00:00:00Z","lastHitTimestamp":"2020-01-02T00:00:00Z"}`},
	}, metav1.CreateOptions{})
	w.must(err)
	w.start()
	w.submit("wf", oneStep+memoizedIn("results"))
	w.ends("wf", workflow.Succeeded)
	w.contains(w.raw("wf"), "from-argo", `"hit":true`)
	if entry := w.dataOf("results")["same"]; strings.Contains(entry, "2020-01-02") {
		t.Errorf("the hit was not noted: %s", entry)
	} else {
		w.contains(entry, `"novel":1`, "2020-01-01")
	}
}

func TestOnlyCachesCanBeUsedAsCaches(t *testing.T) {
	w := installedWorld(t)
	const private = `{"nodeID":"x","outputs":{"result":"private"}}`
	w.addRepositories(w.namespace, "plain", "", map[string]string{"same": private})
	c := w.start()
	for cache, words := range map[string]string{"plain": "lacks the label", DefaultOptions().ConfigMap: "settings", lookup.RepositoriesMap: "settings"} {
		w.submit(cache, oneStep+memoizedIn(cache))
		w.awaitRefusal(cache, words)
		if strings.Contains(w.raw(cache), "private") {
			t.Errorf("a workflow has read %s", cache)
		}
		err := c.reconciler.Memos.Save(t.Context(), w.namespace, cache, []plan.CacheEntry{{MemoKey: facts.MemoKey{Key: "same"}, NodeID: "n"}}, time.Now())
		if !errors.Is(err, memo.ErrUnusable) {
			t.Errorf("saving to %s gave %v", cache, err)
		}
	}
	if _, err := w.core.ConfigMaps(w.namespace).Get(t.Context(), DefaultOptions().ConfigMap, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("reading the controller's config map gave %v", err)
	}
	if got := w.dataOf("plain")["same"]; got != private {
		t.Errorf("a workflow has written %s", got)
	}
}

func TestFullCacheDropsWhatWasHitLongestAgo(t *testing.T) {
	w := newWorld(t)
	caches, now := memo.New(w.core.ConfigMaps(w.namespace)), time.Now()
	sized := func(key string, size int) plan.CacheEntry {
		return plan.CacheEntry{MemoKey: facts.MemoKey{Key: key}, NodeID: "n", Outputs: &workflow.Outputs{Result: new(strings.Repeat("x", size))}}
	}
	save := func(memories ...plan.CacheEntry) error {
		now = now.Add(time.Hour)
		return caches.Save(t.Context(), w.namespace, "results", memories, now)
	}
	for _, key := range []string{"a", "b", "c"} {
		w.must(save(sized(key, 300<<10)))
	}
	_, err := caches.Load(t.Context(), w.namespace, "results", []string{"a"}, now)
	w.must(err)
	err = save(sized("huge", 1<<20), sized("d", 300<<10))
	if !errors.Is(err, memo.ErrUnusable) || !strings.Contains(err.Error(), `"huge"`) {
		t.Errorf("saving too much gave %v", err)
	}
	if keys := slices.Sorted(maps.Keys(w.dataOf("results"))); !slices.Equal(keys, []string{"a", "c", "d"}) {
		t.Errorf("the cache holds %v", keys)
	}
}

func TestWritersOfOneCacheLoseNoEntry(t *testing.T) {
	w := newWorld(t)
	caches := memo.New(w.core.ConfigMaps(w.namespace))
	var writers sync.WaitGroup
	for i := range 16 {
		writers.Go(func() {
			if err := caches.Save(t.Context(), w.namespace, "results", []plan.CacheEntry{{MemoKey: facts.MemoKey{Key: fmt.Sprint(i)}, NodeID: "n"}}, time.Now()); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if entries := len(w.dataOf("results")); entries != 16 {
		t.Errorf("the cache holds %d entries", entries)
	}
}
