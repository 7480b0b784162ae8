package node

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

const namespace = metav1.NamespaceDefault

var checkSandbox = sync.OnceValue(sandbox.Check)

// cluster is a real control plane and a node that runs real processes.
type cluster struct {
	t      *testing.T
	opts   Options
	config *rest.Config
	client kubernetes.Interface
	pods   typedcorev1.PodInterface
	node   *Node
	stop   func()
}

func newCluster(t *testing.T, opts Options) *cluster {
	t.Helper()
	dir := t.TempDir()
	plane, err := controlplane.Start(context.Background(), controlplane.Options{Dir: filepath.Join(dir, "plane")})
	must(t, err)
	t.Cleanup(func() { must(t, plane.Close()) })
	config := rest.CopyConfig(plane.Config())
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	must(t, err)

	opts.Dir = filepath.Join(dir, "node")
	c := &cluster{t: t, opts: opts, config: config, client: client, pods: client.CoreV1().Pods(namespace)}
	c.startNode()
	t.Cleanup(func() { c.stop() })
	return c
}

// anyCluster is confined where that is possible.
func anyCluster(t *testing.T) *cluster {
	return newCluster(t, Options{Unconfined: checkSandbox() != nil})
}

func inBothModes(t *testing.T, opts Options, test func(*testing.T, *cluster)) {
	t.Run("confined", func(t *testing.T) {
		if err := checkSandbox(); err != nil {
			t.Skipf("no namespaces: %v", err)
		}
		test(t, newCluster(t, opts))
	})
	t.Run("unconfined", func(t *testing.T) {
		opts.Unconfined = true
		test(t, newCluster(t, opts))
	})
}

func (c *cluster) startNode() {
	node, err := New(c.opts)
	must(c.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- node.Run(ctx, c.config) }()
	c.node, c.stop = node, sync.OnceFunc(func() {
		cancel()
		must(c.t, <-done)
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func shell(name, script string, mounts ...corev1.VolumeMount) corev1.Container {
	return corev1.Container{Name: name, Image: "alpine", Command: []string{"sh", "-ec", script}, VolumeMounts: mounts}
}

func newPod(name string, containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: containers},
	}
}

func (c *cluster) create(pod *corev1.Pod) *corev1.Pod {
	c.t.Helper()
	pod, err := c.pods.Create(c.t.Context(), pod, metav1.CreateOptions{})
	must(c.t, err)
	return pod
}

func (c *cluster) eventually(what string, isTrue func() bool) {
	c.t.Helper()
	err := wait.PollUntilContextTimeout(c.t.Context(), 10*time.Millisecond, time.Minute, true,
		func(context.Context) (bool, error) { return isTrue(), nil })
	if err != nil {
		c.t.Fatalf("waiting until %s: %v", what, err)
	}
}

func (c *cluster) await(name string, isTrue func(*corev1.Pod) bool) (pod *corev1.Pod) {
	c.t.Helper()
	c.eventually("pod "+name+" is in the expected state", func() bool {
		var err error
		pod, err = c.pods.Get(c.t.Context(), name, metav1.GetOptions{})
		must(c.t, err)
		return isTrue(pod)
	})
	return pod
}

func (c *cluster) awaitRemoved(path string) {
	c.t.Helper()
	c.eventually(path+" is removed", func() bool {
		_, err := os.Stat(path)
		return os.IsNotExist(err)
	})
}

func finished(pod *corev1.Pod) bool { return isFinished(pod.Status.Phase) }

func (c *cluster) runToEnd(pod *corev1.Pod) *corev1.Pod {
	c.t.Helper()
	return c.await(c.create(pod).Name, finished)
}

// runUntilOutput returns once the pod is Running and has printed a line.
func (c *cluster) runUntilOutput(pod *corev1.Pod) *corev1.Pod {
	c.t.Helper()
	return c.await(c.create(pod).Name, func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning && c.logs(pod, corev1.PodLogOptions{}) != ""
	})
}

func (c *cluster) logs(pod *corev1.Pod, opts corev1.PodLogOptions) string {
	c.t.Helper()
	opts.Container = cmp.Or(opts.Container, "main")
	stream, err := c.node.Logs(c.t.Context(), pod, &opts)
	must(c.t, err)
	text, err := io.ReadAll(stream)
	must(c.t, err)
	must(c.t, stream.Close())
	return string(text)
}

func (c *cluster) expectSuccess(pod *corev1.Pod, output string) {
	c.t.Helper()
	if pod.Status.Phase != corev1.PodSucceeded {
		c.t.Errorf("pod %s did not succeed: %v", pod.Name, &pod.Status)
	}
	expect(c.t, "output", c.logs(pod, corev1.PodLogOptions{}), output)
}

func outcome(t *testing.T, pod *corev1.Pod, container string) *corev1.ContainerStateTerminated {
	t.Helper()
	state := storedState(pod, container).Terminated
	if state == nil {
		t.Fatalf("container %s has not ended: %v", container, &pod.Status)
	}
	return state
}
