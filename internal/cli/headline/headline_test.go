package headline

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

// The commands' tests have the workflows that a controller can be brought to make quickly.
func TestHeadline(t *testing.T) {
	const dag = "wf: {name: wf, type: DAG, phase: Failed}"
	for status, want := range map[string]Headline{
		`phase: Failed`: {Failure, "a step failed"},
		`phase: Failed, message: "child 'wf-123' failed"`:                                                                          {Failure, "a step failed"},
		`phase: Error, message: "no room", nodes: {` + dag + `, a: {name: wf.a, boundaryID: wf, phase: Failed, message: aborted}}`: {Failure, "no room"},
		`phase: Failed, message: "exit 1", nodes: {wf: {name: wf, phase: Succeeded}, e: {name: wf.onExit, phase: Failed, message: "exit 1"}}`: {
			Failure, "step onExit failed: exit 1"},
		`phase: Failed, nodes: {` + dag + `, r: {name: wf.a, type: Retry, boundaryID: wf, phase: Failed, children: [r0, r1]},
		  r0: {name: wf.a(0), boundaryID: wf, phase: Failed, message: first}, r1: {name: wf.a(1), boundaryID: wf, phase: Failed, message: last}}`: {
			Failure, "step a(1) failed: last"},
		`phase: Running, synchronization: {mutex: {waiting: [{mutex: other/Mutex/m}]}}`: {Lock, "waits for the mutex m of namespace other"},
		`phase: Running, nodes: {a: {name: wf.a, type: Pod, phase: Pending, message: "ImagePullBackOff: no"}, b: {name: wf.b, type: Pod}}`: {
			Pod, "step a cannot pull its image"},
		`phase: Running, nodes: {a: {name: wf.a, type: Pod, phase: Running}}`: {},
	} {
		var wf workflow.Workflow
		text := strings.ReplaceAll("{metadata: {name: wf, namespace: ns}, status: {"+status+"}}", "\t", "")
		if err := yaml.UnmarshalStrict([]byte(text), &wf); err != nil {
			t.Fatal(err)
		}
		if got := Of(&wf); got != want {
			t.Errorf("%s: got %q, want %q", status, got, want)
		}
	}
}
