package e2e

import (
	"fmt"
	"net"
	"os/exec"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestResourceStepsActOnAnObjectInTurn(t *testing.T) {
	h := start(t)
	h.grantAll("", "configmaps")
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    steps:
    - [{name: create, template: create}]
    - [{name: patch, template: patch, arguments: {parameters: [{name: name, value: "{{steps.create.outputs.parameters.name}}"}]}}]
    - [{name: apply, template: apply}]
    - [{name: delete, template: delete}]
  - name: create
    resource:
      action: create
      setOwnerReference: true
      manifest: |
        {apiVersion: v1, kind: ConfigMap, metadata: {generateName: crew-}, data: {captain: Jason}}
    outputs: {parameters: [{name: name, valueFrom: {jsonPath: "{.metadata.name}"}}]}
  - name: patch
    inputs: {parameters: [{name: name}]}
    resource:
      action: patch
      mergeStrategy: json
      flags: [configmap, "{{inputs.parameters.name}}"]
      manifest: '[{op: add, path: /data/helm, value: "$(HOME) $$"}]'
    outputs: {parameters: [{name: data, valueFrom: {jqFilter: .data}}]}
  - name: apply
    resource:
      action: apply
      manifest: |
        {apiVersion: v1, kind: ConfigMap, metadata: {name: ballast, labels: {spare: "true"} } }
  - name: delete
    resource: {action: delete, flags: [configmaps, --selector, spare=true]}`)

	equal(h, "the patched data", parameter(h.outputs(wf, "[1].patch"), "data"), `{"captain":"Jason","helm":"$(HOME) $$"}`)
	configMaps := h.kube.CoreV1().ConfigMaps(h.namespace)
	crew, err := configMaps.Get(h.Context(), parameter(h.outputs(wf, "[0].create"), "name"), metav1.GetOptions{})
	h.must(err)
	equal(h, "whether the workflow owns it", metav1.IsControlledBy(crew, wf), true)
	h.contains("the log of delete", h.log(wf, "[3].delete"), "configmap/ballast deleted")
	spare, err := configMaps.List(h.Context(), metav1.ListOptions{LabelSelector: "spare"})
	h.must(err)
	equal(h, "the number of spares", len(spare.Items), 0)
}

func TestResourceStepsFollowChildWorkflows(t *testing.T) {
	h := start(t)
	h.grantAll("argoproj.io", "workflows")
	wf := h.run(workflow.Failed, `
  templates:
  - name: main
    steps:
    - - {name: good, template: child, arguments: {parameters: [{name: command, value: "true"}]}}
      - {name: bad, template: child, arguments: {parameters: [{name: command, value: "false"}]}}
  - name: child
    inputs: {parameters: [{name: command}]}
    resource:
      action: create
      successCondition: status.phase == Succeeded
      failureCondition: status.phase in (Failed, Error)
      manifest: |
        apiVersion: argoproj.io/v1alpha1
        kind: Workflow
        metadata: {generateName: child-}
        spec:
          entrypoint: main
          templates: [{name: main, container: {image: busybox, command: ["{{inputs.parameters.command}}"]} }]
    outputs: {parameters: [{name: phase, valueFrom: {jsonPath: "{.status.phase}"}}]}`)
	equal(h, "the child's phase", parameter(h.outputs(wf, "[0].good"), "phase"), "Succeeded")
	bad := h.node(wf, "[0].bad")
	equal(h, "the other step's phase", bad.Phase, workflow.Failed)
	h.contains("its message", bad.Message, "failure condition 'status.phase in (Error,Failed)' evaluated true")
}

func TestResourceStepHasTheWorkflowsRightsAndNotTheControllers(t *testing.T) {
	h := start(t)
	h.createObjects(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: rower}}`)
	wf := h.run(workflow.Failed, `
  serviceAccountName: rower
  templates: [{name: main, resource: {action: get, flags: [workflows, --all-namespaces]}}]`)
	h.contains("the message", h.node(wf, "").Message, `User "system:serviceaccount:`+h.namespace+`:rower" cannot list resource "workflows"`)
}

func TestResourceStepReadsItsManifestFromAnArtifact(t *testing.T) {
	h := start(t)
	h.grantAll("", "configmaps")
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    inputs:
      artifacts:
      - {name: manifest, path: /mnt/manifest.yaml, raw: {data: "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: fleece}"}}
    resource: {action: create, manifestFrom: {artifact: {name: manifest}}}
    outputs: {parameters: [{name: name, valueFrom: {jqFilter: .metadata.name}}]}`)
	equal(h, "the object's name", parameter(h.outputs(wf, ""), "name"), "fleece")
}

func TestWaitingResourceStepIsStopped(t *testing.T) {
	h := start(t)
	h.grantAll("", "configmaps")
	h.submit(`
  templates:
  - name: main
    resource:
      action: create
      successCondition: data.never
      manifest: "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: calm}"`)
	h.awaitLine("", "waiting for configmap/calm: data.never")
	h.patch(stop)
	wf := h.awaitEnd(workflow.Failed)
	h.eventually("the step's container ends", func() bool { return h.pod(wf, "").Status.ContainerStatuses[0].State.Terminated != nil })
}

// echoServer returns a daemon template named server, and the port that it listens on. Its
// /cgi-bin/echo answers with the request's method, its header X-Key and its body.
func (h *harness) echoServer() (template string, port int) {
	h.Helper()
	port = h.portFor("busybox")
	return fmt.Sprintf(`
  - name: server
    daemon: true
    volumes: [{name: www, emptyDir: {}}]
    container:
      image: busybox
      workingDir: /mnt/www
      volumeMounts: [{name: www, mountPath: /mnt/www}]
      env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
      readinessProbe: {httpGet: {port: %d, path: /cgi-bin/echo}, periodSeconds: 1, timeoutSeconds: 30}
      command: [sh, -ec]
      args:
      - |
        mkdir cgi-bin
        cat > cgi-bin/echo <<'END'
        #!/bin/sh
        printf 'Content-Type: text/plain\r\n\r\n%%s %%s ' "$REQUEST_METHOD" "$HTTP_X_KEY"
        head -c "${CONTENT_LENGTH:-0}"
        END
        chmod +x cgi-bin/echo
        trap 'exit 143' TERM
        sleep 1 # Only the probe keeps requests from coming too early.
        busybox httpd -f -p "$IP:%[1]d" & wait`, port), port
}

func TestHTTPStepsCallADaemon(t *testing.T) {
	h := start(t)
	h.createObjects(`{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {word: fleece}}`)
	server, port := h.echoServer()
	call := func(name, path string) string {
		return fmt.Sprintf(`{name: %s, template: %[1]s, arguments: {parameters: [{name: url, value: "http://{{steps.server.ip}}:%d%s"}]}}`, name, port, path)
	}
	wf := h.run(workflow.Failed, `
  templates:
  - name: main
    steps:
    - [{name: server, template: server}]
    - [`+call("post", "/cgi-bin/echo")+`, `+call("expected", "/absent")+`]
    - [{name: repeat, template: repeat, arguments: {parameters: [{name: text, value: "{{steps.post.outputs.result}}"}]}}]
    - [`+call("unexpected", "/absent")+`]
  - name: post
    inputs: {parameters: [{name: url}]}
    http:
      url: "{{inputs.parameters.url}}"
      method: POST
      body: ahoy
      headers: [{name: X-Key, valueFrom: {secretKeyRef: {name: keys, key: word}}}]
  - name: expected
    inputs: {parameters: [{name: url}]}
    http: {url: "{{inputs.parameters.url}}", successCondition: response.statusCode == 404}
  - name: unexpected
    inputs: {parameters: [{name: url}]}
    http: {url: "{{inputs.parameters.url}}"}
  - name: repeat
    inputs: {parameters: [{name: text}]}
    container: {image: busybox, command: [echo, "{{inputs.parameters.text}}"]}`+server)

	equal(h, "the node's type", h.node(wf, "[1].post").Type, workflow.NodeHTTP)
	equal(h, "what the next step was given", h.log(wf, "[2].repeat"), "POST fleece ahoy\n")
	unexpected := h.node(wf, "[3].unexpected")
	equal(h, "the phase after a 404", unexpected.Phase, workflow.Failed)
	h.contains("its message", unexpected.Message, "received non-2xx response code: 404")
	equal(h, "the daemon's phase", h.node(wf, "[0].server").Phase, workflow.Succeeded)
	h.eventually("the daemon is stopped", func() bool { return h.pod(wf, "[0].server").Status.ContainerStatuses[0].State.Terminated != nil })
}

// portFor returns a port on which a program can listen in a pod.
func (h *harness) portFor(program string) int {
	h.Helper()
	if kubeconfig() != "" {
		return 8080
	}
	// Steps have this machine's programs and ports.
	if _, err := exec.LookPath(program); err != nil {
		h.Skip("the server cannot run:", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.must(err)
	h.must(listener.Close())
	return listener.Addr().(*net.TCPAddr).Port
}
