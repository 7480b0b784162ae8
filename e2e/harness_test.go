package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
	"github.com/tiphys-io/tiphys/workflow"
)

// patience bounds each wait. It is far above what a healthy cluster needs.
const patience = 3 * time.Minute

// name is that of every workflow made by manifest. Each test has a namespace to itself.
const name = "wf"

// idle runs until it is stopped.
const idle = `{image: busybox, command: [sh, -c, 'trap "exit 143" TERM; echo idling; sleep 600 & wait']}`

// A harness is a test with a namespace of its own.
type harness struct {
	*testing.T
	namespace string
	kube      kubernetes.Interface
	workflows *clienttest.Workflows
}

// start makes the test parallel and gives it a namespace.
func start(t *testing.T) *harness {
	t.Helper()
	t.Parallel()
	h := &harness{T: t}
	var err error
	h.kube, err = kubernetes.NewForConfig(config)
	h.must(err)
	namespaces := h.kube.CoreV1().Namespaces()
	created, err := namespaces.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "tiphys-e2e-"}}, metav1.CreateOptions{})
	h.must(err)
	h.namespace = created.Name
	h.workflows, err = clienttest.New(config, h.namespace)
	h.must(err)
	t.Cleanup(func() {
		if t.Failed() {
			h.describe()
		}
		if err := namespaces.Delete(context.Background(), h.namespace, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			h.must(err)
		}
	})
	h.awaitAdmission()
	return h
}

// awaitAdmission waits for the default ServiceAccount, on clusters that refuse pods without it.
func (h *harness) awaitAdmission() {
	h.Helper()
	probe := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "probe"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "busybox"}}},
	}
	h.eventually("pods are admitted", func() bool {
		_, err := h.kube.CoreV1().Pods(h.namespace).Create(h.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "serviceaccount") {
			return false
		}
		h.must(err)
		return true
	})
}

func (h *harness) describe() {
	list, err := h.workflows.List(context.Background(), metav1.ListOptions{})
	if err != nil {
		h.Log(err)
		return
	}
	for i := range list.Items {
		h.Log("\n" + strings.Join(display.Tree(&list.Items[i], time.Now(), display.Style{}), "\n"))
		h.Log("finalizers:", list.Items[i].Finalizers, "conditions:", conditions(&list.Items[i]))
	}
}

func (h *harness) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *harness) eventually(what string, holds func() bool) {
	h.Helper()
	err := wait.PollUntilContextTimeout(h.Context(), 100*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		return holds(), nil
	})
	if err != nil {
		h.Fatalf("waiting until %s: %v", what, err)
	}
}

// manifest wraps a spec, given as YAML indented by two spaces, whose entrypoint is main.
func (h *harness) manifest(spec string) []byte {
	h.Helper()
	const head = "apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nmetadata: {name: " + name + "}\nspec:\n  entrypoint: main"
	manifest, err := yaml.YAMLToJSONStrict([]byte(head + spec))
	h.must(err)
	return manifest
}

func (h *harness) submit(spec string) {
	h.Helper()
	_, err := h.workflows.Create(h.Context(), h.manifest(spec))
	h.must(err)
}

func (h *harness) patch(patch string) {
	h.Helper()
	_, err := h.workflows.Patch(h.Context(), name, []byte(patch))
	h.must(err)
}

// await returns the first state of which holds is true, and fails if the workflow ends before.
func (h *harness) await(what string, holds func(*workflow.Workflow) bool) *workflow.Workflow {
	h.Helper()
	wf := h.awaitState(what, func(wf *workflow.Workflow) bool { return holds(wf) || wf.Status.Phase.Finished() })
	if !holds(wf) {
		h.Fatalf("waiting until %s: the workflow is %s: %s", what, wf.Status.Phase, wf.Status.Message)
	}
	return wf
}

// awaitState is await for what may come after the workflow's end.
func (h *harness) awaitState(what string, holds func(*workflow.Workflow) bool) *workflow.Workflow {
	h.Helper()
	return h.awaitNamed(name, what, holds)
}

func (h *harness) awaitNamed(name, what string, holds func(*workflow.Workflow) bool) *workflow.Workflow {
	h.Helper()
	ctx, cancel := context.WithTimeout(h.Context(), patience)
	defer cancel()
	wf, err := h.workflows.Watch(ctx, name, holds)
	if err != nil {
		h.Fatalf("waiting until %s: %v", what, err)
	}
	return wf
}

func (h *harness) awaitEnd(want workflow.Phase) *workflow.Workflow {
	h.Helper()
	return h.await("the workflow is "+string(want), func(wf *workflow.Workflow) bool { return wf.Status.Phase == want })
}

// run submits a spec and returns the workflow once it has ended in the wanted phase.
func (h *harness) run(want workflow.Phase, spec string) *workflow.Workflow {
	h.Helper()
	h.submit(spec)
	return h.awaitEnd(want)
}

// awaitIdling returns once the entrypoint, which runs idle, has set its trap.
func (h *harness) awaitIdling() *workflow.Workflow {
	h.Helper()
	return h.awaitLine("", "idling")
}

// awaitLine returns once a step is running and has printed a line.
func (h *harness) awaitLine(path, line string) *workflow.Workflow {
	h.Helper()
	wf := h.await("the step runs", func(wf *workflow.Workflow) bool {
		node := find(wf, path)
		return node != nil && node.Phase == workflow.Running
	})
	h.eventually("the step prints "+line, func() bool { return strings.Contains(h.log(wf, path), line+"\n") })
	return wf
}

// find takes a node's name without the workflow's, such as "[0].a", or "" for the root.
func find(wf *workflow.Workflow, path string) *workflow.Node {
	node, _ := wf.Status.Nodes.Find(wf.Name, wf.Name+path)
	return node
}

func (h *harness) node(wf *workflow.Workflow, path string) *workflow.Node {
	h.Helper()
	node := find(wf, path)
	if node == nil {
		h.Fatalf("there is no node %s%s", wf.Name, path)
	}
	return node
}

func (h *harness) outputs(wf *workflow.Workflow, path string) *workflow.Outputs {
	h.Helper()
	outputs := h.node(wf, path).Outputs
	if outputs == nil {
		h.Fatalf("node %s%s has no outputs", wf.Name, path)
	}
	return outputs
}

func (h *harness) pod(wf *workflow.Workflow, path string) *corev1.Pod {
	h.Helper()
	pod, err := h.kube.CoreV1().Pods(h.namespace).Get(h.Context(), workflow.PodName(&wf.ObjectMeta, h.node(wf, path)), metav1.GetOptions{})
	h.must(err)
	return pod
}

func (h *harness) pods() []corev1.Pod {
	h.Helper()
	list, err := h.kube.CoreV1().Pods(h.namespace).List(h.Context(), metav1.ListOptions{})
	h.must(err)
	return list.Items
}

func (h *harness) log(wf *workflow.Workflow, path string) string {
	h.Helper()
	return h.containerLog(h.pod(wf, path), workflow.MainContainer)
}

func (h *harness) containerLog(pod *corev1.Pod, container string) string {
	h.Helper()
	log, err := h.kube.CoreV1().Pods(h.namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container}).DoRaw(h.Context())
	h.must(err)
	return string(log)
}

func (h *harness) awaitRelease() {
	h.Helper()
	h.eventually("every pod is released", func() bool {
		for _, pod := range h.pods() {
			if len(pod.Finalizers) > 0 || pod.Labels[workflow.LabelCompleted] != "true" {
				return false
			}
		}
		return true
	})
}

func equal[T comparable](h *harness, what string, got, want T) {
	h.Helper()
	if got != want {
		h.Errorf("%s is %.300q, want %.300q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (h *harness) contains(what, got, want string) {
	h.Helper()
	if !strings.Contains(got, want) {
		h.Errorf("%s is %.300q, want it to contain %q", what, got, want)
	}
}

func text[T ~string](value *T) string {
	if value == nil {
		return "<absent>"
	}
	return string(*value)
}

func parameter(outputs *workflow.Outputs, name string) string {
	if p := workflow.FindParameter(outputs.Parameters, name); p != nil {
		return text(p.Value)
	}
	return "<absent>"
}

// quote writes any text as a YAML scalar.
func (h *harness) quote(value string) string {
	quoted, err := json.Marshal(value)
	h.must(err)
	return string(quoted)
}
