package e2e

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/kube/podexec"
	"github.com/tiphys-io/tiphys/workflow"
)

// This file extends the harness for workflows that are suspended, draining or deleted.

type annotations = map[string]string

const (
	background = metav1.DeletePropagationBackground
	foreground = metav1.DeletePropagationForeground
)

// worker returns the fields of a template that runs a script with an emptyDir at $WORK.
// The path is in a variable so that it also works unconfined.
func (h *harness) worker(script string) string {
	return `
    volumes: [{name: work, emptyDir: {}}]
    container:
      image: busybox
      command: [sh, -c, ` + h.quote(script) + `]
      env: [{name: WORK, value: /mnt/work}]
      volumeMounts: [{name: work, mountPath: /mnt/work}]`
}

func (h *harness) submitAnnotated(annotated annotations, spec string) {
	h.Helper()
	wf := h.untyped(spec)
	wf.SetAnnotations(annotated)
	h.create(wf)
}

func (h *harness) create(wf *unstructured.Unstructured) {
	h.Helper()
	manifest, err := wf.MarshalJSON()
	h.must(err)
	_, err = h.workflows.Create(h.Context(), manifest)
	h.must(err)
}

// annotate sets an annotation, or removes it if value is empty.
func (h *harness) annotate(key, value string) {
	h.Helper()
	encoded := "null"
	if value != "" {
		encoded = h.quote(value)
	}
	h.patch(`{"metadata": {"annotations": {` + h.quote(key) + `: ` + encoded + `}}}`)
}

func (h *harness) current() *workflow.Workflow {
	h.Helper()
	wf, err := h.workflows.Get(h.Context(), name)
	h.must(err)
	return wf
}

// awaitCondition returns the first state in which a condition is true and its message holds a text.
func (h *harness) awaitCondition(kind workflow.ConditionType, message string) *workflow.Workflow {
	h.Helper()
	return h.awaitState(string(kind)+" says "+h.quote(message), func(wf *workflow.Workflow) bool {
		condition := wf.Status.FindCondition(kind)
		return condition != nil && strings.Contains(condition.Message, message)
	})
}

func (h *harness) awaitEvent(reason, message string) {
	h.Helper()
	h.eventually("the event "+reason+" says "+h.quote(message), func() bool {
		events, err := h.kube.CoreV1().Events(h.namespace).List(h.Context(), metav1.ListOptions{})
		h.must(err)
		return slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, message) })
	})
}

// followLog opens a running step's log, so that all of it can be read even if the pod is deleted.
func (h *harness) followLog(wf *workflow.Workflow, path string) (whole func() string) {
	h.Helper()
	ctx, cancel := context.WithTimeout(h.Context(), patience)
	h.Cleanup(cancel)
	options := &corev1.PodLogOptions{Container: workflow.MainContainer, Follow: true}
	log, err := h.kube.CoreV1().Pods(h.namespace).GetLogs(h.pod(wf, path).Name, options).Stream(ctx)
	h.must(err)
	return func() string {
		h.Helper()
		defer func() { _ = log.Close() }()
		all, err := io.ReadAll(log)
		h.must(err)
		return string(all)
	}
}

// open creates the file $WORK/open in a worker's pod.
func (h *harness) open(pod *corev1.Pod) {
	h.Helper()
	execs, err := podexec.New(config)
	h.must(err)
	// The exit code says nothing: the step may end, and kill the command, as soon as the file exists.
	_, err = execs.Run(h.Context(), h.namespace, pod.Name, workflow.MainContainer, []string{"sh", "-c", `: > "$WORK/open"`}, "")
	h.must(err)
}

// remove deletes the workflow, which a finalizer must hold, and returns its state just after.
func (h *harness) remove(wf *workflow.Workflow, cascade metav1.DeletionPropagation) *workflow.Workflow {
	h.Helper()
	held, err := h.workflows.Remove(h.Context(), &wf.ObjectMeta, cascade)
	h.must(err)
	if held == nil {
		h.Fatal("no finalizer held the workflow")
	}
	return held.Summary
}

// awaitGone follows the workflow on from a state, and returns its last one. It fails
// at a state in which one of the unwanted conditions is true.
func (h *harness) awaitGone(wf *workflow.Workflow, unwanted ...workflow.ConditionType) *workflow.Workflow {
	h.Helper()
	ctx, cancel := context.WithTimeout(h.Context(), patience)
	defer cancel()
	err := h.workflows.Follow(ctx, &wf.ObjectMeta, func(stored *client.Stored) bool {
		var err error
		wf, err = stored.Decode(h.Context())
		h.must(err)
		for _, kind := range unwanted {
			if condition := wf.Status.FindCondition(kind); condition != nil {
				h.Fatalf("%s: %s", kind, condition.Message)
			}
		}
		return false
	})
	if err != nil {
		h.Fatalf("waiting until the workflow is gone: %v", err)
	}
	return wf
}

// awaitCleanedUp returns once the first try at the cleanup has succeeded and nothing is left.
func (h *harness) awaitCleanedUp(deleted *workflow.Workflow) {
	h.Helper()
	last := h.awaitGone(deleted, workflow.ConditionCleanupFailed, workflow.ConditionCleanupAbandoned)
	equal(h, "the cleanup's phase", h.node(last, ".onDelete:1").Phase, workflow.Succeeded)
	h.awaitNothingLeft()
}

var detached = metav1.ListOptions{LabelSelector: workflow.LabelDetached}

func (h *harness) clones() (secrets []corev1.Secret, configMaps []corev1.ConfigMap) {
	h.Helper()
	secretList, err := h.kube.CoreV1().Secrets(h.namespace).List(h.Context(), detached)
	h.must(err)
	configMapList, err := h.kube.CoreV1().ConfigMaps(h.namespace).List(h.Context(), detached)
	h.must(err)
	return secretList.Items, configMapList.Items
}

func (h *harness) awaitClones(each int) {
	h.Helper()
	h.eventually("the clones are as many as they should be", func() bool {
		secrets, configMaps := h.clones()
		return len(secrets) == each && len(configMaps) == each
	})
}

func (h *harness) budgets() (_ []policyv1.PodDisruptionBudget, served bool) {
	h.Helper()
	list, err := h.kube.PolicyV1().PodDisruptionBudgets(h.namespace).List(h.Context(), metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, false
	}
	h.must(err)
	return list.Items, true
}

func (h *harness) awaitNothingLeft() {
	h.Helper()
	h.eventually("no pod is left", func() bool { return len(h.pods()) == 0 })
	h.awaitClones(0)
	h.eventually("no disruption budget is left", func() bool {
		budgets, _ := h.budgets()
		return len(budgets) == 0
	})
}

func conditions(wf *workflow.Workflow) string {
	encoded, _ := json.Marshal(wf.Status.Conditions) // They are only strings.
	return string(encoded)
}
