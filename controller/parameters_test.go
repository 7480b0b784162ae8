package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestAConfigMapParameterIsReadWhenItsStepBegins(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("tide", `
spec:
  entrypoint: main
  arguments: {parameters: [{name: shared, valueFrom: {default: none, configMapKeyRef: {name: tide, key: level}}}]}
  templates:
  - name: main
    steps: [[{name: before, template: read}], [{name: after, template: read}]]
  - name: read
    inputs:
      parameters:
      - {name: own, valueFrom: {default: none, configMapKeyRef: {name: tide, key: level}}}
      - {name: shared, value: "{{workflow.parameters.shared}}"}
    container: {image: busybox, command: ["true"]}`)
	w.awaitPods("tide", 1)
	_, err := w.core.ConfigMaps(w.namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "tide", Labels: map[string]string{workflow.LabelConfigMapType: "Parameter"}},
		Data:       map[string]string{"level": "high"},
	}, metav1.CreateOptions{})
	w.must(err)
	wf := w.drive("tide")
	for name, want := range map[string]workflow.Text{"tide[0].before": "none", "tide[1].after": "high"} {
		node, _ := wf.Status.Nodes.Find(wf.Name, name)
		for _, input := range node.Inputs.Parameters {
			if *input.Value != want {
				t.Errorf("%s: %s is %q, want %q", name, input.Name, *input.Value, want)
			}
		}
	}
}

func TestFieldsWithNoEffectAreNamedOnTheWorkflow(t *testing.T) {
	w := newWorld(t)
	template := `{"apiVersion": "argoproj.io/v1alpha1", "kind": "WorkflowTemplate", "metadata": {"name": "library"},
		"spec": {"templates": [{"name": "rest", "priority": 1, "synchronization": {"mutex": {"name": "m"}}, "suspend": {"duration": "0"}}]}}`
	w.must(w.core.RESTClient().Post().AbsPath("/apis", workflow.GroupVersion.String(), "namespaces", w.namespace, workflow.TemplateResource).
		SetHeader("Content-Type", "application/json").Body([]byte(template)).Do(t.Context()).Error())
	w.start()
	w.submit("old", `
spec:
  entrypoint: main
  podPriority: 1
  synchronization: {mutex: {name: whole}}
  templates: [{name: main, steps: [[{name: a, templateRef: {name: library, template: rest}}]]}]`)
	warning := w.ends("old", workflow.Succeeded).Status.FindCondition(workflow.ConditionSpecWarning)
	if warning == nil {
		t.Fatal("the workflow has no warning")
	}
	w.contains(warning.Message, "spec.podPriority: unknown field", `WorkflowTemplate "library": spec.templates[0].priority: unknown field`)
	w.contains(w.raw("old"), `"podPriority":1`, `"mutex":{"name":"whole"}`, `"mutex":{"name":"m"}`)
}
