package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestHTTPStepsShareAPodUnlessTheyNeedTheirOwn(t *testing.T) {
	h := start(t)
	h.createObjects(`{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {word: fleece, other: oar}}`)
	server, port := h.echoServer()
	call := func(name, template, more string) string {
		const format = `{name: %s, template: %s, arguments: {parameters: [{name: url, value: "http://{{steps.server.ip}}:%d/cgi-bin/echo"}]}%s}`
		return fmt.Sprintf(format, name, template, port, more)
	}
	post := func(name, key, more string) string {
		return `
  - name: ` + name + `
    inputs: {parameters: [{name: url}, {name: key, value: other}]}
    http: {url: "{{inputs.parameters.url}}", method: POST, body: ahoy, headers: [{name: X-Key, valueFrom: {secretKeyRef: {name: keys, key: "` + key + `"}}}]}` + more
	}
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    steps:
    - [{name: server, template: server}]
    - [`+call("loop", "shared", ", withSequence: {count: '10'}")+`, `+call("labelled", "labelled", "")+`, `+call("chosen", "chosen", "")+`]`+
		post("shared", "word", "")+post("labelled", "word", "\n    metadata: {labels: {egress: allowed}}")+post("chosen", "{{inputs.parameters.key}}", "")+server)

	for path, want := range map[string]struct {
		result string
		shared bool
	}{
		"[1].loop(0:0)": {"POST fleece ahoy", true},
		"[1].loop(9:9)": {"POST fleece ahoy", true},
		"[1].labelled":  {"POST fleece ahoy", false},
		"[1].chosen":    {"POST oar ahoy", false},
	} {
		equal(h, "the result of "+path, text(h.outputs(wf, path).Result), want.result)
		equal(h, "whether "+path+" ran in the agent pod", h.node(wf, path).InAgent(), want.shared)
	}
	h.eventually("the agent pod has gone", func() bool {
		for _, pod := range h.pods() {
			if workflow.IsAgentPod(&pod) {
				return false
			}
		}
		return true
	})
}

// pluginSource is a plugin as people write them. It makes each step wait for one more call.
const pluginSource = `
import json, os, signal, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
token, seen = open(os.environ["TOKEN"]).read(), set()
class Plugin(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        job, reply = call["template"]["plugin"].get("row"), {}
        if job and job["who"] in seen:
            said = "%s rows %d for %s" % (job["who"], job["strokes"], call["workflow"]["metadata"]["name"])
            reply = {"node": {"phase": "Succeeded", "message": "rowed", "outputs": {"parameters": [{"name": "said", "value": said}]}}}
        elif job:
            seen.add(job["who"])
            reply = {"node": {"phase": "Running", "message": "rowing"}, "requeue": "200ms"}
        self.send_response(200 if self.headers["Authorization"] == "Bearer " + token else 403)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())
HTTPServer(("127.0.0.1", int(sys.argv[1])), Plugin).serve_forever()
`

func TestAnExecutorPluginRunsSteps(t *testing.T) {
	h := start(t)
	port := h.portFor("python3")
	container := fmt.Sprintf(`{name: rower, image: "python:alpine3.23", command: [python, -c, %q, "%d"], ports: [{containerPort: %[2]d}],
      env: [{name: TOKEN, value: /var/run/argo/token}], resources: {requests: {cpu: 10m}, limits: {memory: 128Mi}}, securityContext: {runAsNonRoot: true}}`,
		pluginSource, port)
	h.createObjects(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: row-executor-plugin, labels: {%s: ExecutorPlugin}}, data: {sidecar.container: %q}}`,
		workflow.LabelConfigMapType, container))
	wf := h.run(workflow.Failed, `
  templates:
  - name: main
    steps:
    - [{name: row, template: row, withItems: [Castor, 'Pol"lux'], arguments: {parameters: [{name: who, value: "{{item}}"}]}}]
    - [{name: sing, template: sing}]
  - name: row
    inputs: {parameters: [{name: who}]}
    outputs: {parameters: [{name: said}, {name: rest, valueFrom: {default: none, supplied: {}}}]}
    plugin: {row: {who: "{{inputs.parameters.who}}", strokes: 9007199254740993}}
  - {name: sing, plugin: {sing: {}}}`)

	for path, who := range map[string]string{"[0].row(0:Castor)": "Castor", `[0].row(1:Pol\"lux)`: `Pol"lux`} {
		node := h.node(wf, path)
		equal(h, "the type of "+path, node.Type, workflow.NodePlugin)
		equal(h, "its message", node.Message, "rowed")
		equal(h, "its output", strings.TrimSuffix(parameter(node.Outputs, "said"), wf.Name), who+" rows 9007199254740993 for ")
		equal(h, "the output that the plugin left out", parameter(node.Outputs, "rest"), "none")
	}
	equal(h, "the message of a step that no plugin takes", h.node(wf, "[1].sing").Message, "no plugin executed the template")
}
