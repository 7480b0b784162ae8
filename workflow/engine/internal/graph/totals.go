package graph

import (
	"maps"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
)

// Totals are the sums over leaves.
type Totals struct {
	Resources   workflow.ResourcesDuration
	RunningPods int
}

// add counts a node, which may be nil, in if sign is 1, and out if it is -1.
func (t *Totals) add(node *workflow.Node, sign int) {
	if node == nil || !IsLeaf(node.Type) || Dormant(node) {
		return
	}
	if node.Phase == workflow.Running && node.Type.HasPod() {
		t.RunningPods += sign
	}
	for name, amount := range node.ResourcesDuration {
		lazymap.Set(&t.Resources, name, t.Resources[name]+int64(sign)*amount)
	}
}

// Summarize returns the totals of all the nodes, at the cost of the changes if it knows those of the stored ones.
// No node may change after it.
func (g *Graph) Summarize() Totals {
	g.newTotals = &Totals{}
	if g.totals == nil {
		for _, node := range g.nodes {
			g.newTotals.add(node, +1)
		}
		return *g.newTotals
	}
	*g.newTotals = Totals{maps.Clone(g.totals.Resources), g.totals.RunningPods}
	for before, after := range g.Changes() {
		g.newTotals.add(before, -1)
		g.newTotals.add(after, +1)
	}
	return *g.newTotals
}
