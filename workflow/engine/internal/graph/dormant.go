package graph

import (
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// DropDormant removes the dormant nodes that a run never reached, and all inside them. Those that waited
// for daemons fail instead: they may hold steps that succeeded, and the next retry reopens them.
func DropDormant(g *Graph) {
	for _, id := range g.Select(AwaitsDaemons) {
		g.Update(id, func(node *workflow.Node) { node.StartedAt = g.now })
		g.SetPhase(id, workflow.Failed, reason.Aborted.Message())
	}
	dropped := workflow.Nodes{}
	for _, id := range g.Select(Dormant) {
		dropped[id] = g.nodes[id]
	}
	if len(dropped) == 0 {
		return
	}
	for id, node := range g.nodes {
		if dropped[node.BoundaryID] != nil {
			dropped[id] = node
		}
	}
	for id := range dropped {
		g.Remove(id)
	}
	bridge(g, dropped)
	PruneEdges(g)
}

// bridge links each node that only dropped ones led to from the nearest that remains.
func bridge(g *Graph, dropped workflow.Nodes) {
	attached := map[string]bool{}
	for _, node := range g.nodes {
		for _, id := range node.Children {
			attached[id] = g.nodes[id] != nil
		}
	}
	for _, parent := range slices.Sorted(maps.Keys(g.nodes)) {
		for queue := slices.Clone(g.nodes[parent].Children); len(queue) > 0; queue = queue[1:] {
			id := queue[0]
			if attached[id] {
				continue
			}
			attached[id] = true
			if node := dropped[id]; node != nil {
				queue = append(queue, node.Children...)
			} else {
				g.Link(parent, id)
			}
		}
	}
}

// PruneEdges removes the edges to nodes that do not exist, which a client's retry refuses.
func PruneEdges(g *Graph) {
	missing := func(id string) bool { return g.nodes[id] == nil }
	dangles := func(node *workflow.Node) bool {
		return slices.ContainsFunc(node.Children, missing) || slices.ContainsFunc(node.OutboundNodes, missing)
	}
	for _, id := range g.Select(dangles) {
		g.loops = nil
		node := g.Edit(id)
		node.Children = slices.DeleteFunc(slices.Clone(node.Children), missing)
		node.OutboundNodes = slices.DeleteFunc(slices.Clone(node.OutboundNodes), missing)
	}
}
