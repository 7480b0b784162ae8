package controller

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/internal/testing/dbtest"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

// sharedPlane collects no garbage, so that a pod goes only when a test or a controller deletes it.
var sharedPlane *controlplane.ControlPlane

func TestMain(m *testing.M) {
	code := clustertest.Main(m, controlplane.Options{DisableGC: true, Logs: containers, Exec: containers}, &sharedPlane)
	dbtest.Stop()
	os.Exit(code)
}

const patience = 25 * time.Second

const (
	workTemplate = `
  - name: work
    container: {image: busybox, command: ["true"]}`
	oneStep = `
spec:
  entrypoint: work
  templates:` + workTemplate
	threeSteps = `
spec:
  entrypoint: main
  templates:
  - name: main
    steps: [[{name: a, template: work}], [{name: b, template: work}], [{name: c, template: work}]]` + workTemplate
)

func loopOf(count int) string {
	return fmt.Sprintf(`
spec:
  entrypoint: main
  templates:
  - name: main
    steps: [[{name: item, template: work, withSequence: {count: "%d"}}]]`, count) + workTemplate
}

// world is a namespace in which a test plays the user and the kubelet.
type world struct {
	*testing.T
	plane     *controlplane.ControlPlane
	namespace string
	core      corev1client.CoreV1Interface
	pods      corev1client.PodInterface
	workflows *clienttest.Workflows
	// credentials are those of the controllers that start from now on.
	credentials *rest.Config
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return worldOn(t, sharedPlane)
}

func worldOn(t *testing.T, plane *controlplane.ControlPlane) *world {
	w := &world{T: t, plane: plane, credentials: plane.Config(), namespace: clustertest.Namespace(t, plane.Config())}
	var err error
	w.core, err = corev1client.NewForConfig(plane.Config())
	w.must(err)
	w.pods = w.core.Pods(w.namespace)
	w.workflows, err = clienttest.New(plane.Config(), w.namespace)
	w.must(err)
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) await(what string, done func() bool) {
	w.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(15 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("timed out waiting for %s", what)
		}
	}
}

// submit takes the YAML of a spec, and perhaps of a status. An annotation is "key: value".
func (w *world) submit(name, body string, annotations ...string) {
	w.Helper()
	metadata := fmt.Sprintf("{name: %s, annotations: {%s}}", name, strings.Join(annotations, ", "))
	manifest, err := yaml.YAMLToJSON([]byte("apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nmetadata: " + metadata + body))
	w.must(err)
	w.must(w.core.RESTClient().Post().AbsPath(w.path()).SetHeader("Content-Type", "application/json").Body(manifest).Do(w.Context()).Error())
}

func (w *world) path() string {
	return "/apis/argoproj.io/v1alpha1/namespaces/" + w.namespace + "/workflows"
}

// raw reads a workflow that our types may be unable to hold.
func (w *world) raw(name string) string {
	w.Helper()
	body, err := w.core.RESTClient().Get().AbsPath(w.path(), name).SetHeader("Accept", "application/json").DoRaw(w.Context())
	w.must(err)
	return string(body)
}

func (w *world) get(name string) *workflow.Workflow {
	w.Helper()
	wf, err := w.workflows.Get(w.Context(), name)
	w.must(err)
	return wf
}

func (w *world) patch(name, patch string) {
	w.Helper()
	_, err := w.workflows.Patch(w.Context(), name, []byte(patch))
	w.must(err)
}

func (w *world) remove(name string) {
	w.Helper()
	w.must(w.workflows.Delete(w.Context(), name, metav1.DeleteOptions{}))
}

// ends waits for a workflow's end and checks its phase.
func (w *world) ends(name string, phase workflow.Phase) (wf *workflow.Workflow) {
	w.Helper()
	w.await(name+" to end", func() bool { wf = w.get(name); return wf.Status.Phase.Finished() })
	if wf.Status.Phase != phase {
		w.Fatalf("%s ended %s (%s), want %s", name, wf.Status.Phase, wf.Status.Message, phase)
	}
	return wf
}

func (w *world) podsOf(name string) []corev1.Pod {
	w.Helper()
	list, err := w.pods.List(w.Context(), metav1.ListOptions{LabelSelector: workflow.LabelWorkflow + "=" + name})
	w.must(err)
	return list.Items
}

func (w *world) awaitPods(name string, count int) (pods []corev1.Pod) {
	w.Helper()
	w.await(fmt.Sprintf("%d pods of %s", count, name), func() bool { pods = w.podsOf(name); return len(pods) == count })
	return pods
}

func held(pod corev1.Pod) bool { return slices.Contains(pod.Finalizers, workflow.PodFinalizer) }

func (w *world) awaitRelease() {
	w.Helper()
	w.await("the release of the pods of wf", func() bool { return !slices.ContainsFunc(w.podsOf("wf"), held) })
}

func (w *world) patchPod(name, patch string, subresource ...string) {
	w.Helper()
	_, err := w.pods.Patch(w.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	w.must(err)
}

func (w *world) deletePod(name string) {
	w.Helper()
	if err := w.pods.Delete(w.Context(), name, *metav1.NewDeleteOptions(0)); !apierrors.IsNotFound(err) {
		w.must(err)
	}
}

// exit reports, as a kubelet would, that a pod's command has ended.
func (w *world) exit(pod string, code int) {
	w.Helper()
	phase := corev1.PodSucceeded
	if code != 0 {
		phase = corev1.PodFailed
	}
	end := fmt.Sprintf(`{"exitCode":%d,"finishedAt":%q}`, code, time.Now().Add(-time.Second).Format(time.RFC3339))
	w.patchPod(pod, fmt.Sprintf(`{"status":{"phase":%q,"containerStatuses":[{"name":"main","state":{"terminated":%s}}]}}`, phase, end), "status")
}

// drive lets each pod succeed until the workflow has. It deletes them at once, so that the
// API server would not stand in the way of a second pod of the same name.
func (w *world) drive(name string) *workflow.Workflow {
	w.Helper()
	w.await(name+" to end", func() bool {
		for _, pod := range w.podsOf(name) {
			if pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded {
				w.exit(pod.Name, 0)
				w.deletePod(pod.Name)
			}
		}
		return w.get(name).Status.Phase.Finished()
	})
	return w.ends(name, workflow.Succeeded)
}

// configure creates or replaces the controller's config map.
func (w *world) configure(data map[string]string) {
	w.Helper()
	configMaps := w.core.ConfigMaps(w.namespace)
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: DefaultOptions().ConfigMap}, Data: data}
	_, err := configMaps.Create(w.Context(), configMap, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = configMaps.Update(w.Context(), configMap, metav1.UpdateOptions{})
	}
	w.must(err)
}

// instance is a controller of a world.
type instance struct {
	*Controller
	*wire
	world    *world
	registry *prometheus.Registry
	logs     *logtest.Hook
	// stop returns when Run has.
	stop func()
}

func (w *world) prepare(changes ...func(*Options)) *instance {
	w.Helper()
	c := &instance{wire: &wire{}, world: w, registry: prometheus.NewRegistry()}
	options := DefaultOptions()
	options.Namespace, options.ManagedNamespace, options.Registerer = w.namespace, w.namespace, c.registry
	options.Log, c.logs = logtest.NewNullLogger()
	for _, change := range changes {
		change(&options)
	}
	config := rest.CopyConfig(w.credentials)
	config.Wrap(c.wrap)
	var err error
	c.Controller, err = New(config, options)
	w.must(err)
	c.elector.RetryPeriod = 200 * time.Millisecond
	c.createGuard.Window = time.Second
	c.segments.Grace, c.nodeRows.Grace = 50*time.Millisecond, 50*time.Millisecond
	return c
}

func (c *instance) launch() {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- c.Run(ctx) }()
	c.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			c.world.Errorf("Run: %v", err)
		}
	})
	c.world.Cleanup(func() {
		c.stop()
		if c.world.Failed() {
			for _, entry := range c.logs.AllEntries() {
				c.world.Log(entry.Message, entry.Data)
			}
		}
	})
}

func (w *world) start(changes ...func(*Options)) *instance {
	w.Helper()
	c := w.prepare(changes...)
	c.launch()
	w.await("the controller to be ready", c.Ready)
	return c
}

// metric sums the series that have the label value, or all if it is empty. A histogram gives its count.
func (c *instance) metric(name, label string) (sum int) {
	families, err := c.registry.Gather()
	c.world.must(err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "tiphys_"+name && (label == "" || m.GetLabel()[0].GetValue() == label) {
				sum += int(m.GetCounter().GetValue()+m.GetGauge().GetValue()) + int(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

// released waits until count pods have been released, all of them by one path.
func (c *instance) released(path queue.Path, count int) {
	c.world.Helper()
	c.world.await(fmt.Sprintf("%d releases", count), func() bool { return c.metric("pods_released_total", "") >= count })
	if byPath, all := c.metric("pods_released_total", string(path)), c.metric("pods_released_total", ""); byPath != count || all != count {
		c.world.Fatalf("%d pods were released, %d of them by the path %q; want %d", all, byPath, path, count)
	}
}

func (c *instance) awaitCachedPods(count int) {
	c.world.Helper()
	c.world.await(fmt.Sprintf("%d held pods in the cache", count), func() bool { return c.metric("pods_held", "") == count })
}

func (c *instance) awaitIdle(queueName string) {
	c.world.Helper()
	c.world.await("the queue "+queueName+" to be idle", func() bool {
		return c.metric("queue_work_duration_seconds", queueName) == c.metric("queue_adds_total", queueName)
	})
}

// reconcile forces a reconcile, so that a test can tell what one does not do.
func (c *instance) reconcile(name string) {
	c.world.Helper()
	c.workflows.Add(c.world.key(name))
	c.awaitIdle("workflow")
}

func (c *instance) awaitCalls(kind string, count int) {
	c.world.Helper()
	c.world.await(fmt.Sprintf("%d calls of %s", count, kind), func() bool { return len(c.seen(kind)) >= count })
}

func (c *instance) awaitLog(words string) {
	c.world.Helper()
	c.world.await("a log line with "+words, func() bool {
		for _, entry := range c.logs.AllEntries() {
			if strings.Contains(fmt.Sprint(entry.Message, entry.Data), words) {
				return true
			}
		}
		return false
	})
}

// createdOnce checks that the controllers together made count pods, and none twice.
func (w *world) createdOnce(count int, controllers ...*instance) {
	w.Helper()
	var names []string
	for _, c := range controllers {
		for _, call := range c.seen("POST pods") {
			if call.code == 201 {
				names = append(names, call.name)
			}
		}
	}
	slices.Sort(names)
	if len(names) != count || len(slices.Compact(slices.Clone(names))) != count {
		w.Errorf("created the pods %v, want %d different ones", names, count)
	}
}

func (w *world) contains(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Errorf("%q is missing from %.2000s", part, text)
		}
	}
}

func (w *world) key(name string) cache.ObjectName { return cache.NewObjectName(w.namespace, name) }

func (w *world) awaitNodeMessage(name, words string) {
	w.Helper()
	w.await("a node that says "+words, func() bool {
		for _, node := range w.get(name).Status.Nodes {
			if strings.Contains(node.Message, words) {
				return true
			}
		}
		return false
	})
}
