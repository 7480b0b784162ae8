package walk

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// maxMemoNeeds bounds how far a loop looks ahead for the cache keys of its items.
const maxMemoNeeds = 64

// loop is a step or a task with items.
type loop struct {
	call  call
	items scope.Items
	// err is set, and items is nil, if the list can no longer be computed. The items that have begun are still seen through.
	err error
}

// openLoop returns a loop that has items to run. If there are none it returns nil, and sums
// up the one node that stands for the loop, which it adds as soon as that may be done.
func openLoop(c *call, begun bool) (*loop, summary) {
	w := c.frame.w
	if !begun && !w.gate.mayBegin(c) {
		return nil, summarize(nil, w.gate.suspension(c))
	}
	items, err := w.lists.Of(c.Step, c.Scope)
	switch {
	case begun || err == nil && items.Len() > 0:
		return &loop{call: *c, items: items, err: err}, summary{}
	case err == nil:
		return nil, summarize(w.skip(c, workflow.Skipped, reason.EmptyLoop.Message()), wait.For{})
	}
	// A `when` that needs no item may be there to guard against this very error.
	condition, holds, whenErr := scope.When(c.Step.When, c.Scope, c.InHook)
	if whenErr == nil && !holds && !tmpl.HasTag(condition) {
		return nil, summarize(skipUnwanted(c, condition), wait.For{})
	}
	return nil, summarize(w.refuse(c, err))
}

// run visits the items that have begun, and begins the rest in order while there is room. It passes each one's summary to add.
func (l *loop) run(begun []*workflow.Node, hooks map[string]workflow.Hook, add func(summary)) {
	w := l.call.frame.w
	hasHooks := len(hooks) > 0 || l.call.Step.OnExit != ""
	count := 0
	if l.items != nil {
		count = l.items.Len()
	}
	full := false
	for index := range max(count, len(begun)) {
		var node *workflow.Node
		if index < len(begun) {
			node = begun[index]
		}
		switch {
		case node == nil && full && index >= len(begun):
			return
		case node == nil && (full || index >= count):
			continue
		case node != nil && node.Phase.Settled() && !hasHooks && node.Daemoned == nil:
			publishSupplied(w.State, node)
			add(summarize(node, wait.For{}))
			continue
		}
		asked := len(w.Facts.Needs.Memos)
		result := runMember(l.itemCall(index, node), hooks)
		// An item that only waits for its cache entry lets the next ask too, so that one read answers many.
		looksAhead := len(w.Facts.Needs.Memos) > asked && len(w.Facts.Needs.Memos) < maxMemoNeeds
		full = full || result.notStarted && !looksAhead
		add(result)
	}
	if l.err != nil {
		add(l.reportLost(begun))
	}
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
func (l *loop) reportLost(begun []*workflow.Node) summary {
	if n := len(begun); n > 0 && begun[n-1].Type == workflow.NodeSkipped && begun[n-1].Phase == workflow.Error {
		return summary{}
	}
	w, c := l.call.frame.w, l.call
	c.name = nodename.Item(c.name, len(begun), "?")
	if !w.gate.mayBegin(&c) {
		return summarize(nil, w.gate.suspension(&c))
	}
	return summarize(w.refuse(&c, l.err))
}
