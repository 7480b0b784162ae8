package artifactgc

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/protocol/gcrequest"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
)

var plane *controlplane.ControlPlane

func TestMain(m *testing.M) { os.Exit(clustertest.Main(m, controlplane.Options{}, &plane)) }

// world is a namespace with one workflow, "wf", in which a test plays the engine, the kubelet, the store and the clock.
type world struct {
	*testing.T

	namespace string
	core      corev1client.CoreV1Interface
	pods      corev1client.PodInterface
	workflows *clienttest.Workflows
	collector *Collector
	stop      func()
	ahead     atomic.Int64

	mu                sync.Mutex
	deleted, warnings []string
	storeErr          error
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{T: t, namespace: clustertest.Namespace(t, plane.Config())}
	var err error
	w.core, err = corev1client.NewForConfig(plane.Config())
	w.must(err)
	w.pods = w.core.Pods(w.namespace)
	w.workflows, err = clienttest.New(plane.Config(), w.namespace)
	w.must(err)
	w.start()
	return w
}

func (w *world) start() {
	api, err := stored.NewClient(plane.Config())
	w.must(err)
	informer := cache.NewSharedIndexInformer(api.ListWatch(workflow.Resource, w.namespace, ""), &stored.Object{}, 0, nil)
	log, _ := logtest.NewNullLogger()
	collector := New(Config{
		Config: queue.Config{Workers: 1, Log: log}, Core: w.core, Client: api, Workflows: informer.GetStore(), Store: w, Clock: w,
		Settings: func() platform.Settings {
			return platform.Settings{AgentImage: "agent", ArtifactDrivers: []workflow.ArtifactDriver{{Name: "vault", Image: "vault:1"}}}
		},
		Warn: func(_ *workflow.Workflow, reason, message string) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.warnings = append(w.warnings, reason+": "+message)
		},
	})
	changed := func(before, after any) {
		old, _ := before.(*stored.Object)
		current, _ := after.(*stored.Object)
		collector.WorkflowChanged(old, current)
	}
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { changed(nil, obj) }, UpdateFunc: changed, DeleteFunc: func(obj any) { changed(obj, nil) },
	})
	w.must(err)
	ctx, cancel := context.WithCancel(w.Context())
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	running.Go(func() { collector.Run(ctx) })
	w.collector, w.stop = collector, func() { cancel(); running.Wait() }
	w.Cleanup(w.stop)
}

func (w *world) Now() time.Time                  { return time.Now().Add(time.Duration(w.ahead.Load())) }
func (w *world) Since(t time.Time) time.Duration { return w.Now().Sub(t) }

// skip moves the collector's clock, and stands in for the timers that would have fired.
func (w *world) skip(d time.Duration) {
	w.ahead.Add(int64(d))
	w.collector.names.Add(cache.NewObjectName(w.namespace, "wf"))
}

func (w *world) DeleteArtifact(_ context.Context, namespace string, deletion storeapi.Deletion) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.storeErr == nil && namespace == w.namespace {
		w.deleted = append(w.deleted, deletion.Key)
	}
	return w.storeErr
}

func (w *world) breakStore(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.storeErr = err
}

func (w *world) storeLost(keys ...string) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if got := slices.Compact(slices.Sorted(slices.Values(w.deleted))); !slices.Equal(got, keys) {
		w.Errorf("the store lost %q, want %q", got, keys)
	}
}

func (w *world) awaitWarning(words string) {
	w.Helper()
	w.await("a warning with "+words, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return slices.ContainsFunc(w.warnings, func(warning string) bool { return strings.Contains(warning, words) })
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) await(what string, done func() bool) {
	w.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(15 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("timed out waiting for %s; the status is %.2000s", what, encode(w.get().Status))
		}
	}
}

// step is a node whose pod has succeeded with those artifacts.
func step(name string, artifacts ...string) string {
	return fmt.Sprintf(`%[1]s: {id: %[1]s, name: %[1]s, templateName: %[1]s, type: Pod, phase: Succeeded, outputs: {exitCode: "0", artifacts: [%s]}}`,
		name, strings.Join(artifacts, ", "))
}

func inStore(key, more string) string {
	return fmt.Sprintf("{name: %[1]q, plugin: {name: packages, key: %[1]q}, %s}", key, more)
}

func inBucket(key, more string) string {
	return fmt.Sprintf("{name: %[1]q, s3: {key: %[1]q}, %s}", key, more)
}

// submit stores a workflow as the engine leaves it at its end.
func (w *world) submit(spec string, nodes ...string) *workflow.Workflow {
	w.Helper()
	return w.submitWith(spec, "nodes: {"+strings.Join(nodes, ", ")+"}")
}

func (w *world) submitWith(spec, status string) *workflow.Workflow {
	w.Helper()
	manifest, err := yaml.YAMLToJSON(fmt.Appendf(nil, `
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: wf, labels: {%s: "true"}, finalizers: [%s]}
spec: {%s}
status:
  phase: Succeeded
  finishedAt: %q
  artifactRepositoryRef: {artifactRepository: {s3: {endpoint: s3.test, bucket: default, accessKeySecret: {name: keys, key: id}}}}
  %s`, workflow.LabelCompleted, workflow.ArtifactGCFinalizer, spec, time.Now().Format(time.RFC3339), status))
	w.must(err)
	wf, err := w.workflows.Create(w.Context(), manifest)
	w.must(err)
	return wf
}

func (w *world) get() *workflow.Workflow {
	w.Helper()
	wf, err := w.workflows.Get(w.Context(), "wf")
	w.must(err)
	return wf
}

func (w *world) patch(patch string) {
	w.Helper()
	_, err := w.workflows.Patch(w.Context(), "wf", []byte(patch))
	w.must(err)
}

func (w *world) remove(cascade metav1.DeletionPropagation) {
	w.Helper()
	w.must(w.workflows.Delete(w.Context(), "wf", metav1.DeleteOptions{PropagationPolicy: &cascade}))
}

func (w *world) awaitGone() {
	w.Helper()
	w.await("the workflow to go", func() bool {
		_, err := w.workflows.Get(w.Context(), "wf")
		return apierrors.IsNotFound(err)
	})
}

func (w *world) awaitRelease() (wf *workflow.Workflow) {
	w.Helper()
	w.await("the finalizer to go", func() bool { wf = w.get(); return len(wf.Finalizers) == 0 })
	return wf
}

func (w *world) awaitCondition(kind workflow.ConditionType, words string) (wf *workflow.Workflow) {
	w.Helper()
	w.await(fmt.Sprintf("%s to say %q", kind, words), func() bool {
		wf = w.get()
		condition := wf.Status.FindCondition(kind)
		return condition != nil && strings.Contains(condition.Message, words)
	})
	return wf
}

// marks returns the names of the artifacts that are marked as deleted.
func marks(wf *workflow.Workflow) (names []string) {
	for _, node := range wf.Status.Nodes {
		for _, a := range node.Outputs.Artifacts {
			if a.Deleted {
				names = append(names, a.Name)
			}
		}
	}
	slices.Sort(names)
	return names
}

func (w *world) sweepers() []corev1.Pod {
	w.Helper()
	list, err := w.pods.List(w.Context(), metav1.ListOptions{LabelSelector: labelComponent + "=" + component})
	w.must(err)
	return list.Items
}

func (w *world) listOf(pod *corev1.Pod) gcrequest.List {
	w.Helper()
	call, err := gcrequest.ParseCall(pod.Spec.Containers[0].Command[2:])
	w.must(err)
	return call.List
}

// awaitSweeper returns the pod that has not ended and whose list starts with that key.
func (w *world) awaitSweeper(first string) (pod *corev1.Pod) {
	w.Helper()
	w.await("a pod that deletes "+first, func() bool {
		for _, found := range w.sweepers() {
			if exit(&found) == nil && w.listOf(&found).Keys[0].Key == first {
				pod = &found
			}
		}
		return pod != nil
	})
	return pod
}

func (w *world) setStatus(pod, status string) {
	w.Helper()
	_, err := w.pods.Patch(w.Context(), pod, types.StrategicMergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status")
	w.must(err)
}

// exit leaves the pod Running, as an injected sidecar would.
func (w *world) exit(pod *corev1.Pod, code int, message string) {
	w.Helper()
	w.setStatus(pod.Name, fmt.Sprintf(`{"phase":"Running","containerStatuses":[{"name":"main","state":{"terminated":{"exitCode":%d,"message":%q}}}]}`, code, message))
}

func (w *world) same(what string, got []string, want ...string) {
	w.Helper()
	if !slices.Equal(got, want) {
		w.Errorf("%s: got %q, want %q", what, got, want)
	}
}
