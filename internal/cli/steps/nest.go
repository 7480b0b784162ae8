package steps

import (
	"cmp"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// Nest returns the nodes directly inside each node, in order. The outermost ones are under nil.
// Each node gets one parent, so a traversal from nil ends even if the status has a cycle.
func Nest(wf *workflow.Workflow) map[*workflow.Node][]*workflow.Node {
	nodes := wf.Status.Nodes
	parents := map[*workflow.Node]*workflow.Node{}
	for _, node := range nodes {
		for _, id := range node.Children {
			if child := nodes[id]; child != nil && isMember(node, child) {
				parents[child] = node
			}
		}
	}
	inside := map[*workflow.Node][]*workflow.Node{}
	for _, node := range Ordered(wf, func(*workflow.Node) bool { return true }) {
		parent := cmp.Or(parents[node], nodes[node.BoundaryID])
		inside[parent] = append(inside[parent], node)
	}
	return inside
}

// isMember tells a group's own children from those that only run after it.
func isMember(group, child *workflow.Node) bool {
	switch group.Type {
	case workflow.NodeStepGroup:
		_, ok := nodename.MemberOf(group.Name, child.Name)
		return ok
	case workflow.NodeTaskGroup, workflow.NodeRetry:
		return nodename.Repeats(group.Name, child.Name)
	}
	return false
}

// Ordered returns the nodes that keep accepts, by start. Times are stored in whole
// seconds, so within one second the graph's edges decide, and then the names.
func Ordered(wf *workflow.Workflow, keep func(*workflow.Node) bool) []*workflow.Node {
	var kept []*workflow.Node
	for _, node := range wf.Status.Nodes {
		if keep(node) {
			kept = append(kept, node)
		}
	}
	if len(kept) < 2 {
		return kept
	}
	depth := depths(wf)
	slices.SortFunc(kept, func(a, b *workflow.Node) int {
		if order := cmp.Or(a.StartedAt.Compare(b.StartedAt.Time), cmp.Compare(depth[a.ID], depth[b.ID])); order != 0 {
			return order
		}
		return nodename.Compare(a.Name, b.Name)
	})
	return kept
}

// depths returns the length of the longest path to each node. An exit handler that no
// edge leads to runs after everything else, so it starts at the greatest depth. A cleanup comes later still.
func depths(wf *workflow.Workflow) map[string]int {
	nodes := wf.Status.Nodes
	unvisited := make(map[string]int, len(nodes))
	for _, node := range nodes {
		for _, child := range node.Children {
			unvisited[child]++
		}
	}
	depth := make(map[string]int, len(nodes))
	var ready []string
	for id, node := range nodes {
		if unvisited[id] == 0 {
			ready = append(ready, id)
			if nodename.InCleanup(wf.Name, node.Name) {
				depth[id] = 2 * len(nodes)
			} else if node.IsHook() {
				depth[id] = len(nodes)
			}
		}
	}
	for ; len(ready) > 0; ready = ready[1:] {
		for _, child := range nodes[ready[0]].Children {
			depth[child] = max(depth[child], depth[ready[0]]+1)
			unvisited[child]--
			if unvisited[child] == 0 && nodes[child] != nil {
				ready = append(ready, child)
			}
		}
	}
	return depth
}
