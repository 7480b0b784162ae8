package e2e

import (
	"crypto/md5"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestLargestParameterArrivesBesideAChattyProcessAndIsInNoLog(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    container:
      image: busybox
      command: [sh, -ec]
      args:
      - |
        { printf secret-; head -c 30000 /dev/urandom | base64 | tr -d '\n'; yes | tr -d '\n'; } | head -c 1048576 > /tmp/value
        md5sum < /tmp/value | cut -c1-32 > /tmp/sum
        (while :; do echo chatter; done) &
    outputs:
      parameters: [{name: value, valueFrom: {path: /tmp/value, default: none}}, {name: sum, valueFrom: {path: /tmp/sum}}]`)
	value := parameter(h.outputs(wf, ""), "value")
	equal(h, "the value's length", len(value), 1<<20)
	equal(h, "its checksum", fmt.Sprintf("%x", md5.Sum([]byte(value))), parameter(h.outputs(wf, ""), "sum"))

	h.eventually("the pod has ended", func() bool { return h.pod(wf, "").Status.Phase != corev1.PodRunning })
	pod := h.pod(wf, "")
	equal(h, "the pod's phase", pod.Status.Phase, corev1.PodSucceeded)
	equal(h, "main's log has only its own lines", strings.Trim(h.log(wf, ""), "chater\n"), "")
	equal(h, "the courier's log shows the value", strings.Contains(h.containerLog(pod, "tiphys-report"), "secret-"), false)
}

func TestValuePastTheLimitIsAnErrorAndNotItsDefault(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, `
  templates:
  - name: main
    steps:
    - [{name: parameter, template: parameter}, {name: result, template: result}]
    - [{name: use, template: result, when: "{{=len(steps.result.outputs.result) > 0}}"}]
  - name: parameter
    container: {image: busybox, command: [sh, -c, 'yes | head -c 1048579 > /tmp/value']}
    outputs: {parameters: [{name: value, valueFrom: {path: /tmp/value, default: "[]"}}]}
  - name: result
    container: {image: busybox, command: [sh, -c, 'yes 0123456789012345678901234567890123456789 | head -c 1048579']}`)
	for _, step := range []string{"[0].parameter", "[0].result"} {
		equal(h, step+"'s phase", h.node(wf, step).Phase, workflow.Error)
		h.contains(step+"'s message", h.node(wf, step).Message, "larger than the limit of 1 MiB")
	}
	equal(h, "the parameter", parameter(h.outputs(wf, "[0].parameter"), "value"), "<absent>")
}
