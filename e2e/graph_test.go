package e2e

import (
	"fmt"
	"hash/fnv"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

const echoTemplate = `
  - name: echo
    inputs: {parameters: [{name: text}]}
    container: {image: busybox, command: [echo, "{{inputs.parameters.text}}"]}`

func TestPlainStepIsOneContainerAsWritten(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - {name: main, container: {image: busybox, command: [echo], args: [hello]}}`)

	equal(h, "the log", h.log(wf, ""), "hello\n")
	equal(h, "the exit code", text(h.outputs(wf, "").ExitCode), "0")
	equal(h, "the progress", wf.Status.Progress, "1/1")
	pod := h.pod(wf, "")
	equal(h, "the pod's name", pod.Name, name)
	equal(h, "the number of containers", len(pod.Spec.InitContainers)+len(pod.Spec.Containers), 1)
	equal(h, "the command", fmt.Sprint(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args), "[echo] [hello]")
	h.awaitRelease()
}

func TestScriptWithNoOutputsIsOneContainer(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - {name: main, script: {image: busybox, command: [sh], source: "echo $((6 * 7))"}}`)

	equal(h, "the log", h.log(wf, ""), "42\n")
	pod := h.pod(wf, "")
	equal(h, "the number of containers", len(pod.Spec.InitContainers)+len(pod.Spec.Containers), 1)
}

func TestStepsHaveTheNamesAndLabelsThatClientsExpect(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    steps:
    - - {name: a, template: echo, arguments: {parameters: [{name: text, value: one}]}}
    - - {name: b, template: echo, arguments: {parameters: [{name: text, value: "{{steps.a.outputs.result}} two"}]}}
      - {name: c, template: echo, when: "{{steps.a.outputs.result}} == two", arguments: {parameters: [{name: text, value: x}]}}`+echoTemplate)

	equal(h, "b's log", h.log(wf, "[1].b"), "one two\n")
	equal(h, "c's phase", h.node(wf, "[1].c").Phase, workflow.Skipped)
	equal(h, "the root's type", h.node(wf, "").Type, workflow.NodeSteps)
	equal(h, "the first group's type", h.node(wf, "[0]").Type, workflow.NodeStepGroup)
	equal(h, "the phase label", wf.Labels["workflows.argoproj.io/phase"], "Succeeded")
	equal(h, "the completed label", wf.Labels["workflows.argoproj.io/completed"], "true")
	equal(h, "the number of pods", len(h.pods()), 2)

	hash := fnv.New32a()
	_, _ = hash.Write([]byte("wf[1].b"))
	node, pod := h.node(wf, "[1].b"), h.pod(wf, "[1].b")
	equal(h, "the node's ID", node.ID, fmt.Sprintf("wf-%d", hash.Sum32()))
	equal(h, "the node's display name", node.DisplayName, "b")
	equal(h, "the node's boundary", node.BoundaryID, name)
	equal(h, "the pod's name", pod.Name, fmt.Sprintf("wf-echo-%d", hash.Sum32()))
	equal(h, "the pod's workflow label", pod.Labels["workflows.argoproj.io/workflow"], name)
	equal(h, "the pod's node ID", pod.Annotations["workflows.argoproj.io/node-id"], node.ID)
	equal(h, "the pod's node name", pod.Annotations["workflows.argoproj.io/node-name"], "wf[1].b")
	equal(h, "whether the workflow controls the pod", metav1.IsControlledBy(pod, wf), true)
	h.awaitRelease()
}

func TestFailedTaskOmitsItsSuccessorsAndSaysWhy(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, `
  templates:
  - name: main
    dag:
      failFast: false
      tasks:
      - {name: plain, template: fail}
      - {name: wrapped, template: fail}
      - {name: next, depends: plain, template: echo, arguments: {parameters: [{name: text, value: x}]}}
      - name: rescue
        depends: wrapped.Failed
        template: echo
        arguments: {parameters: [{name: text, value: "{{tasks.wrapped.exitCode}} {{tasks.wrapped.outputs.result}}"}]}
  - name: fail
    container: {image: busybox, command: [sh, -c, "echo partial; printf 'out of rope' > /dev/termination-log; exit 7"]}`+echoTemplate)

	for _, path := range []string{".plain", ".wrapped"} {
		equal(h, path+"'s phase", h.node(wf, path).Phase, workflow.Failed)
		equal(h, path+"'s exit code", text(h.outputs(wf, path).ExitCode), "7")
		equal(h, path+"'s message", h.node(wf, path).Message, "main: Error (exit code 7): out of rope")
	}
	equal(h, "next's phase", h.node(wf, ".next").Phase, workflow.Omitted)
	equal(h, "rescue's log", h.log(wf, ".rescue"), "7 partial\n")
	equal(h, "whether rescue follows wrapped", slices.Contains(h.node(wf, ".wrapped").Children, h.node(wf, ".rescue").ID), true)
	equal(h, "the phase label", wf.Labels[workflow.LabelPhase], "Failed")
	h.awaitRelease()
}

func TestMissingProgramIsNamed(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, `
  templates:
  - {name: main, container: {image: busybox, command: [no-such-program]}}`)

	h.contains("the message", wf.Status.Message, "no-such-program")
}

func TestRetriesRunOutAndThenTheExitHandlerRuns(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, `
  onExit: last
  templates:
  - name: main
    retryStrategy: {limit: 1}
    container: {image: busybox, command: [sh, -c, "exit 1{{retries}}"]}
  - {name: last, container: {image: busybox, command: [echo, "{{workflow.status}}"]}}`)

	equal(h, "the root's type", h.node(wf, "").Type, workflow.NodeRetry)
	equal(h, "the first exit code", text(h.outputs(wf, "(0)").ExitCode), "10")
	equal(h, "the second exit code", text(h.outputs(wf, "(1)").ExitCode), "11")
	equal(h, "the handler's log", h.log(wf, ".onExit"), "Failed\n")
	equal(h, "the handler's label", h.pod(wf, ".onExit").Labels[workflow.LabelOnExit], "true")
	equal(h, "the number of pods", len(h.pods()), 3)
}

func TestInitContainerFillsAVolume(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  volumes: [{name: hold, emptyDir: {}}]
  templates:
  - name: main
    initContainers:
    - {name: load, image: busybox, command: [sh, -c, "echo fleece > /mnt/hold/cargo"], mirrorVolumeMounts: true}
    container:
      image: busybox
      command: [cat, /mnt/hold/cargo]
      volumeMounts: [{name: hold, mountPath: /mnt/hold}]`)

	equal(h, "the log", h.log(wf, ""), "fleece\n")
}
