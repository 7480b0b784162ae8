package progress

import (
	"slices"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/hint"
	"github.com/tiphys-io/tiphys/workflow"
)

// A Tree draws a running workflow's nodes in place, on a terminal.
type Tree struct {
	Console *display.Console
	Hints   hint.Hints

	mu     sync.Mutex
	wf     *workflow.Workflow
	footer []string
}

// Start keeps the durations moving, until stop removes the tree.
func (t *Tree) Start() (stop func()) { return redrawEverySecond(t.Console, t.draw) }

// Update shows a new state.
func (t *Tree) Update(wf *workflow.Workflow) {
	footer := slices.Concat(display.Blockers(wf), t.Hints.Remedies(wf), t.Hints.Approvals(wf))
	if wf.IsSuspended() {
		footer = append([]string{suspensionLine(wf)}, footer...)
	}
	t.mu.Lock()
	t.wf = wf
	t.footer = footer
	t.mu.Unlock()
	t.draw()
}

func (t *Tree) draw() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.wf != nil {
		t.Console.SetStatusLines(slices.Concat(display.Tree(t.wf, time.Now(), t.Console.Style), t.footer))
	}
}
