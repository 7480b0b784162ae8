package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/podcontrol"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// shelf is a store that knows one package, and fails for another.
type shelf struct{ Store }

func (shelf) Endpoint() (url, ca string) { return "http://store.invalid", "" }

func (shelf) Reserved() (claims, secrets []string) { return nil, nil }

func (shelf) GrantKey() []byte { return nil }

func (shelf) Latest(_ context.Context, _, name string) (string, error) {
	if name == "broken" {
		return "", errors.New("the disk has failed")
	}
	return map[string]string{"model": "1.2"}[name], nil
}

func withShelf(o *Options) { o.Store = shelf{} }

// lookups are those of one reconcile of the workflow wf.
type lookups struct{ *lookup.Fetcher }

func (c *instance) newLookups() lookups {
	r := c.reconciler
	shared := &state.Reconcile{Name: c.world.key("wf"), Facts: &state.Facts{}, Logger: r.Logger}
	pods := r.PodControl.Begin(shared, &podcontrol.Memory{}, r.Clock)
	return lookups{r.Lookups.Begin(shared, &lookup.Memory{}, pods)}
}

func (l lookups) fetch(ctx context.Context, needs facts.Needs) (learned bool, err error) {
	return l.Fetch(ctx, &engine.Result{Needs: needs})
}

// repository returns the JSON of the answer, or its error.
func (c *instance) repository(ref workflow.ArtifactRepositoryRef) string {
	c.world.Helper()
	p := c.newLookups()
	_, err := p.fetch(c.world.Context(), facts.Needs{Repository: &ref})
	c.world.must(err)
	if err := p.Facts.Repository.Err; err != nil {
		return err.Error()
	}
	status, err := json.Marshal(p.Facts.Repository.Status)
	c.world.must(err)
	return string(status)
}

func (w *world) addRepositories(namespace, name, defaultKey string, data map[string]string) {
	w.Helper()
	_, err := w.core.ConfigMaps(namespace).Create(w.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{lookup.AnnotationDefaultRepository: defaultKey}}, Data: data,
	}, metav1.CreateOptions{})
	w.must(err)
}

func TestDefaultRepositoryIsTheNearestAndCostsNoCall(t *testing.T) {
	w := installedWorld(t)
	bare := w.start()
	if got := bare.repository(workflow.ArtifactRepositoryRef{}); got != "null" {
		t.Errorf("with nothing configured the repository is %s", got)
	}
	c := w.start(withShelf)
	becomes := func(want string) {
		t.Helper()
		w.await("the repository "+want, func() bool { return c.repository(workflow.ArtifactRepositoryRef{}) == want })
	}
	becomes(`{"default":true,"artifactRepository":{"plugin":{"name":"packages"}}}`)
	lists := len(c.seen("LIST configmaps"))
	w.configure(map[string]string{"artifactRepository": "archiveLogs: true"})
	becomes(`{"default":true,"artifactRepository":{"archiveLogs":true,"plugin":{"name":"packages"}}}`)
	w.configure(map[string]string{"artifactRepository": "s3: {bucket: all}"})
	becomes(`{"default":true,"artifactRepository":{"s3":{"bucket":"all"}}}`)
	w.addRepositories(w.namespace, lookup.RepositoriesMap, "v1", map[string]string{"v1": "s3: {bucket: team}"})
	becomes(`{"configMap":"artifact-repositories","key":"v1","namespace":"` + w.namespace + `","artifactRepository":{"s3":{"bucket":"team"}}}`)
	if calls := append(c.seen("GET"), c.seen("LIST configmaps")[lists:]...); len(calls) > 0 {
		t.Errorf("made the calls %v", calls)
	}
}

func TestNamespacesRepositoryAppliesAlthoughTheCacheIsBehind(t *testing.T) {
	w := newWorld(t)
	c := w.start(withShelf)
	edit := func(text string) {
		t.Helper()
		w.must(w.send(http.MethodPatch, w.in("/api/v1", "configmaps/"+lookup.RepositoriesMap), fmt.Sprintf("data: {v1: %q}", text)))
	}
	resume := c.withhold("configmaps")
	w.addRepositories(w.namespace, lookup.RepositoriesMap, "v1", map[string]string{"v1": "s3: {bucket: new}"})
	for _, name := range []string{"first", "second"} {
		w.submit(name, oneStep)
		w.awaitPods(name, 1)
		if got := w.get(name).Status.ArtifactRepositoryRef; got.Repository.S3 == nil || got.Repository.S3.Bucket != "new" {
			t.Errorf("the %s workflow has the repository %+v", name, got.Repository)
		}
	}
	resume()
	edit("s3: [1]")
	w.await("the cache to have the broken repository", func() bool {
		cached := c.informers.repositories.GetStore().List()
		return slices.ContainsFunc(cached, func(item any) bool {
			configMap := item.(*corev1.ConfigMap)
			return configMap.Namespace == w.namespace && configMap.Data["v1"] == "s3: [1]"
		})
	})
	w.contains(c.repository(workflow.ArtifactRepositoryRef{}), `key "v1"`, "array")

	defer c.withhold("configmaps")()
	edit("s3: {bucket: mended}")
	w.contains(c.repository(workflow.ArtifactRepositoryRef{}), `"mended"`)
}

func TestNamedRepositoryIsSoughtInBothNamespaces(t *testing.T) {
	w := newWorld(t)
	home := clustertest.Namespace(t, w.plane.Config())
	w.addRepositories(w.namespace, "buckets", "a", map[string]string{"a": "s3: {bucket: own}", "bad": "s3: [1]"})
	w.addRepositories(home, "buckets", "", map[string]string{"a": "s3: {bucket: hidden}", "b": "s3: {bucket: shared}"})
	c := w.start(withShelf, func(o *Options) { o.Namespace = home })
	for ref, words := range map[workflow.ArtifactRepositoryRef][]string{
		{ConfigMap: "buckets"}:             {`"key":"a"`, `"own"`},
		{ConfigMap: "buckets", Key: "b"}:   {home, `"shared"`},
		{ConfigMap: "buckets", Key: "bad"}: {`key "bad" of ConfigMap ` + w.namespace + "/buckets", "array"},
		{ConfigMap: "buckets", Key: "c"}:   {`no ConfigMap "buckets" with the key "c"`, w.namespace, home},
		{Key: "a"}:                         {`no ConfigMap "artifact-repositories"`},
		{ConfigMap: "a/b"}:                 {"not the name of a ConfigMap"},
	} {
		w.contains(c.repository(ref), words...)
	}
}

func TestFailingStoreIsRetriedAndThenReported(t *testing.T) {
	w := newWorld(t)
	p := w.prepare(withShelf).newLookups()
	p.Input.Now = time.Now()
	if _, err := p.fetch(t.Context(), facts.Needs{Packages: []string{"model"}}); err != nil || p.Facts.Packages["model"].Version != "1.2" {
		t.Errorf("got %+v, %v", p.Facts.Packages, err)
	}
	if learned, err := p.fetch(t.Context(), facts.Needs{Packages: []string{"broken"}}); learned || err == nil {
		t.Errorf("the first failure gave %t, %v", learned, err)
	}
	p.Input.Now = p.Input.Now.Add(lookup.StorePatience)
	if _, err := p.fetch(t.Context(), facts.Needs{Packages: []string{"broken"}}); err != nil || p.Facts.Packages["broken"].Err == nil {
		t.Errorf("a lasting failure gave %+v, %v", p.Facts.Packages, err)
	}
}
