package graph

import (
	"slices"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// Wide is the number of items, steps or tasks beyond which the engine keeps an index of them. Only tests change it.
var Wide = 16

// Loop finds the nodes of a loop's items.
//
// An item is known by its index alone. Its name also holds its value, which an expression may compute differently next time.
type Loop struct {
	g     *Graph
	name  string
	index *loopIndex
}

// loopIndex relies on a group's children only growing. Whatever else changes them drops all indexes.
type loopIndex struct {
	// ids has the items' IDs by index, with "" for those that have no node.
	ids []string
	// scanned counts the group's children that have been looked at.
	scanned int
	// ambiguous is set if two nodes have one index, as a dormant one and a new one may. Which counts can change unseen.
	ambiguous bool
}

// rewind forgets the children that a group, which may be nil, no longer has. Loop.At does not trust their IDs.
func (x *loopIndex) rewind(group *workflow.Node) {
	if group == nil {
		*x = loopIndex{}
	} else {
		x.scanned = min(x.scanned, len(group.Children))
	}
}

// Loop returns the named loop among the children of a group, with the items that it has so far.
func (g *Graph) Loop(groupID, name string) Loop {
	children := g.nodes[groupID].Children
	l := Loop{g: g, name: name, index: g.loops[groupID][name]}
	if l.index == nil {
		l.index = &loopIndex{}
		if len(children) > Wide {
			byName := g.loops[groupID]
			lazymap.Set(&byName, name, l.index)
			lazymap.Set(&g.loops, groupID, byName)
		}
	}
	x := l.index
	if x.ambiguous {
		*x = loopIndex{}
	}
	for _, id := range children[x.scanned:] {
		node := g.nodes[id]
		index, ok := l.indexOf(node)
		if !ok {
			continue
		}
		if other := l.node(index); other != nil && other != node {
			x.ambiguous = true
			if Dormant(node) {
				continue
			}
		}
		if index >= len(x.ids) {
			x.ids = append(x.ids, make([]string, index+1-len(x.ids))...)
		}
		x.ids[index] = id
	}
	x.scanned = len(children)
	for len(x.ids) > 0 && l.node(len(x.ids)-1) == nil {
		x.ids = x.ids[:len(x.ids)-1]
	}
	return l
}

func (l Loop) indexOf(node *workflow.Node) (index int, ok bool) {
	if node == nil || node.IsHook() {
		return 0, false
	}
	index, ok = nodename.ItemIndex(l.name, node.Name)
	return index, ok && index < workflow.MaxLoopItems
}

// node is At, but also returns a dormant node.
func (l Loop) node(index int) *workflow.Node {
	if index >= l.Len() {
		return nil
	}
	node := l.g.nodes[l.index.ids[index]]
	if own, ok := l.indexOf(node); !ok || own != index {
		return nil
	}
	return node
}

// Len is an index from which on no item has begun.
func (l Loop) Len() int { return len(l.index.ids) }

// At returns an item's node, or nil if it has not begun.
func (l Loop) At(index int) *workflow.Node {
	if node := l.node(index); node != nil && !Dormant(node) {
		return node
	}
	return nil
}

// Begun reports whether any item has.
func (l Loop) Begun() bool {
	for index := range l.Len() {
		if l.At(index) != nil {
			return true
		}
	}
	return false
}

// Has reports whether a node is one of the loop's items.
func (l Loop) Has(node *workflow.Node) bool {
	index, ok := l.indexOf(node)
	return ok && l.At(index) == node
}

// Items returns the nodes by index, up to the last that has begun, with nil for the others.
func (l Loop) Items() []*workflow.Node {
	items := make([]*workflow.Node, l.Len())
	end := 0
	for index := range items {
		if items[index] = l.At(index); items[index] != nil {
			end = index + 1
		}
	}
	return slices.Clip(items[:end])
}
