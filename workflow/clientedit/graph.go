package clientedit

import (
	"fmt"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// graph is a workflow's nodes, with the edges in both directions.
type graph struct {
	name    string
	nodes   workflow.Nodes
	parents map[string][]string
}

func newGraph(wf *workflow.Workflow) *graph {
	g := &graph{name: wf.Name, nodes: wf.Status.Nodes, parents: map[string][]string{}}
	for _, node := range sorted(g.nodes) {
		for _, child := range node.Children {
			g.parents[child] = append(g.parents[child], node.ID)
		}
	}
	return g
}

// CheckGraph returns the first reason why a client's retry would refuse the workflow's nodes.
func CheckGraph(wf *workflow.Workflow) error {
	g := newGraph(wf)
	for _, node := range sorted(g.nodes) {
		for _, child := range node.Children {
			if g.nodes[child] == nil {
				return fmt.Errorf("node %s has a child %s that does not exist", node.Name, child)
			}
		}
		if len(g.parents[node.ID]) == 0 && node.Name != g.name && !g.inExitHandler(node) {
			return fmt.Errorf("node %s has no parent", node.Name)
		}
		isBoundary := func(n *workflow.Node) bool { return n.ID == node.BoundaryID }
		if node.BoundaryID != "" && !g.search(node.ID, g.parentsOf, isBoundary) {
			return fmt.Errorf("node %s does not descend from its boundary %s", node.Name, node.BoundaryID)
		}
	}
	return nil
}

func (g *graph) parentsOf(node *workflow.Node) []string { return g.parents[node.ID] }

func childrenOf(node *workflow.Node) []string { return node.Children }

// search follows next from a node, and reports whether found accepts that node or any that it reaches.
func (g *graph) search(from string, next func(*workflow.Node) []string, found func(*workflow.Node) bool) bool {
	seen := map[string]bool{}
	for queue := []string{from}; len(queue) > 0; queue = queue[1:] {
		node := g.nodes[queue[0]]
		if node == nil || seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		if found(node) {
			return true
		}
		queue = append(queue, next(node)...)
	}
	return false
}

func (g *graph) leadsToSuccess(id string) bool {
	return g.search(id, childrenOf, func(n *workflow.Node) bool { return n.Phase == workflow.Succeeded })
}

func (g *graph) inExitHandler(node *workflow.Node) bool {
	return nodename.InExitOf(g.name, node.Name)
}

// owner returns the group or Retry node that contains a node, or else its boundary, or nil.
func (g *graph) owner(node *workflow.Node) *workflow.Node {
	for _, id := range g.parents[node.ID] {
		parent := g.nodes[id]
		groups := []workflow.NodeType{workflow.NodeStepGroup, workflow.NodeTaskGroup, workflow.NodeRetry}
		switch {
		case !nodename.Under(node.Name, parent.Name):
		case node.IsHook():
			return g.owner(parent)
		case slices.Contains(groups, parent.Type):
			return parent
		}
	}
	return g.nodes[node.BoundaryID]
}
