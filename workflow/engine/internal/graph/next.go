package graph

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// A graph can be handed on from one step to the next, at the cost of its changes rather than of its size. It then
// works in two maps by turns: the step reads one as the stored nodes, and changes the other. So the nodes that Commit
// or Rollback leave behind must not be read again, unless they are the ones that New was given.

// Commit returns the graph for the next step, whose stored nodes are this graph's current ones.
func (g *Graph) Commit(now metav1.Time) *Graph {
	next := g.successor(now)
	if !g.Changed() {
		return next
	}
	next.stored, next.nodes, next.ownsStored = g.nodes, g.nodes, true
	if g.ownsStored {
		next.spare = g.copyChanges(g.stored, g.nodes)
	}
	next.totals = g.newTotals
	return next
}

// Rollback returns the graph for the next step, without this graph's changes.
func (g *Graph) Rollback(now metav1.Time) *Graph {
	next := g.successor(now)
	if !g.Changed() {
		return next
	}
	for _, id := range g.ChangedIDs() {
		if node := g.nodes[id]; node != nil {
			next.Count.add(node, -1)
		}
		if node := g.stored[id]; node != nil {
			next.Count.add(node, +1)
		}
		for _, index := range g.loops[id] {
			index.rewind(g.stored[id])
		}
	}
	next.spare = g.copyChanges(g.nodes, g.stored)
	return next
}

func (g *Graph) successor(now metav1.Time) *Graph {
	return &Graph{
		Count: g.Count, workflowName: g.workflowName, now: now, stored: g.stored, nodes: g.stored,
		ownsStored: g.ownsStored, spare: g.spare, totals: g.totals, loops: g.loops,
	}
}

// copyChanges makes one of the graph's maps equal to the other, and returns it.
func (g *Graph) copyChanges(to, from workflow.Nodes) workflow.Nodes {
	for _, id := range g.touched {
		if node := from[id]; node != nil {
			to[id] = node
		} else {
			delete(to, id)
		}
	}
	return to
}

// beginChanges gives the graph a map that it may change.
func (g *Graph) beginChanges() {
	switch {
	case g.spare != nil:
		g.nodes, g.spare = g.spare, nil
	case g.stored == nil:
		g.nodes = workflow.Nodes{}
	default:
		g.nodes = maps.Clone(g.stored)
	}
}
