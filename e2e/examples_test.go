package e2e

import (
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// examples holds what to do with each example once it is submitted.
var examples = map[string]func(*harness){
	"dag.yaml":               printsLast(".report", "150 rowers in three watches pull 1000 strokes a minute\n"),
	"gather.yaml":            printsLast(".logbook", "0: called at Iolcus\n1: called at Lemnos\n2: called at Colchis\n"),
	"hello.yaml":             printsLast("", "Hello, world!\n"),
	"loop.yaml":              printsLast("[2].logbook", `visited ["IOLCUS","LEMNOS","COLCHIS"]`+"\n"),
	"outputs.yaml":           printsLast("[1].sail", "hoist the sail\n"),
	"retry.yaml":             printsLast(".onExit", "the passage Succeeded\n"),
	"concurrency-group.yaml": printsLast(".onExit", "the deployment Succeeded\n"),
	"suspended.yaml": func(h *harness) {
		h.awaitEvent("WorkflowSuspended", "waiting for the tide")
		h.annotate(workflow.AnnotationSuspended, "")
		printsLast("", "the ship is afloat\n")(h)
	},
	"packages.yaml": func(h *harness) {
		printsLast("[2].sail", "from Iolcus to Colchis\n")(h)
		chart, err := h.storeClient().GetMetadata(h.Context(), storeapi.Ref{Namespace: h.namespace, Name: "chart", Version: "1.0.0"})
		h.must(err)
		equal(h, "the package's size", chart.Size, int64(len("Iolcus\nLemnos\nColchis\n")))
	},
	"on-delete.yaml": func(h *harness) {
		printsLast("", "moored at Iolcus\n")(h)
		h.awaitCleanedUp(h.remove(h.current(), background))
	},
	"shutdown.yaml": func(h *harness) {
		h.awaitLine("", "rowing")
		h.patch(stop)
		h.contains("the log", h.log(h.awaitEnd(workflow.Failed), ""), "easy, all\nshipping the oars\noars stowed\n")
	},
}

func printsLast(step, log string) func(*harness) {
	return func(h *harness) { equal(h, "the log", h.log(h.awaitEnd(workflow.Succeeded), step), log) }
}

func TestExamples(t *testing.T) {
	t.Parallel()
	documents, err := manifestfile.Read(nil, "../examples")
	// An example of several files has a directory of its own, and the CLI's tests run it.
	documents = slices.DeleteFunc(documents, func(d manifestfile.Document) bool { return filepath.Dir(d.File) != "../examples" })
	if err != nil || len(documents) != len(examples) {
		t.Fatalf("read %d examples, want %d: %v", len(documents), len(examples), err)
	}
	for _, document := range documents {
		file := filepath.Base(document.File)
		t.Run(file, func(t *testing.T) {
			h := start(t)
			var wf unstructured.Unstructured
			h.must(wf.UnmarshalJSON(document.JSON))
			wf.SetName(name)
			h.create(&wf)
			examples[file](h)
		})
	}
}
