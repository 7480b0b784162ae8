package engine_test

import (
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestATemplateRefBringsItsResourcesPodMetadata(t *testing.T) {
	w := newWorld(t, parse(t, `
podMetadata: {labels: {role: workflow, team: blue}}
templates: [{name: main, steps: [[{name: a, templateRef: {name: lib, template: outer}}]]}]`))
	resource := &workflow.WorkflowTemplate{}
	w.must(yaml.UnmarshalStrict([]byte(`
podMetadata: {labels: {role: resource, tier: resource}, annotations: {inject: "false"}}
templates:
- {name: outer, steps: [[{name: b, template: inner}]]}
- {name: inner, metadata: {labels: {tier: own}}, container: {image: i, command: [echo]}}`), &resource.Spec))
	w.templates[workflow.WorkflowTemplateRef{Name: "lib"}] = resource
	w.settle()
	pod := w.livePods()[0]
	if got := pod.Labels["role"] + " " + pod.Labels["tier"] + " " + pod.Labels["team"] + " " + pod.Annotations["inject"]; got != "resource own blue false" {
		t.Errorf("got %q", got)
	}
	if own := resource.Spec.Templates[1].Metadata.Labels; len(own) != 1 {
		t.Errorf("the resource was changed: %v", own)
	}
}
