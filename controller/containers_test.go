package controller

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/stepserver"
	"github.com/tiphys-io/tiphys/internal/testing/exectest"
	"github.com/tiphys-io/tiphys/workflow"
)

// containers serves pods/log and pods/exec as each world's test has said.
var containers = &kubelet{}

// kubelet has logs and commands by namespace, and agents by pod UID.
type kubelet struct{ logs, commands, agents sync.Map }

// command plays a process, and returns its output and exit code.
type command func(ctx context.Context, argv []string) (string, int)

func (w *world) onExec(run command) { containers.commands.Store(w.namespace, run) }

func (w *world) setLog(text string) { containers.logs.Store(w.namespace, text) }

func (k *kubelet) Logs(_ context.Context, pod *corev1.Pod, _ *corev1.PodLogOptions) (io.ReadCloser, error) {
	text, ok := k.logs.Load(pod.Namespace)
	if !ok {
		return nil, errors.New("the kubelet cannot be reached")
	}
	return io.NopCloser(strings.NewReader(text.(string))), nil
}

func (k *kubelet) CheckRunning(pod *corev1.Pod, _ string) error {
	_, hasAgent := k.agents.Load(pod.UID)
	if _, ok := k.commands.Load(pod.Namespace); !ok && !hasAgent {
		return errors.New("the kubelet cannot be reached")
	}
	return nil
}

func (k *kubelet) Exec(ctx context.Context, pod *corev1.Pod, opts *corev1.PodExecOptions, stdin io.Reader, stdout, _ io.Writer) (int, error) {
	if agent, ok := k.agents.Load(pod.UID); ok {
		agent.(*stepserver.Server).Converse(stdin, stdout)
		return 0, nil
	}
	run, _ := k.commands.Load(pod.Namespace)
	output, code := run.(command)(ctx, opts.Command)
	_, err := io.WriteString(stdout, output)
	return code, errors.Join(ctx.Err(), err)
}

// rootPod returns the pod of a workflow wf that has one step.
func (w *world) rootPod() *corev1.Pod {
	w.Helper()
	pod, err := w.pods.Get(w.Context(), "wf", metav1.GetOptions{})
	w.must(err)
	return pod
}

// run reports, as a scheduler and a kubelet would, that the one pod of wf is running.
func (w *world) run() {
	w.Helper()
	w.awaitPods("wf", 1)
	w.patchPod("wf", `{"spec":{"nodeName":"node-1"}}`)
	w.patchPod("wf", `{"status":{"phase":"Running","containerStatuses":[{"name":"main","state":{"running":{}}}]}}`, "status")
	w.await("the node to be running", func() bool { return w.get("wf").Status.Nodes["wf"].Phase == workflow.Running })
}

// endWithLargeOutput ends the one pod of wf with a value that does not fit its termination message.
func (w *world) endWithLargeOutput() (value, log string) {
	w.Helper()
	w.submit("wf", oneStep+bigOutput)
	return w.reportInLog(w.awaitPods("wf", 1)[0])
}

const bigOutput = "\n    outputs: {parameters: [{name: big, valueFrom: {path: /big}}]}"

// largeReport returns a value, the termination message for it as JSON, and the courier's log.
func (w *world) largeReport(pod corev1.Pod) (value, message, log string) {
	w.Helper()
	run := exectest.Wanted(exectest.Main(&pod.Spec).Command)
	for len(value) < 8*run.Limit {
		value += rand.Text()
	}
	message, frames := execapi.Encode(&execapi.Report{Parameters: map[string]string{"big": value}}, "", run.Limit)
	quoted, err := json.Marshal(message)
	w.must(err)
	return value, string(quoted), strings.Join(frames, "")
}

func (w *world) reportInLog(pod corev1.Pod) (value, log string) {
	w.Helper()
	value, message, log := w.largeReport(pod)
	w.patchPod(pod.Name, `{"status":{"phase":"Succeeded","containerStatuses":[{"name":"main","state":{"terminated":{"finishedAt":"2000-01-01T00:00:00Z","message":`+message+`}}},
		{"name":"tiphys-report","state":{"terminated":{}}}]}}`, "status")
	return value, log
}

func TestResultInALogIsReadBeforeThePodIsReleased(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	value, log := w.endWithLargeOutput()
	c.awaitCalls("GET log", 3) // each of them fails
	c.awaitIdle("pod_cleanup")
	if phase := w.get("wf").Status.Phase; phase != workflow.Running || !held(*w.rootPod()) {
		t.Fatalf("with its result unread, the workflow is %s and its pod held: %t", phase, held(*w.rootPod()))
	}

	w.setLog(log)
	if got := *w.ends("wf", workflow.Succeeded).Status.Nodes["wf"].Outputs.Parameters[0].Value; string(got) != value {
		t.Errorf("got %d bytes that are not the %d reported", len(got), len(value))
	}
	w.awaitRelease()
}

func TestUnreachableLogHoldsUpNoOtherResult(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", loopOf(2)+bigOutput)
	pods := w.awaitPods("wf", 2)
	slices.SortFunc(pods, func(a, b corev1.Pod) int {
		return strings.Compare(a.Annotations[workflow.AnnotationNodeName], b.Annotations[workflow.AnnotationNodeName])
	})
	c.inject("GET log", func(request *http.Request, send sender) (*http.Response, error) {
		if strings.Contains(request.URL.Path, pods[0].Name) {
			return unavailable(request, send)
		}
		return send()
	})
	w.reportInLog(pods[0])
	c.awaitCalls("GET log", 1)
	resume := c.withhold("pods")
	_, log := w.reportInLog(pods[1])
	w.setLog(log)
	resume()
	w.await("the second result", func() bool { return w.get("wf").Status.Progress == "1/2" })
}

func TestLogThatIsNotFoundIsLostOnlyOnceItsPodIsDeleted(t *testing.T) {
	for name, deleted := range map[string]bool{"its kubelet restarts": false, "the pod is deleted": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c := w.start()
			c.inject("GET log", refuse(apierrors.NewNotFound(corev1.Resource("pods/log"), "wf")))
			_, log := w.endWithLargeOutput()
			c.awaitCalls("GET log", 2)
			if deleted {
				w.deletePod("wf")
				w.contains(w.ends("wf", workflow.Error).Status.Message, "the report of its outputs was lost")
				return
			}
			w.setLog(log)
			c.inject("GET log", nil)
			w.ends("wf", workflow.Succeeded)
		})
	}
}

func TestResultMissingFromTheLogIsAnError(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.setLog("rotated away\n")
	w.endWithLargeOutput()
	w.contains(w.ends("wf", workflow.Error).Status.Message, "the report of its outputs was lost")
	w.awaitRelease()
}
