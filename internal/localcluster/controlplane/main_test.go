package controlplane_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

const holdFinalizer = "tiphys.io/test"

var (
	shared           *controlplane.ControlPlane
	workflowResource = schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: "workflows"}
)

func TestMain(m *testing.M) {
	os.Exit(clustertest.Main(m, controlplane.Options{Logs: echoLogs{}}, &shared))
}

// echoLogs answers with what it was asked for. A followed log then blocks until closed.
type echoLogs struct{}

func (echoLogs) Logs(_ context.Context, pod *corev1.Pod, opts *corev1.PodLogOptions) (io.ReadCloser, error) {
	line := strings.NewReader(fmt.Sprintf("%s/%s tail=%d\n", pod.Name, opts.Container, ptr.Deref(opts.TailLines, -1)))
	if !opts.Follow {
		return io.NopCloser(line), nil
	}
	idle, _ := io.Pipe()
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(line, idle), idle}, nil
}

// fixture is a namespace of one test's own. Its helpers fail the test on any error.
type fixture struct {
	t         *testing.T
	ctx       context.Context
	namespace string
	client    *kubernetes.Clientset
	pods      corev1client.PodInterface
	workflows dynamic.ResourceInterface
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return connect(t, shared, clustertest.Namespace(t, shared.Config()))
}

func connect(t *testing.T, plane *controlplane.ControlPlane, namespace string) *fixture {
	config := plane.Config()
	config.ContentType = runtime.ContentTypeProtobuf
	client := kubernetes.NewForConfigOrDie(config)
	return &fixture{
		t: t, ctx: t.Context(), namespace: namespace, client: client,
		pods:      client.CoreV1().Pods(namespace),
		workflows: dynamic.NewForConfigOrDie(plane.Config()).Resource(workflowResource).Namespace(namespace),
	}
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) eventually(what string, done func() bool) {
	f.t.Helper()
	err := wait.PollUntilContextTimeout(f.ctx, 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil })
	if err != nil {
		f.t.Fatalf("waiting until %s: %v", what, err)
	}
}

func newPod(name string, owners ...metav1.OwnerReference) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "busybox:1"}}},
	}
}

func held(pod *corev1.Pod) *corev1.Pod {
	pod.Finalizers = []string{holdFinalizer}
	return pod
}

func (f *fixture) create(pod *corev1.Pod) *corev1.Pod {
	f.t.Helper()
	pod, err := f.pods.Create(f.ctx, pod, metav1.CreateOptions{})
	f.check(err)
	return pod
}

func (f *fixture) patch(name, patch string, subresource ...string) (*corev1.Pod, error) {
	return f.pods.Patch(f.ctx, name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
}

func (f *fixture) release(name string) {
	f.t.Helper()
	_, err := f.patch(name, `{"metadata":{"$deleteFromPrimitiveList/finalizers":["`+holdFinalizer+`"]}}`)
	f.check(err)
}

// pod returns nil if there is none of that name.
func (f *fixture) pod(name string) *corev1.Pod {
	f.t.Helper()
	pod, err := f.pods.Get(f.ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	f.check(err)
	return pod
}

func (f *fixture) waitGone(name string) {
	f.t.Helper()
	f.eventually("pod "+name+" is gone", func() bool { return f.pod(name) == nil })
}

// createWorkflow returns a blocking reference to a new workflow.
func (f *fixture) createWorkflow(name string) metav1.OwnerReference {
	f.t.Helper()
	kind := workflowResource.GroupVersion().WithKind("Workflow")
	workflow := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"entrypoint": "main"}}}
	workflow.SetGroupVersionKind(kind)
	workflow.SetName(name)
	workflow, err := f.workflows.Create(f.ctx, workflow, metav1.CreateOptions{})
	f.check(err)
	ref := metav1.NewControllerRef(workflow, kind)
	ref.Controller = nil
	return *ref
}

func (f *fixture) deleteWorkflow(name string, policy metav1.DeletionPropagation) {
	f.t.Helper()
	f.check(f.workflows.Delete(f.ctx, name, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

func (f *fixture) hasWorkflow(name string) bool {
	f.t.Helper()
	_, err := f.workflows.Get(f.ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false
	}
	f.check(err)
	return true
}
