package headline

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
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

func TestListExpandsCompressedNodesAndFetchesNone(t *testing.T) {
	compressed, err := storedjson.Compress([]byte(`{"a": {"name": "wf.a", "type": "Suspend", "phase": "Running", "templateName": "ask"}}`))
	if err != nil {
		t.Fatal(err)
	}
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		_, _ = fmt.Fprintf(w, `{"items":[{"metadata":{"name":"wf"},"spec":{"templates":[{"name":"ask","suspend":{}}]},
			"status":{"phase":"Running","compressedNodes":%s}},
			{"metadata":{"name":"wf"},"status":{"phase":"Failed","offloadNodeStatusVersion":"tiphys/v1:1:abc::"}}]}`, compressed)
	}))
	defer server.Close()
	objects, err := client.New(&rest.Config{Host: server.URL}, "ns")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	err = objects.Each(t.Context(), "", func(stored *client.Stored) { got = append(got, OfStored(stored).Text) })
	if err != nil || calls.Load() != 1 || !slices.Equal(got, []string{"step a waits for approval", "a step failed"}) {
		t.Errorf("got %q and %v, in %d calls", got, err, calls.Load())
	}
}
