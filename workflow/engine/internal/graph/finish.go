package graph

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Finish settles a node and fixes its progress, and its resource use, which counts only what is inside it.
func (g *Graph) Finish(id string, phase workflow.Phase, message string) *workflow.Node {
	if node := g.nodes[id]; node.Phase.Settled() {
		return node
	}
	node := g.SetPhase(id, phase, message)
	if IsLeaf(node.Type) {
		node.Progress = FinalProgress(node)
		if reason.PodDeleted.Is(message) {
			message = "container deleted"
		}
		for _, container := range g.Containers(node) {
			g.Finish(container, phase, message)
		}
		return node
	}
	var sum Totals
	g.visitInside(node, func(inner *workflow.Node) { sum.add(inner, +1) })
	node.ResourcesDuration = sum.Resources
	return node
}

// EndInside ends the unsettled nodes inside a node.
func (g *Graph) EndInside(outer *workflow.Node, phase workflow.Phase, message string) {
	if !IsLeaf(outer.Type) && len(outer.Children) > 0 {
		g.EndAll(func(node *workflow.Node) bool { return nodename.Inside(node.Name, outer.Name) }, phase, message)
	}
}

// EndAll ends the unsettled nodes that match.
func (g *Graph) EndAll(match func(*workflow.Node) bool, phase workflow.Phase, message string) {
	ends := func(node *workflow.Node) bool { return !node.Phase.Settled() && !Dormant(node) && match(node) }
	for _, id := range g.Select(ends) {
		g.SetPhase(id, phase, message)
	}
}
