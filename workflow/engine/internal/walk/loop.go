package walk

import (
	"cmp"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// maxMemoNeeds bounds how far a loop looks ahead for the cache keys of its items.
const maxMemoNeeds = 64

// loop is one walk over a step or a task with items.
type loop struct {
	w    *Walker
	call call
	list

	begun graph.Loop
	hooks map[string]workflow.Hook
	// size is that of one item.
	size templates.Size
	// memory is nil unless the loop is wide and the walker has one.
	memory *loopMemory
	calm   bool

	// full is set once no further item may begin.
	full bool
	// locked counts the items so far that wait for locks.
	locked int
}

// list is a loop's items.
type list struct {
	items scope.Items
	// err is set, and items is nil, if the list can no longer be computed. The items that have begun are still seen through.
	err error
	// final is set if the list would be the same at any later time.
	final bool
}

func (l list) count() int {
	if l.items == nil {
		return 0
	}
	return l.items.Len()
}

// itemSummary sums up some of a loop's items.
type itemSummary struct {
	summary
	// firstFault and lastFault are failures that continueOn does not cover.
	firstFault, lastFault *workflow.Node
	// begun counts those that have a node.
	begun int
	// walked is set unless all of them are over, and took only a look at their nodes.
	walked bool
}

func (s *itemSummary) add(other itemSummary) {
	s.summary.add(other.summary)
	s.firstFault = cmp.Or(s.firstFault, other.firstFault)
	s.lastFault = cmp.Or(other.lastFault, s.lastFault)
	s.begun += other.begun
	s.walked = s.walked || other.walked
}

// openLoop returns a loop that has items to run. If there are none it returns nil, and sums
// up the one node that stands for the loop, which it adds as soon as that may be done.
func openLoop(c *call, begun bool) (*loop, summary) {
	w := c.frame.w
	if !begun && !w.gate.mayBegin(c) {
		return nil, summarize(nil, w.gate.suspension(c))
	}
	switch list := listOf(c); {
	case begun || list.count() > 0:
		return &loop{w: w, call: *c, list: list}, summary{}
	case list.err == nil:
		return nil, summarize(w.skip(c, workflow.Skipped, reason.EmptyLoop.Message()), wait.For{})
	default:
		// A `when` that needs no item may be there to guard against this very error.
		condition, holds, whenErr := scope.When(c.Step.When, c.Scope, c.InHook)
		if whenErr == nil && !holds && !tmpl.HasTag(condition) {
			return nil, summarize(skipUnwanted(c, condition), wait.For{})
		}
		return nil, summarize(w.refuse(c, list.err))
	}
}

func listOf(c *call) list {
	w := c.frame.w
	if known := w.memory.loops[c.name]; known != nil && known.items != nil {
		return list{items: known.items, final: true}
	}
	before := w.activity()
	items, err := w.memory.lists.Of(c.Step, c.Scope)
	return list{items: items, err: err, final: err == nil && w.activity() == before}
}

// run visits the items that have begun under a group, and begins the rest in order while there is room.
func (l *loop) run(groupID string, hooks map[string]workflow.Hook) itemSummary {
	w := l.w
	l.begun = w.Workflow.Nodes.Loop(groupID, l.call.name)
	l.hooks = hooks
	l.size = w.Templates.SizeOf(l.call.resource(), l.call.Step)
	if w.remembers && l.count() > SpanWidth {
		l.memory = w.memory.loop(l.call.name)
		l.calm = l.final && w.isCalm(&l.call)
	}
	whole := extent{width: 1}
	for whole.width < max(l.count(), l.begun.Len()) {
		whole.width *= SpanWidth
	}
	all := l.visit(whole)
	if l.err != nil {
		all.add(l.judge(l.reportLost()))
	}
	if all.notStarted && l.isOpen() {
		w.Backlog.Nodes += max(l.count()-all.begun, 0) * l.size.Nodes
	}
	if l.memory != nil && l.final {
		w.memory.keepItems(l.memory, l.items)
	}
	return all
}

// isOpen reports whether the items that have yet to begin ever will.
func (l *loop) isOpen() bool {
	return l.w.gate.halt(&l.call) == nil && !l.w.gate.failingFast(l.call.frame)
}

func (l *loop) visit(at extent) itemSummary {
	switch {
	case at.from >= l.begun.Len() && (l.full || at.from >= l.count()):
		return itemSummary{}
	case at.width == 1:
		return l.visitItem(at.from)
	case l.memory == nil || at.from+at.width > l.begun.Len():
		return l.visitParts(at)
	}
	return l.w.visitSpan(l.memory, at, l.calm, func() itemSummary { return l.visitParts(at) })
}

func (l *loop) visitParts(at extent) (all itemSummary) {
	part := extent{from: at.from, width: at.width / SpanWidth}
	for ; part.from < at.from+at.width; part.from += part.width {
		all.add(l.visit(part))
	}
	return all
}

func (l *loop) visitItem(index int) itemSummary {
	w, node := l.w, l.begun.At(index)
	hasHooks := len(l.hooks) > 0 || l.call.Step.OnExit != ""
	switch {
	case node == nil:
		w.outsideReads++
		if l.full || index >= l.count() {
			return itemSummary{}
		}
		if l.isFarAhead() {
			l.full = true
			return itemSummary{summary: summary{notStarted: true}}
		}
	case node.Phase.Settled() && !hasHooks && node.Daemoned == nil:
		publishSupplied(w.State, node)
		return l.judge(summarize(node, wait.For{}))
	}
	memos, locks := len(w.Facts.Needs.Memos), len(w.After.LockRequests)+len(w.Facts.Needs.Locks)
	item := l.judge(runMember(l.itemCall(index, node), l.hooks))
	item.walked = true
	if len(w.After.LockRequests)+len(w.Facts.Needs.Locks) > locks {
		l.locked++
	}
	// An item that only waits for its cache entry lets the next ask too, so that one read answers many.
	looksAhead := len(w.Facts.Needs.Memos) > memos && len(w.Facts.Needs.Memos) < maxMemoNeeds
	l.full = l.full || item.notStarted && !looksAhead
	return item
}

// isFarAhead reports whether so many items wait for their pods or their locks that another would only add to the cost of each walk.
// Items that hold loops of their own get further, so that a workflow which cannot fit is found out early.
func (l *loop) isFarAhead() bool {
	w, limit := l.w, l.w.Budget.Lookahead()
	if limit == 0 {
		return false
	}
	if l.locked >= limit {
		return true
	}
	if l.size.Nested {
		limit *= 2
	}
	if len(w.After.Create)+w.Backlog.Waiting < limit {
		return false
	}
	w.Backlog.Waiting++
	return true
}

// judge sums up one item.
func (l *loop) judge(item summary) itemSummary {
	judged := itemSummary{summary: item}
	if !item.notStarted {
		judged.begun = 1
	}
	if item.failed != nil && !continuesOn(l.call.Step, item.failed.Phase) {
		judged.firstFault, judged.lastFault = item.failed, item.failed
	}
	return judged
}

// itemCall describes the call of an item, whose node may be nil.
func (l *loop) itemCall(index int, node *workflow.Node) *call {
	item := &scope.Item{Scope: l.call.Scope, Items: l.items, Index: index}
	c := l.call
	c.Scope = item
	if node != nil {
		c.name = node.Name
	} else {
		c.name = nodename.Item(c.name, index, item.Label())
	}
	return &c
}

// reportLost adds an item that says why the rest cannot run, so that they do not go missing silently.
func (l *loop) reportLost() summary {
	w, c, begun := l.w, l.call, l.begun.Items()
	if n := len(begun); n > 0 && begun[n-1].Type == workflow.NodeSkipped && begun[n-1].Phase == workflow.Error {
		return summary{}
	}
	c.name = nodename.Item(c.name, len(begun), "?")
	if !w.gate.mayBegin(&c) {
		return summarize(nil, w.gate.suspension(&c))
	}
	return summarize(w.refuse(&c, l.err))
}
