package e2e

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/tiphys-io/tiphys/internal/source"
	"github.com/tiphys-io/tiphys/workflow"
)

// lastWords holds a step of each example and what it prints.
var lastWords = map[string]struct{ step, log string }{
	"dag.yaml":     {".report", "150 rowers in three watches pull 1000 strokes a minute\n"},
	"hello.yaml":   {"", "Hello, world!\n"},
	"loop.yaml":    {"[2].logbook", `visited ["IOLCUS","LEMNOS","COLCHIS"]` + "\n"},
	"outputs.yaml": {"[1].sail", "hoist the sail\n"},
	"retry.yaml":   {".onExit", "the passage Succeeded\n"},
}

func TestExamples(t *testing.T) {
	t.Parallel()
	documents, err := source.Read("../examples", nil)
	if err != nil || len(documents) != len(lastWords) {
		t.Fatalf("read %d examples, want the %d in lastWords: %v", len(documents), len(lastWords), err)
	}
	for _, document := range documents {
		file := filepath.Base(document.File)
		t.Run(file, func(t *testing.T) {
			h := start(t)
			_, manifest, err := document.Workflow(nil)
			h.must(err)
			wf, err := h.workflows.Create(t.Context(), manifest)
			h.must(err)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			wf, err = h.workflows.Watch(ctx, wf.Name, func(wf *workflow.Workflow) bool { return wf.Status.Phase.Finished() })
			h.must(err)

			equal(h, "the phase", wf.Status.Phase, workflow.Succeeded)
			equal(h, "the log", h.log(wf, lastWords[file].step), lastWords[file].log)
		})
	}
}
