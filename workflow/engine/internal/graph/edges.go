package graph

import (
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// Children returns the IDs of the node's children that have begun and that keep accepts.
func (g *Graph) Children(node *workflow.Node, keep func(*workflow.Node) bool) []string {
	ids := make([]string, 0, len(node.Children))
	for _, id := range node.Children {
		if child := g.nodes[id]; child != nil && !Dormant(child) && keep(child) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Attempts returns the IDs of a Retry node's attempts, in order.
func (g *Graph) Attempts(node *workflow.Node) []string {
	return g.Children(node, (*workflow.Node).IsAttempt)
}

// Containers returns the IDs of the nodes inside a pod's, which a container set has.
func (g *Graph) Containers(pod *workflow.Node) []string {
	var ids []string
	for next, i := pod, 0; ; i++ {
		for _, id := range next.Children {
			if isContainerOf(pod, g.nodes[id]) && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		if i == len(ids) {
			return ids
		}
		next = g.nodes[ids[i]]
	}
}

func isContainerOf(pod, node *workflow.Node) bool {
	return node != nil && node.Type == workflow.NodeContainer && node.BoundaryID == pod.ID && !Dormant(node)
}

// Outbound returns the IDs of the last nodes inside the given ones, from which the edges to their successors start.
func (g *Graph) Outbound(ids ...string) []string {
	var found []string
	seen := make(map[string]bool, len(ids))
	var visit func(ids []string, depth int)
	visit = func(ids []string, depth int) {
		for _, id := range ids {
			node := g.nodes[id]
			if node == nil || seen[id] || Dormant(node) {
				continue
			}
			seen[id] = true
			switch inner := g.lastInside(node); {
			case len(inner) == 0 || depth > workflow.MaxDepth:
				found = append(found, id)
			case node.Type == workflow.NodeRetry:
				found = append(found, inner[len(inner)-1])
			default:
				visit(inner, depth+1)
			}
		}
	}
	visit(ids, 0)
	return found
}

func (g *Graph) lastInside(node *workflow.Node) []string {
	switch node.Type {
	case workflow.NodeSteps, workflow.NodeDAG:
		return node.OutboundNodes
	case workflow.NodePod:
		return slices.DeleteFunc(g.Containers(node), func(id string) bool {
			return slices.ContainsFunc(g.nodes[id].Children, func(next string) bool { return isContainerOf(node, g.nodes[next]) })
		})
	case workflow.NodeRetry:
		return g.Children(node, func(*workflow.Node) bool { return true })
	case workflow.NodeTaskGroup:
		return g.Children(node, func(child *workflow.Node) bool { return !child.IsHook() })
	case workflow.NodeStepGroup:
		return g.Children(node, func(child *workflow.Node) bool { return child.Type != workflow.NodeStepGroup })
	}
	return nil
}

// Visit calls visit once for each node that edges lead to from start, and for start itself.
func (g *Graph) Visit(start *workflow.Node, visit func(*workflow.Node)) {
	g.visitNamed(start, "", visit)
}

// visitInside is Visit without the successors of start.
func (g *Graph) visitInside(start *workflow.Node, visit func(*workflow.Node)) {
	g.visitNamed(start, start.Name, visit)
}

// visitNamed follows only the edges to nodes whose names begin with a prefix.
func (g *Graph) visitNamed(start *workflow.Node, prefix string, visit func(*workflow.Node)) {
	seen := map[*workflow.Node]bool{start: true}
	for stack := []*workflow.Node{start}; len(stack) > 0; {
		node := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		visit(node)
		isGroup := node.Type == workflow.NodeStepGroup || node.Type == workflow.NodeTaskGroup
		for _, id := range node.Children {
			switch child := g.nodes[id]; {
			case child == nil || !strings.HasPrefix(child.Name, prefix):
			case isGroup && len(child.Children) == 0 && IsLeaf(child.Type):
				visit(child) // an item has no other parent, so a wide loop need not be remembered
			case !seen[child]:
				seen[child] = true
				stack = append(stack, child)
			}
		}
	}
}
