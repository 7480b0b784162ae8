package controller

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile"
	"github.com/tiphys-io/tiphys/workflow"
)

// bulky has two pods, and so many suspend nodes that each hold a copy of value.
func bulky(value string, copies int, depends string) string {
	return fmt.Sprintf(`
spec:
  entrypoint: main
  arguments: {parameters: [{name: bulk, value: %q}]}
  templates:
  - name: main
    dag:
      tasks:
      - {name: a, template: work}
      - {name: b, template: work}
      - name: ballast
        template: hold
        depends: %q
        withSequence: {count: "%d"}
        arguments: {parameters: [{name: bulk, value: "{{workflow.parameters.bulk}}"}]}
  - name: hold
    inputs: {parameters: [{name: bulk}]}
    suspend: {duration: "0"}`, value, depends, copies) + workTemplate
}

func TestOneStepCostsFourWrites(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"nodeEvents": "enabled: false", "workflowEvents": "enabled: false"})
	c := w.start()
	w.submit("wf", oneStep)
	w.awaitPods("wf", 1)
	w.exit("wf", 0)
	w.ends("wf", workflow.Succeeded)
	c.awaitCachedPods(0)
	w.awaitRelease()
	c.reconcile("wf")
	if calls := c.seen("GET", "POST", "PUT", "PATCH", "DELETE"); len(calls) > 4 {
		t.Errorf("made %d calls: %v", len(calls), calls)
	}
}

func TestWaitingWorkflowsCauseNoWrites(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"workflowEvents": "enabled: false"})
	first := w.start()
	manifests := map[string]string{
		"pending":   oneStep,
		"suspended": oneStep + "\n  suspend: true",
		"approval":  "\nspec: {entrypoint: main, templates: [{name: main, suspend: {}}]}",
	}
	for name, manifest := range manifests {
		w.submit(name, manifest)
		w.await(name+" to start", func() bool { return w.get(name).Status.Phase == workflow.Running })
	}
	w.awaitPods("pending", 1)
	first.stop()

	second := w.start() // it remembers nothing, so it computes each afresh
	for name := range manifests {
		second.reconcile(name)
	}
	if writes, timers := second.writes(), second.metric("queue_retries_total", "workflow"); len(writes) > 0 || timers > 0 {
		t.Errorf("made the writes %v and set %d timers", writes, timers)
	}

	w.patch("suspended", `{"spec":{"suspend":null}}`)
	w.drive("suspended")
}

func TestUnknownFieldsSurvive(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("wf", threeSteps+"\n    novel: in-template\n  future: {big: 9007199254740993, list: [{deep: in-list}]}\nstatus: {foreign: in-status}")
	w.awaitPods("wf", 1)
	w.patch("wf", `{"metadata":{"labels":{"team":"in-label"},"annotations":{"note":"in-annotation"}},"status":{"nodes":{"wf":{"extra":"in-node"}}}}`)
	w.drive("wf")
	w.contains(w.raw("wf"), "in-template", "in-list", `"big":9007199254740993`, "in-status", "in-label", "in-annotation", "in-node")
}

func TestBadWorkflowFailsByNameAndDisturbsNoOther(t *testing.T) {
	w := newWorld(t)
	cases := map[string]struct{ manifest, phase, words string }{
		"spec":        {oneStep + "\n  parallelism: many", "Failed", "spec.parallelism"},
		"nested":      {"\nspec: {entrypoint: a, templates: [{name: a, container: {image: x, command: 7}}]}", "Failed", "container.command"},
		"status":      {oneStep + "\nstatus: {nodes: {a: {children: 7}}}", "Error", "children"},
		"list":        {oneStep + "\nstatus: {nodes: [1]}", "Error", "nodes"},
		"packed":      {oneStep + "\nstatus: {compressedNodes: '!'}", "Error", "status.compressedNodes"},
		"unsupported": {"\nspec: {entrypoint: a, templates: [{name: a, container: {image: i}, nodeSelector: {kubernetes.io/os: windows}}]}", "Failed", "Windows pods is not supported"},
	}
	for name, bad := range cases {
		w.submit("listed-"+name, bad.manifest)
	}
	c := w.start()
	for name, bad := range cases {
		w.submit("watched-"+name, bad.manifest)
	}
	w.submit("good", oneStep)
	w.drive("good")
	for name, bad := range cases {
		for _, name := range []string{"listed-" + name, "watched-" + name} {
			w.await(name+" to end", func() bool { return strings.Contains(w.raw(name), workflow.LabelCompleted+`":"true"`) })
			var ended struct {
				Status struct{ Phase, Message string }
			}
			w.must(json.Unmarshal([]byte(w.raw(name)), &ended))
			w.contains(ended.Status.Phase+": "+ended.Status.Message, bad.phase+": ", bad.words)
		}
	}
	w.createdOnce(1, c)
}

func TestLargeWorkflowIsCompressedAndReadBackAfterARestart(t *testing.T) {
	w := newWorld(t)
	value := strings.Repeat("x", 150<<10)
	first := w.start()
	w.submit("wf", bulky(value, 8, ""))
	w.awaitPods("wf", 2)
	first.stop()

	w.start()
	wf := w.drive("wf")
	if raw := w.raw("wf"); !strings.Contains(raw, `"compressedNodes":`) || strings.Contains(raw, `"nodes":`) {
		t.Error("the nodes are not stored compressed")
	}
	if node, _ := wf.Status.Nodes.Find("wf", "wf.ballast(7:7)"); node == nil || string(*node.Inputs.Parameters[0].Value) != value {
		t.Error("a node's input did not come back whole")
	}
}

func TestWideLoopCompletesWithPacedWrites(t *testing.T) {
	const items, rest = reconcile.MaxCreates + 20, 100 * time.Millisecond
	w := newWorld(t)
	c := w.start()
	began := time.Now()
	w.submit("wf", loopOf(items)+"\n  padding: "+strings.Repeat("x", reconcile.FreeSize+int(rest/reconcile.RestPerStoredByte)))
	for _, pod := range w.awaitPods("wf", items) {
		w.exit(pod.Name, 0)
	}
	wf := w.ends("wf", workflow.Succeeded)
	if want := fmt.Sprintf("%d/%d", items, items); wf.Status.Progress != want {
		t.Errorf("progress = %s, want %s", wf.Status.Progress, want)
	}
	// The first write and the last wait for nothing. A slower machine only loosens the bound.
	if writes, most := len(c.seen("PUT workflows")), 2+int(time.Since(began)/rest); writes > most {
		t.Errorf("made %d writes, want at most %d", writes, most)
	}
	c.awaitCachedPods(0)
	w.createdOnce(items, c)
}
