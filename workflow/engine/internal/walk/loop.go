package walk

import (
	"fmt"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/loops"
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
	row  *row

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
	// remembered is set if an earlier walk has had the list.
	remembered bool
}

func (l list) count() int {
	if l.items == nil {
		return 0
	}
	return l.items.Len()
}

// openLoop returns a loop that has items to run. If there are none it returns nil, and sums
// up the one node that stands for the loop, which it adds as soon as that may be done.
func openLoop(c *call, begun bool) (*loop, summary) {
	w := c.frame.w
	if !begun && !w.gate.mayBegin(c) {
		return nil, summarize(nil, w.gate.suspension(c))
	}
	list := listOf(c)
	if gathered := list.count() * c.frame.Layout.Gathers(c.Step.Name); !begun && gathered > workflow.MaxGathered {
		list.items, list.err = nil, loops.TooManyGathered(gathered)
	}
	switch {
	case begun || list.count() > 0:
		return &loop{w: w, call: *c, list: list}, summary{}
	case list.err == nil:
		return nil, summarize(w.skip(c, workflow.Skipped, reason.EmptyLoop.Message()), wait.For{})
	}
	// A `when` that needs no item may be there to guard against this very error.
	condition, holds, whenErr := scope.When(c.Step.When, c.Scope, c.InHook)
	if whenErr == nil && !holds && !tmpl.HasTag(condition) {
		return nil, summarize(skipUnwanted(c, condition), wait.For{})
	}
	standIn, waits := w.refuse(c, list.err)
	return nil, c.frame.summarizeMember(c.Step, standIn, waits)
}

func listOf(c *call) list {
	w := c.frame.w
	if known := w.memory.rows[c.name]; known != nil && known.items != nil {
		return list{items: known.items, final: true, remembered: true}
	}
	before := w.activity()
	items, err := w.memory.lists.Of(c.Step, c.Scope)
	return list{items: items, err: err, final: err == nil && w.activity() == before}
}

// run visits the items that have begun under a group, and begins the rest in order while there is room.
func (l *loop) run(groupID string, hooks map[string]workflow.Hook) summary {
	w := l.w
	l.begun = w.Workflow.Nodes.Loop(groupID, l.call.name)
	if !l.remembered && l.final {
		if err := l.checkKeptItems(); err != nil {
			l.list = list{err: err}
		}
	}
	l.hooks = hooks
	l.size = w.Templates.SizeOf(l.call.resource(), l.call.Step)
	l.row = l.call.frame.newRow(l.call.name, max(l.count(), l.begun.Len()))
	l.row.fixed = l.begun.Len()
	l.row.calm = l.row.calm && l.final
	if l.row.memory != nil && l.final {
		w.memory.keepItems(l.row.memory, l.items)
	}

	all := l.row.run(l.visit)
	if l.err != nil {
		all.add(l.judge(l.reportLost()))
	}
	left := max(l.count()-all.items, 0)
	all.progress = all.progress.Plus(w.Templates.OfItem(l.call.resource(), l.call.Step).Times(left))
	if all.notStarted && l.isOpen() {
		w.Backlog.Nodes += left * l.size.Nodes
	}
	return all
}

// checkKeptItems refuses a list that differs in an item that a retry or a resubmit has kept. Items go by their
// indexes, so the loop's outputs would otherwise be those of two lists, or of one that nobody has asked for.
func (l *loop) checkKeptItems() error {
	wf := l.w.Workflow
	resubmitted := wf.Labels[workflow.LabelResubmittedFrom] != ""
	for index := range l.begun.Len() {
		node := l.begun.At(index)
		if node == nil || !resubmitted && !node.StartedAt.Before(&wf.Status.StartedAt) {
			continue
		}
		item := scope.Item{Items: l.items, Index: index}
		if index >= l.count() || node.Name != nodename.Item(l.call.name, index, item.Label()) {
			return fmt.Errorf("the list has changed, and no longer has %s, which is kept from an earlier run: "+
				"run the whole loop again, as with a plain resubmit", node.DisplayName)
		}
	}
	return nil
}

// isOpen reports whether the items that have yet to begin ever will.
func (l *loop) isOpen() bool {
	return l.w.gate.halt(&l.call) == nil && !l.w.gate.failingFast(l.call.frame)
}

func (l *loop) visit(index int) summary {
	w, node := l.w, l.begun.At(index)
	hasHooks := len(l.hooks) > 0 || l.call.Step.OnExit != ""
	switch {
	case node == nil:
		w.Env.Varies()
		if l.full || index >= l.count() {
			return summary{}
		}
		if l.isFarAhead() {
			l.stop()
			return summary{notStarted: true}
		}
	case node.Phase.Settled() && !hasHooks && node.Daemoned == nil:
		publishSupplied(w.State, node)
		return l.judge(l.call.frame.summarizeMember(l.call.Step, node, wait.For{}))
	}
	memos, locks := len(w.Facts.Needs.Memos), len(w.After.LockRequests)+len(w.Facts.Needs.Locks)
	item := l.judge(runMember(l.itemCall(index, node), l.hooks))
	if len(w.After.LockRequests)+len(w.Facts.Needs.Locks) > locks {
		l.locked++
	}
	// An item that only waits for its cache entry lets the next ask too, so that one read answers many.
	looksAhead := len(w.Facts.Needs.Memos) > memos && len(w.Facts.Needs.Memos) < maxMemoNeeds
	if item.notStarted && !looksAhead {
		l.stop()
	}
	return item
}

// stop lets no further item begin.
func (l *loop) stop() {
	l.full = true
	l.row.end = l.begun.Len()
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

// judge completes the summary of one item.
func (l *loop) judge(item summary) summary {
	if !item.notStarted {
		item.items = 1
	}
	if item.failed != nil && !continuesOn(l.call.Step, item.failed.Phase) {
		item.firstFault, item.lastFault = item.failed, item.failed
	}
	return item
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
	node, waits := w.refuse(&c, l.err)
	return c.frame.summarizeMember(c.Step, node, waits)
}
