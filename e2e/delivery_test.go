package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

const stepWithAnOutput = `
  templates:
  - name: main
    script: {image: busybox, command: [sh], source: echo fleece >/tmp/out}
    outputs: {parameters: [{name: out, valueFrom: {path: /tmp/out}}]}`

// awaitSucceededPod returns the pod of the workflow's one step, once its kubelet has said that it succeeded.
func (h *harness) awaitSucceededPod(wf *workflow.Workflow) (pod *corev1.Pod) {
	h.Helper()
	h.eventually("the pod has ended", func() bool {
		pod = h.pod(wf, "")
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
	equal(h, "the pod's phase", pod.Status.Phase, corev1.PodSucceeded)
	return pod
}

func TestStepWithOutputsHasNoInitContainer(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, stepWithAnOutput)
	equal(h, "the output", parameter(h.outputs(wf, ""), "out"), "fleece")
	equal(h, "the init containers", len(h.awaitSucceededPod(wf).Spec.InitContainers), 0)
}

func TestAgentDeliversScriptsAlongWithArtifacts(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    steps:
    - - {name: make, template: make}
    - - {name: use, template: use, arguments: {artifacts: [{name: in, from: "{{steps.make.outputs.artifacts.out}}"}]}}
  - name: make
    script: {image: busybox, command: [sh], source: echo fleece >/tmp/out}
    outputs: {artifacts: [{name: out, path: /tmp/out}]}
  - name: use
    inputs: {artifacts: [{name: in, path: /mnt/in}]}
    script: {image: busybox, command: [sh], source: cat $IN >/tmp/out, env: [{name: IN, value: /mnt/in}]}
    outputs: {parameters: [{name: out, valueFrom: {path: /tmp/out}}]}`)
	equal(h, "the output", parameter(h.outputs(wf, "[1].use"), "out"), "fleece")
	equal(h, "make's init containers", len(h.pod(wf, "[0].make").Spec.InitContainers), 0)
	equal(h, "use's init containers", len(h.pod(wf, "[1].use").Spec.InitContainers), 1)
}

func TestPodThatGotNoExecutorIsReplaced(t *testing.T) {
	h := start(t)
	h.submit(`
  podSpecPatch: 'containers: [{name: wait, envFrom: [{secretRef: {name: late}}]}]'` + stepWithAnOutput)
	wf := h.await("the step has run", func(wf *workflow.Workflow) bool {
		node := find(wf, "")
		return node != nil && node.Phase.Finished()
	})
	equal(h, "the init containers", len(h.pod(wf, "").Spec.InitContainers), 1)
	h.createObjects("{apiVersion: v1, kind: Secret, metadata: {name: late}}")
	wf = h.awaitEnd(workflow.Succeeded)
	equal(h, "the output", parameter(h.outputs(wf, ""), "out"), "fleece")
	h.awaitSucceededPod(wf)
}

func TestOutputsArriveWhereAPolicyForbidsHooks(t *testing.T) {
	h := start(t)
	h.installPolicy("ValidatingAdmissionPolicy", `
  validations:
  - expression: object.spec.containers.all(c, !has(c.lifecycle))
    message: lifecycle hooks are forbidden`, "validationActions: [Deny]")
	h.eventually("the policy is in force", func() bool {
		probe := corev1.Container{Name: "probe", Image: "busybox", Lifecycle: &corev1.Lifecycle{}}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: corev1.PodSpec{Containers: []corev1.Container{probe}}}
		_, err := h.kube.CoreV1().Pods(h.namespace).Create(h.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), "hooks are forbidden")
	})
	wf := h.run(workflow.Succeeded, stepWithAnOutput)
	equal(h, "the output", parameter(h.outputs(wf, ""), "out"), "fleece")
}
