package engine

import (
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

const emptyLoopMessage = "Skipped, empty params"

// maxMemoNeeds bounds how far a loop looks ahead for the keys of its items.
const maxMemoNeeds = 64

// openLoop returns a loop's items. If there is nothing to run it returns none,
// and instead the one node that stands for the loop, as soon as that may be created.
func (p *pass) openLoop(c *call, begun bool) (itemList, *workflow.Node) {
	if !begun && !p.mayBegin(c) {
		return nil, nil
	}
	items, err := p.listItems(c.step, c.scope)
	switch {
	case begun && err != nil:
		return lostItems{err: err}, nil
	case begun || err == nil && items.Len() > 0:
		return items, nil
	case err == nil:
		return nil, p.skip(c, workflow.Skipped, emptyLoopMessage)
	}
	// A `when` that needs no item may be there to guard against this very error.
	if text, proceed, whenErr := when(c); whenErr == nil && !proceed && !strings.Contains(text, "{{") {
		return nil, p.skip(c, workflow.Skipped, skippedMessage(text))
	}
	return nil, p.refuse(c, err)
}

// lostItems is a list that can no longer be computed. The items that have begun are still seen through.
type lostItems struct {
	jsonItems
	err error
}

// reportLost adds an item that says why the rest cannot run, so that they do not go missing silently.
func (p *pass) reportLost(loop *call, begun []*workflow.Node, err error) standing {
	if n := len(begun); n > 0 && begun[n-1].Type == workflow.NodeSkipped && begun[n-1].Phase == workflow.Error {
		return standing{}
	}
	c := *loop
	c.name = itemName(loop, len(begun), "?")
	if !p.mayBegin(&c) {
		return standing{unborn: true}
	}
	return standingOf(p.refuse(&c, err))
}

func itemName(loop *call, index int, label string) string {
	return loop.name + "(" + strconv.Itoa(index) + ":" + label + ")"
}

// itemNodes returns the nodes of a loop by index, with nil for those that have not begun.
//
// An item is known by its index alone. Its name also holds its value, which an
// expression may compute differently on the next pass.
func (g *graph) itemNodes(groupID, loopName string) []*workflow.Node {
	children := g.nodes[groupID].Children
	var nodes []*workflow.Node
	for _, id := range children {
		node := g.nodes[id]
		if node == nil || len(node.Name) <= len(loopName) || node.Name[len(loopName)] != '(' ||
			!strings.HasPrefix(node.Name, loopName) || node.IsHook() || dormant(node) {
			continue
		}
		digits, _, _ := strings.Cut(node.Name[len(loopName)+1:], ":")
		index, err := strconv.Atoi(digits)
		if err != nil || index < 0 || index >= workflow.MaxLoopItems {
			continue
		}
		if index >= len(nodes) {
			nodes = append(nodes, make([]*workflow.Node, index+1-len(nodes))...)
		}
		nodes[index] = node
	}
	return nodes
}

// runItems drives the items that have begun and begins the rest, in order, while there is room.
func (p *pass) runItems(loop *call, items itemList, begun []*workflow.Node, hooks map[string]workflow.Hook, note func(standing)) {
	hasHooks := len(hooks) > 0 || loop.step.OnExit != ""
	full := false
	for index := range max(items.Len(), len(begun)) {
		var node *workflow.Node
		if index < len(begun) {
			node = begun[index]
		}
		switch {
		case node == nil && full && index >= len(begun):
			return
		case node == nil && (full || index >= items.Len()):
			continue
		case node != nil && node.Phase.Settled() && !hasHooks && node.Daemoned == nil:
			p.publishSupplied(node)
			note(standingOf(node))
			continue
		}
		scope := &itemScope{Scope: loop.scope, items: items, index: index}
		c := *loop
		c.scope = scope
		if node != nil {
			c.name = node.Name
		} else {
			c.name = itemName(loop, index, scope.item().label)
		}
		asked := len(p.needs.Memos)
		result := p.invoke(&c, hooks)
		// An item that only waits for its cache entry lets the next ask too, so that one read answers many.
		full = full || result.unborn && (len(p.needs.Memos) == asked || len(p.needs.Memos) >= maxMemoNeeds)
		note(result)
	}
	if lost, ok := items.(lostItems); ok {
		note(p.reportLost(loop, begun, lost.err))
	}
}

// itemScope adds the item variables to a scope. The item is decoded only if it is used.
type itemScope struct {
	tmpl.Scope
	items   itemList
	index   int
	decoded *item
}

func (s *itemScope) item() *item {
	if s.decoded == nil {
		s.decoded = s.items.At(s.index)
	}
	return s.decoded
}

func (s *itemScope) Lookup(name string) (string, tmpl.State) {
	key, isField := strings.CutPrefix(name, "item.")
	switch {
	case name != "item" && !isField:
		return s.Scope.Lookup(name)
	case s.index >= s.items.Len():
		return "", tmpl.Absent
	case !isField:
		return s.item().value, tmpl.Present
	}
	if value, ok := s.item().fields[key]; ok {
		return value, tmpl.Present
	}
	return "", tmpl.Absent
}

func (s *itemScope) Children(prefix string) []string {
	if prefix == "item" && s.index < s.items.Len() {
		return s.item().keys()
	}
	return s.Scope.Children(prefix)
}
