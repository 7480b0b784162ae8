package podexec_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/tiphys-io/tiphys/internal/kube/podexec"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/localcluster/node"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

const namespace = metav1.NamespaceDefault

// cluster is a real control plane and node, where the container "main" of the pod "p" runs.
type cluster struct {
	*testing.T
	plane  *controlplane.ControlPlane
	pods   corev1client.PodInterface
	client *podexec.Client
}

func inBothModes(t *testing.T, test func(cluster)) {
	t.Run("confined", func(t *testing.T) {
		if err := sandbox.Check(); err != nil {
			t.Skipf("no namespaces: %v", err)
		}
		test(newCluster(t, false))
	})
	t.Run("unconfined", func(t *testing.T) { test(newCluster(t, true)) })
}

func newCluster(t *testing.T, unconfined bool) cluster {
	local, err := node.New(node.Options{Dir: t.TempDir(), Unconfined: unconfined})
	must(t, err)
	plane := clustertest.Start(t, controlplane.Options{Exec: local})
	api := kubernetes.NewForConfigOrDie(plane.Config())
	var running sync.WaitGroup
	running.Go(func() {
		if err := local.Run(t.Context(), plane.Config()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)

	c := cluster{T: t, plane: plane, pods: api.CoreV1().Pods(namespace), client: newClient(t, plane.Config())}
	c.create(newPod("p"))
	c.await("p", corev1.PodRunning)
	c.awaitFile("pid")
	return c
}

// newPod ignores SIGTERM, and exits with 9 on SIGUSR1.
func newPod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		TerminationGracePeriodSeconds: new(int64(3600)),
		Volumes:                       []corev1.Volume{{Name: "data"}},
		Containers: []corev1.Container{{
			Name: "main", Image: "alpine", WorkingDir: "/data",
			Command:      []string{"sh", "-c", `trap "" TERM; trap "exit 9" USR1; echo $$$$ >pid; sleep 1000 & wait`},
			Env:          []corev1.EnvVar{{Name: "WHO", Value: "Jason"}},
			VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
		}},
	}}
}

func newClient(t *testing.T, config *rest.Config) *podexec.Client {
	client, err := podexec.New(config)
	must(t, err)
	return client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c cluster) create(pod *corev1.Pod) {
	_, err := c.pods.Create(c.Context(), pod, metav1.CreateOptions{})
	must(c.T, err)
}

func (c cluster) await(name string, phase corev1.PodPhase) {
	c.Helper()
	must(c.T, wait.PollUntilContextTimeout(c.Context(), 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		pod, err := c.pods.Get(ctx, name, metav1.GetOptions{})
		return err == nil && pod.Status.Phase == phase, err
	}))
}

func (c cluster) shell(ctx context.Context, script, stdin string) (podexec.Result, error) {
	return c.client.Run(ctx, namespace, "p", "main", []string{"sh", "-c", script}, stdin)
}

func (c cluster) expect(script, stdin string, want podexec.Result) {
	c.Helper()
	if got, err := c.shell(c.Context(), script, stdin); err != nil || got != want {
		c.Errorf("%s: got %+v, %v; want %+v", script, got, err, want)
	}
}

func (c cluster) awaitFile(name string) {
	c.Helper()
	c.expect("until test -s "+name+"; do sleep 0.01; done", "", podexec.Result{})
}

// background returns once script has begun, with a function that waits for its outcome.
func (c cluster) background(ctx context.Context, script string) func() (podexec.Result, error) {
	var result podexec.Result
	var err error
	var running sync.WaitGroup
	running.Go(func() { result, err = c.shell(ctx, "echo >begun; "+script, "") })
	c.awaitFile("begun")
	return func() (podexec.Result, error) {
		running.Wait()
		return result, err
	}
}

func TestResultHoldsTheExitCodeAndTheEndOfTheOutput(t *testing.T) {
	inBothModes(t, func(c cluster) {
		large := strings.Repeat("x", 4<<20) + "end"
		c.expect(`printf %s "$WHO"; printf '&?=' >&2; exit 3`, "", podexec.Result{ExitCode: 3, Stdout: "Jason", Stderr: "&?="})
		c.expect("cat", "", podexec.Result{})
		c.expect("cat", large, podexec.Result{Stdout: large[len(large)-1024:]})
		c.expect("exit 255", large, podexec.Result{ExitCode: 255})
		c.expect("kill -9 $$", "", podexec.Result{ExitCode: 137})
	})
}

func TestCommandThatCannotRunIsAnError(t *testing.T) {
	inBothModes(t, func(c cluster) {
		ended, unscheduled := newPod("ended"), newPod("unscheduled")
		ended.Spec.Containers[0].Command = []string{"true"}
		unscheduled.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/gate"}}
		c.create(ended)
		c.create(unscheduled)
		c.await("ended", corev1.PodSucceeded)
		for _, test := range []struct {
			pod, container, program, want string
			reason                        metav1.StatusReason
		}{
			{"p", "main", "no-such-program", `cannot start "no-such-program"`, ""},
			{"p", "other", "true", "container other is not valid for pod p", metav1.StatusReasonBadRequest},
			{"missing", "main", "true", `pods "missing" not found`, metav1.StatusReasonNotFound},
			{"unscheduled", "main", "true", "does not have a host assigned", metav1.StatusReasonBadRequest},
			{"ended", "main", "true", `container not found ("main")`, metav1.StatusReasonInternalError},
		} {
			_, err := c.client.Run(c.Context(), namespace, test.pod, test.container, []string{test.program}, "")
			if err == nil || !strings.Contains(err.Error(), test.want) || apierrors.ReasonForError(err) != test.reason {
				c.Errorf("%+v: %v", test, err)
			}
		}
		anonymous := newClient(c.T, rest.AnonymousClientConfig(c.plane.Config()))
		if _, err := anonymous.Run(c.Context(), namespace, "p", "main", []string{"true"}, ""); !apierrors.IsUnauthorized(err) {
			c.Errorf("without the token: %v", err)
		}
	})
}

func TestCommandRunsInAPodBeingDeletedAndDiesWithIt(t *testing.T) {
	inBothModes(t, func(c cluster) {
		must(c.T, c.pods.Delete(c.Context(), "p", metav1.DeleteOptions{}))
		outcome := c.background(c.Context(), "sleep 1000")
		must(c.T, c.pods.Delete(c.Context(), "p", *metav1.NewDeleteOptions(1)))
		if result, err := outcome(); err != nil || result.ExitCode != 137 {
			c.Errorf("got %+v, %v", result, err)
		}
	})
}

func TestCommandOutlivesItsClient(t *testing.T) {
	inBothModes(t, func(c cluster) {
		ctx, cancel := context.WithCancel(c.Context())
		outcome := c.background(ctx, "until test -e go; do sleep 0.01; done; seq 100000 && kill -USR1 $(cat pid)")
		cancel()
		if _, err := outcome(); !errors.Is(err, context.Canceled) {
			c.Errorf("error is %v", err)
		}
		_, err := c.shell(c.Context(), ": >go", "")
		must(c.T, err)
		c.await("p", corev1.PodFailed)
	})
}

func TestStoppedServerIsAnError(t *testing.T) {
	c := newCluster(t, true)
	outcome := c.background(c.Context(), "sleep 1000")
	must(t, c.plane.Close())
	if result, err := outcome(); err == nil {
		t.Errorf("got %+v", result)
	}
}

func TestStreamsThatEndWithoutAWholeStatusAreAnError(t *testing.T) {
	for status, want := range map[string]string{
		"":                "closed before the command's end was reported",
		`{"status":"Succ`: "read the report",
		`{}`:              "was reported as",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			opened := make(chan func(), 3)
			conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
				opened <- func() {
					<-replied
					if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeError {
						_, _ = io.WriteString(stream, status)
					}
					_ = stream.Close()
				}
				return nil
			})
			for _, end := range []func(){<-opened, <-opened, <-opened} {
				end()
			}
			<-conn.CloseChan()
			_ = conn.Close()
		}))
		_, err := newClient(t, &rest.Config{Host: server.URL}).Run(t.Context(), namespace, "p", "main", []string{"true"}, "")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("status %q: %v", status, err)
		}
		server.Close()
	}
}

func TestContextEndsTheWaitForASilentServer(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}))
	defer server.Close()
	_, err := newClient(t, &rest.Config{Host: server.URL}).Run(ctx, namespace, "p", "main", []string{"true"}, "")
	if !errors.Is(err, context.Canceled) {
		t.Errorf("error is %v", err)
	}
}

func TestStockKubectlRunsCommandsButGetsNoTerminal(t *testing.T) {
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Skip("kubectl is not installed")
	}
	inBothModes(t, func(c cluster) {
		kubectl := func(args ...string) *exec.Cmd {
			flags := []string{"--kubeconfig", c.plane.Kubeconfig(), "--cache-dir", c.TempDir(), "--namespace", namespace}
			return exec.CommandContext(c.Context(), "kubectl", append(flags, args...)...)
		}
		var stderr strings.Builder
		cmd := kubectl("exec", "-i", "p", "--", "sh", "-c", "cat; echo oops >&2; exit 3")
		cmd.Stdin, cmd.Stderr = strings.NewReader("hello"), &stderr
		out, err := cmd.Output()
		if string(out) != "hello" || !strings.HasPrefix(stderr.String(), "oops\n") || cmd.ProcessState.ExitCode() != 3 {
			c.Errorf("stdout %q, stderr %q, %v", out, &stderr, err)
		}
		// kubectl exec asks for a terminal only when it has one.
		out, err = kubectl("get", "--raw", "/api/v1/namespaces/default/pods/p/exec?command=sh&stdout=true&tty=true").CombinedOutput()
		if err == nil || !strings.Contains(string(out), "without --tty") {
			c.Errorf("with a terminal: %s, %v", out, err)
		}
	})
}
