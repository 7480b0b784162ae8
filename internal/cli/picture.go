package cli

import (
	"slices"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
)

// A picture is the tree of a workflow that runs, drawn in place.
type picture struct {
	console *display.Console
	where   *remote

	mu    sync.Mutex
	wf    *workflow.Workflow
	hints []string
}

func (p *picture) update(wf *workflow.Workflow) {
	hints := slices.Concat(display.Blockers(wf), display.Remedies(wf, p.where.flags(wf)), p.where.approvals(wf))
	if wf.IsSuspended() {
		hints = append([]string{suspensionLine(wf)}, hints...)
	}
	p.mu.Lock()
	p.wf, p.hints = wf, hints
	p.mu.Unlock()
	p.draw()
}

func (p *picture) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.wf != nil {
		p.console.SetStatusLines(slices.Concat(display.Tree(p.wf, time.Now(), p.console.Style), p.hints))
	}
}
