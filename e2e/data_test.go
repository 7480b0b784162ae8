package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestDataStepListsTheBuiltInStore(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  arguments: {parameters: [{name: suffix, value: .csv}]}
  templates:
  - name: main
    steps:
    - [{name: make, template: make}]
    - - {name: some, template: some}
      - {name: all, template: all}
      - {name: optional, template: optional}
      - {name: absent, template: absent, continueOn: {failed: true}}
  - name: make
    container: {image: busybox, command: [sh, -c, 'mkdir /tmp/d; cd /tmp/d; touch a.csv; for i in $(seq 40); do touch $(printf %0150d $i); done']}
    outputs: {artifacts: [{name: out, path: /tmp/d, archive: {none: {}}, s3: {key: files}}]}
  - name: some
    data:
      source: {artifactPaths: {name: keys, s3: {key: files}}}
      transformation:
      - expression: filter(data, {# endsWith "{{workflow.parameters.suffix}}"})
      - expression: map(data, {# + ".ready"})
  - name: all
    data: {source: {artifactPaths: {name: keys, s3: {bucket: ignored}}}, transformation: []}
  - name: optional
    outputs: {artifacts: [{name: ignored, path: /file}]}
    data: {source: {artifactPaths: {name: keys, optional: true, s3: {key: absent}}}, transformation: []}
  - name: absent
    data: {source: {artifactPaths: {name: keys, s3: {key: absent}}}, transformation: []}`)
	result := func(step string) string {
		outputs := h.outputs(wf, "[1]."+step)
		if outputs.Result == nil {
			t.Fatalf("%s has no result", step)
		}
		return *outputs.Result
	}
	equal(h, "the transformed keys", result("some"), `["files/a.csv.ready"]`)
	equal(h, "the keys of an optional source", result("optional"), `[]`)
	var all []string // more than a termination message holds
	h.must(json.Unmarshal([]byte(result("all")), &all))
	equal(h, "the number of keys", len(all), 41)
	if message := h.node(wf, "[1].absent").Message; !strings.HasPrefix(message, "data.source.artifactPaths: ") || !strings.HasSuffix(message, "not found") {
		t.Errorf("the step with no source says %q", message)
	}
}
