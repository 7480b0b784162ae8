package walk

import (
	"math"

	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// A walk over a long row of calls passes over those in which nothing can have happened. A row is
// the items of a loop, the steps of a group or the tasks of a DAG.
//
// It is divided into spans, and those into smaller ones. A span is quiet if the last walk over it changed nothing,
// asked for nothing, and read nothing but its own nodes, their pods and values that are final. The next walk would
// do the same, until one of those pods changes or the span's time to wake has come. So its summary stands in for it.

// row is one walk over such a row.
type row struct {
	w *Walker
	// memory is nil if the row is short, or the walker keeps none.
	memory *rowMemory
	// calm is set if nothing around the row bears on its calls. Otherwise a span is quiet only if none had to be walked.
	calm bool
	// end is the number of calls to visit. Visiting one may lower it.
	end int
	// fixed is the number that will stay as they are. Only spans among those are remembered.
	fixed int
	visit func(index int) summary
}

// extent is a run of a row's calls.
type extent struct{ from, width int }

type span struct {
	// parent is the span around this one, in its own row or in one further out, or nil.
	parent *span
	quiet  bool
	calls  summary
}

// disturb has the next walk visit the span, which may be nil.
func (s *span) disturb() {
	for ; s != nil; s = s.parent {
		s.quiet = false
	}
}

// newRow returns the row of so many calls under a name, which is that of their loop, group or DAG.
func (f *frame) newRow(name string, calls int) *row {
	w := f.w
	r := &row{w: w, end: calls, fixed: math.MaxInt}
	if w.remembers && calls > graph.Wide {
		r.memory = w.memory.row(name)
		r.calm = f.final && w.gate.anyHalt(f.call) == nil && !w.gate.failingFast(f) && w.isCalm()
	}
	return r
}

func (w *Walker) isCalm() bool {
	wf := w.Workflow
	return !wf.IsSuspended() && !wf.Deleting() && len(w.retiring) == 0 && len(wf.Nodes.Count.ShuttingDown) == 0
}

// run visits the calls in order, but for those in quiet spans.
func (r *row) run(visit func(index int) summary) summary {
	r.visit = visit
	whole := extent{width: 1}
	for whole.width < r.end {
		whole.width *= graph.Wide
	}
	return r.visitExtent(whole)
}

func (r *row) visitExtent(at extent) summary {
	switch {
	case at.width == 1 && at.from < r.end:
		return r.visit(at.from)
	case r.memory == nil || at.from+at.width > r.fixed:
		return r.visitParts(at)
	}
	return r.visitSpan(r.memory.span(at), at)
}

func (r *row) visitParts(at extent) (all summary) {
	part := extent{from: at.from, width: at.width / graph.Wide}
	for ; part.from < min(at.from+at.width, r.end); part.from += part.width {
		all.add(r.visitExtent(part))
	}
	return all
}

func (r *row) visitSpan(s *span, at extent) summary {
	w := r.w
	s.parent = w.span
	wake := s.calls.waits.Wake
	if s.quiet && (r.calm || !s.calls.walked) && (wake.IsZero() || !w.Workflow.Reached(wake)) {
		return s.calls
	}
	before := w.activity()
	w.span = s
	s.calls = r.visitParts(at)
	w.span = s.parent
	s.quiet = w.activity() == before && (r.calm || !s.calls.walked) && !s.calls.waits.Has(^(wait.Pod | wait.Timer | wait.Person))
	if s.quiet {
		w.memory.newSpans = append(w.memory.newSpans, s)
	}
	return s.calls
}

// disturb has a call visited when the walk comes to it.
func (r *row) disturb(index int) {
	if r.memory != nil {
		r.memory.spans[extent{index - index%graph.Wide, graph.Wide}].disturb()
	}
}

// activity grows with all that keeps a span from being quiet.
func (w *Walker) activity() int {
	after := &w.After
	return w.Moves() + w.Workflow.Nodes.Edits() + w.Facts.Reads + w.Env.Variations() +
		len(after.Create) + len(after.Stop) + len(after.Exec) + len(after.Delete) + len(after.LockRequests) + len(after.Samples)
}

// hasRoom asks the gate. A call that has none waits for nodes that may be outside its span.
func (w *Walker) hasRoom(c *call) bool {
	room := w.gate.hasRoom(c)
	if !room {
		w.Env.Varies()
	}
	return room
}
