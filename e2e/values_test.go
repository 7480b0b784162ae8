package e2e

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestOutputParametersReachLaterStepsAndTheWorkflow(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  arguments: {parameters: [{name: port, value: Iolcus}]}
  volumes: [{name: out, emptyDir: {}}]
  templates:
  - name: main
    dag:
      tasks:
      - {name: write, template: write, arguments: {parameters: [{name: from, value: "{{workflow.parameters.port}}"}]}}
      - name: read
        depends: write
        template: echo
        arguments: {parameters: [{name: text, value: "{{tasks.write.outputs.parameters.route}}, {{tasks.write.outputs.parameters.cargo}}"}]}
  - name: write
    inputs: {parameters: [{name: from}, {name: to, default: Colchis}]}
    container:
      image: busybox
      command: [sh, -c, "echo {{inputs.parameters.from}} to {{inputs.parameters.to}} > /mnt/out/route"]
      volumeMounts: [{name: out, mountPath: /mnt/out}]
    outputs:
      parameters:
      - {name: route, globalName: route, valueFrom: {path: /mnt/out/route}}
      - {name: cargo, valueFrom: {path: /mnt/out/missing, default: empty}}`+echoTemplate)

	equal(h, "read's log", h.log(wf, ".read"), "Iolcus to Colchis, empty\n")
	if wf.Status.Outputs == nil {
		t.Fatal("the workflow has no outputs")
	}
	equal(h, "the global output", parameter(wf.Status.Outputs, "route"), "Iolcus to Colchis")
	h.awaitRelease()
}

func TestStepWithNoTokenHasItsOutputsRead(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  automountServiceAccountToken: false
  templates:
  - name: main
    container: {image: busybox, command: [sh, -c, "test ! -e /var/run/secrets/kubernetes.io/serviceaccount/token && echo none > /tmp/token"]}
    outputs: {parameters: [{name: token, valueFrom: {path: /tmp/token}}]}`)

	equal(h, "the output", string(*h.outputs(wf, "").Parameters[0].Value), "none")
	for _, volume := range h.pod(wf, "").Spec.Volumes {
		if volume.Projected != nil || volume.Secret != nil {
			t.Errorf("the pod has credentials in the volume %s", volume.Name)
		}
	}
}

func TestLargestResultArrivesWholeAndIsPassedOn(t *testing.T) {
	h := start(t)
	const size = 256 << 10
	wf := h.run(workflow.Succeeded, fmt.Sprintf(`
  templates:
  - name: main
    steps:
    - - {name: make, template: make}
    - - {name: check, template: check, arguments: {parameters: [{name: data, value: "{{steps.make.outputs.result}}"}]}}
  - name: make
    script:
      image: busybox
      command: [sh]
      source: |
        data=$(head -c %d /dev/urandom | base64 | tr -d '\n')
        printf %%s "$data" | sha256sum >&2
        echo "$data"
  - name: check
    inputs: {parameters: [{name: data}]}
    script:
      image: busybox
      command: [sh]
      source: printf %%s '{{inputs.parameters.data}}' | sha256sum`, size/4*3))

	result := text(h.outputs(wf, "[0].make").Result)
	sum := fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(result)))
	equal(h, "the result's size", len(result), size)
	h.contains("the producer's log", h.log(wf, "[0].make"), sum)
	equal(h, "the consumer's log", h.log(wf, "[1].check"), sum)
	h.awaitRelease()
}

func TestValuesArriveByteForByte(t *testing.T) {
	h := start(t)
	const (
		awkward = "\"double\" 'single' `back` \\n \\\\ \\\" <&> %s $HOME $$ $$$$\n\n\tIásōn Ἀργώ 船 🚢 12345678901234567890123 end"
		// Kubernetes itself expands these in a command or a variable, so they take the other routes.
		dollars = awkward + " $(PATH) $$(PATH)"
	)
	wf := h.run(workflow.Succeeded, `
  arguments:
    parameters:
    - {name: awkward, value: `+h.quote(awkward)+`}
    - {name: dollars, value: `+h.quote(dollars)+`}
    - {name: big, value: 9007199254740993}
  volumes: [{name: out, emptyDir: {}}]
  templates:
  - name: main
    steps:
    - - {name: first, template: source, arguments: {parameters: [{name: text, value: "{{workflow.parameters.dollars}}"}]}}
      - name: exec
        template: exec
        withItems: [{id: 9007199254740993}]
        arguments: {parameters: [{name: text, value: "{{workflow.parameters.awkward}} {{item.id}} {{workflow.parameters.big}}"}]}
    - - name: second
        template: source
        arguments: {parameters: [{name: text, value: "{{steps.first.outputs.result}}|{{=steps.first.outputs.parameters.copy}}"}]}
  - name: source
    inputs: {parameters: [{name: text}]}
    script:
      image: busybox
      command: [sh]
      env: [{name: COPY, value: /mnt/out/copy}]
      volumeMounts: [{name: out, mountPath: /mnt/out}]
      source: |
        tail -n +3 "$0" | tee "$COPY"
        exit
        {{inputs.parameters.text}}
    outputs: {parameters: [{name: copy, valueFrom: {path: /mnt/out/copy}}]}
  - name: exec
    inputs: {parameters: [{name: text}]}
    container:
      image: busybox
      command: [sh, -c, 'printf "%s|%s\n" "$1" "$TEXT"', sh, "{{inputs.parameters.text}}"]
      env: [{name: TEXT, value: "{{inputs.parameters.text}}"}]`)

	equal(h, "the result", text(h.outputs(wf, "[0].first").Result), dollars)
	equal(h, "the output parameter", parameter(h.outputs(wf, "[1].second"), "copy"), dollars+"|"+dollars)
	const passed = awkward + " 9007199254740993 9007199254740993"
	equal(h, "the argument and the variable", h.log(wf, "[0].exec(0:id:9007199254740993)"), passed+"|"+passed+"\n")
}

func TestParameterFromAConfigMap(t *testing.T) {
	h := start(t)
	_, err := h.kube.CoreV1().ConfigMaps(h.namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "crew", Labels: map[string]string{workflow.LabelConfigMapType: "Parameter"}},
		Data:       map[string]string{"helm": "Tiphys"},
	}, metav1.CreateOptions{})
	h.must(err)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    inputs: {parameters: [{name: helm, valueFrom: {configMapKeyRef: {name: crew, key: helm}}}]}
    container: {image: busybox, command: [echo, "{{inputs.parameters.helm}}"]}`)

	equal(h, "the log", h.log(wf, ""), "Tiphys\n")
}

func TestNoCommandAndNoOutputs(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - {name: main, container: {image: busybox, args: [echo, bare]}}`)

	equal(h, "the log", h.log(wf, ""), "bare\n")
	equal(h, "the length of the pod's command", len(h.pod(wf, "").Spec.Containers[0].Command), 0)
}

func TestNoCommandWithOutputs(t *testing.T) {
	h := start(t)
	h.describeBusybox()
	var wf *workflow.Workflow
	// Nothing shows when the controller has read its settings, except that this works.
	h.eventually("the image's entrypoint is known", func() bool {
		h.submit(`
  templates:
  - name: main
    steps: [[{name: a, template: bare}]]
    outputs: {parameters: [{name: said, valueFrom: {parameter: "{{steps.a.outputs.result}}"}}]}
  - {name: bare, container: {image: busybox, args: [echo, bare]}}`)
		wf = h.await("the workflow ends", func(wf *workflow.Workflow) bool { return wf.Status.Phase.Finished() })
		if !strings.Contains(h.node(wf, "[0].a").Message, "cannot look up the entrypoint") {
			return true
		}
		h.must(h.workflows.Delete(t.Context(), name, metav1.DeleteOptions{}))
		return false
	})
	equal(h, "the output", parameter(h.outputs(wf, ""), "said"), "bare")
}

// describeBusybox spares the controller a registry, unless it has settings of its own.
func (h *harness) describeBusybox() {
	h.Helper()
	configMaps := h.kube.CoreV1().ConfigMaps(cmp.Or(os.Getenv("TIPHYS_E2E_CONTROLLER_NAMESPACE"), "tiphys"))
	settings, err := configMaps.Create(h.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "workflow-controller-configmap"},
		Data:       map[string]string{"images": "busybox: {cmd: [sh]}"},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return
	}
	h.must(err)
	h.Cleanup(func() { h.must(configMaps.Delete(context.Background(), settings.Name, metav1.DeleteOptions{})) })
}
