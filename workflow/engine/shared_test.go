package engine_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// podsOf runs a workflow to its end, and returns its pods by the names of their nodes.
func podsOf(t *testing.T, spec string) (*world, map[string]*corev1.Pod) {
	t.Helper()
	w, pods := newWorld(t, parse(t, spec)), map[string]*corev1.Pod{}
	w.onAction = func(_ string, pod *corev1.Pod) { pods[nodeName(pod)] = pod }
	w.drain()
	return w, pods
}

func TestVolumesUseTheValuesOfEnclosingTemplates(t *testing.T) {
	const spec = `
volumes:
- name: data
  persistentVolumeClaim: {claimName: "{{inputs.parameters.team}}-{{steps.make.outputs.result}}-{{inputs.parameters.own}}"}
templates:
- name: main
  inputs: {parameters: [{name: team, value: blue}]}
  steps:
  - - {name: make, template: echo, when: "WHEN", arguments: {parameters: [{name: v, value: made}]}}
  - - {name: inner, template: inner}
- name: inner
  dag: {tasks: [{name: use, template: use}]}
- name: use
  inputs: {parameters: [{name: own, value: leaf}]}
  container: {image: i, command: [echo, "{{=inputs.parameters.team ?? 'unseen'}}"], volumeMounts: [{name: data, mountPath: /data}]}`

	w, pods := podsOf(t, strings.Replace(spec, "WHEN", "true", 1))
	pod := pods["w[1].inner.use"]
	if pod == nil {
		t.Fatal(strings.Join(describe(w.in.Workflow), "\n"))
	}
	if got := w.encode(pod.Spec.Volumes); !strings.Contains(got, `"claimName":"blue-made-leaf"`) {
		t.Errorf("the volumes are %s", got)
	}
	if got := argv(pod)[1]; got != "unseen" {
		t.Errorf("the container sees its caller's input %q", got)
	}

	w, _ = podsOf(t, strings.Replace(spec, "WHEN", "false", 1))
	if got := strings.Join(describe(w.in.Workflow), "\n"); !strings.Contains(got, "steps.make.outputs.result has no value") {
		t.Errorf("with the step skipped:\n%s", got)
	}
}

func TestSharedPodSettingsMayNameWhatAStepLacks(t *testing.T) {
	w, pods := podsOf(t, `
podMetadata: {annotations: {about: "{{inputs.parameters.v}} {{workflow.labels.team}}"}}
templates:
- name: main
  steps: [[{name: with, template: echo, arguments: {parameters: [{name: v, value: given}]}}, {name: without, template: ok}]]`)
	if w.status().Phase != workflow.Succeeded {
		t.Fatal(strings.Join(describe(w.in.Workflow), "\n"))
	}
	for node, want := range map[string]string{
		"w[0].with":    "given {{workflow.labels.team}}",
		"w[0].without": "{{inputs.parameters.v}} {{workflow.labels.team}}",
	} {
		if got := pods[node].Annotations["about"]; got != want {
			t.Errorf("%s: got %q, want %q", node, got, want)
		}
	}
}
