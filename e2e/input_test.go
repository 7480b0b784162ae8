package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/tiphys-io/tiphys/workflow"
)

// runUntyped is for workflows that our types cannot hold. It returns the finished object.
func (h *harness) runUntyped(wf *unstructured.Unstructured) *unstructured.Unstructured {
	h.Helper()
	api, err := dynamic.NewForConfig(config)
	h.must(err)
	workflows := api.Resource(workflow.GroupVersion.WithResource(workflow.Resource)).Namespace(h.namespace)
	_, err = workflows.Create(h.Context(), wf, metav1.CreateOptions{})
	h.must(err)
	h.eventually("the workflow ends", func() bool {
		wf, err = workflows.Get(h.Context(), name, metav1.GetOptions{})
		h.must(err)
		return workflow.Phase(h.field(wf, "status", "phase")).Finished()
	})
	return wf
}

func (h *harness) untyped(spec string) *unstructured.Unstructured {
	h.Helper()
	wf := &unstructured.Unstructured{}
	h.must(wf.UnmarshalJSON(h.manifest(spec)))
	return wf
}

func (h *harness) field(wf *unstructured.Unstructured, path ...string) string {
	h.Helper()
	value, _, err := unstructured.NestedString(wf.Object, path...)
	h.must(err)
	return value
}

func TestUnknownFieldsSurviveARun(t *testing.T) {
	h := start(t)
	wf := h.untyped(`
  templates:
  - {name: main, container: {image: busybox, command: ["true"]}}`)
	paths := [][]string{
		{"metadata", "labels", "example.com/crew"},
		{"metadata", "annotations", "example.com/note"},
		{"spec", "fromTheFuture"},
		{"spec", "arguments", "fromTheFuture"},
		{"status", "fromTheFuture"},
	}
	for _, path := range paths {
		h.must(unstructured.SetNestedField(wf.Object, "kept", path...))
	}
	wf = h.runUntyped(wf)

	equal(h, "the phase", h.field(wf, "status", "phase"), "Succeeded")
	for _, path := range paths {
		if got := h.field(wf, path...); got != "kept" {
			t.Errorf("%v is %q after the run", path, got)
		}
	}
}

func TestWorkflowThatCannotRunFailsAndNamesTheCause(t *testing.T) {
	for problem, c := range map[string]struct{ spec, want string }{
		"a missing template": {want: `spec.templates[0].steps[0][0].template: there is no template "nowhere"`, spec: `
  templates: [{name: main, steps: [[{name: a, template: nowhere}]]}]`},
		"a value of the wrong type": {want: "spec.templates[0].container.command", spec: `
  templates: [{name: main, container: {image: busybox, command: 7}}]`},
		"an unsupported feature": {want: "running Windows pods is not supported", spec: `
  templates: [{name: main, container: {image: busybox}, nodeSelector: {kubernetes.io/os: windows}}]`},
	} {
		t.Run(problem, func(t *testing.T) {
			h := start(t)
			wf := h.runUntyped(h.untyped(c.spec))

			equal(h, "the phase", h.field(wf, "status", "phase"), "Failed")
			h.contains("the message", h.field(wf, "status", "message"), c.want)
			equal(h, "the completed label", wf.GetLabels()[workflow.LabelCompleted], "true")
			equal(h, "the number of pods", len(h.pods()), 0)
		})
	}
}
