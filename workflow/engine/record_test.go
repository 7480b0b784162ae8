package engine_test

import (
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestAValueThatDidNotArriveIsNeverReplaced(t *testing.T) {
	const spec = `templates:
- {name: main, steps: [[{name: a, template: list}], [{name: b, template: ok, when: "'USE' != ''"}]]}
- name: list
  container: {image: i, command: [list]}
  outputs: {parameters: [{name: ids, valueFrom: {path: /ids, default: "[]"}}]}`
	ids := map[string]string{"ids": "1"}
	for name, tc := range map[string]struct {
		use            string
		report         execapi.Report
		phase          workflow.Phase
		message, value string
	}{
		"a missing file": {report: execapi.Report{Missing: map[string]string{"ids": "no such file"}}, phase: workflow.Succeeded, value: "[]"},
		"a file that is too large": {
			report: execapi.Report{Unreadable: map[string]string{"ids": "/ids is too large"}},
			phase:  workflow.Error, message: "outputs.parameters.ids: /ids is too large",
		},
		"a large result that is used": {
			use: "{{steps.a.outputs.result}}", report: execapi.Report{Parameters: ids, ResultTooLarge: true},
			phase: workflow.Error, message: "outputs.result: it is larger than the limit of 1 MiB", value: "1",
		},
		"a large result that is not": {
			report: execapi.Report{Parameters: ids, ResultTooLarge: true},
			phase:  workflow.Succeeded, message: "outputs.result: it is larger than the limit of 1 MiB", value: "1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, parse(t, strings.Replace(spec, "USE", tc.use, 1)))
			w.settle()
			pod := w.livePods()[0]
			w.exit(pod, 0, "")
			pod.Status.ContainerStatuses[0].State.Terminated.Message, _ = execapi.Encode(&tc.report, "", execapi.MaxMessage)
			w.settle()
			node, value := w.status().Nodes[pod.Annotations[workflow.AnnotationNodeID]], ""
			if got := node.Outputs.Parameters[0].Value; got != nil {
				value = string(*got)
			}
			if node.Phase != tc.phase || !strings.HasPrefix(node.Message, tc.message) || value != tc.value || node.Outputs.Result != nil {
				t.Errorf("the step is %s %q with the outputs %s", node.Phase, node.Message, w.encode(node.Outputs))
			}
		})
	}
}
