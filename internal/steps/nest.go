package steps

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// Nest returns the nodes inside each node, in order. The outermost ones are under nil.
// Each node has one parent, so a walk from there ends whatever the status claims.
func Nest(nodes workflow.Nodes) map[*workflow.Node][]*workflow.Node {
	parents := map[*workflow.Node]*workflow.Node{}
	for _, node := range nodes {
		for _, id := range node.Children {
			if child := nodes[id]; child != nil && isMember(node, child) {
				parents[child] = node
			}
		}
	}
	inside := map[*workflow.Node][]*workflow.Node{}
	for _, node := range Ordered(nodes, func(*workflow.Node) bool { return true }) {
		parent := cmp.Or(parents[node], nodes[node.BoundaryID])
		inside[parent] = append(inside[parent], node)
	}
	return inside
}

// isMember tells a group's own children from those that only run after it.
func isMember(group, child *workflow.Node) bool {
	switch group.Type {
	case workflow.NodeStepGroup:
		return strings.HasPrefix(child.Name, group.Name+".")
	case workflow.NodeTaskGroup, workflow.NodeRetry:
		return strings.HasPrefix(child.Name, group.Name+"(")
	}
	return false
}

// Ordered returns the nodes that keep accepts, by start. Times are stored in whole
// seconds, so within one second the graph's edges decide, and then the names.
func Ordered(nodes workflow.Nodes, keep func(*workflow.Node) bool) []*workflow.Node {
	var kept []*workflow.Node
	for _, node := range nodes {
		if keep(node) {
			kept = append(kept, node)
		}
	}
	if len(kept) < 2 {
		return kept
	}
	depth := depths(nodes)
	slices.SortFunc(kept, func(a, b *workflow.Node) int {
		if order := cmp.Or(a.StartedAt.Compare(b.StartedAt.Time), cmp.Compare(depth[a.ID], depth[b.ID])); order != 0 {
			return order
		}
		return CompareNames(a.Name, b.Name)
	})
	return kept
}

// depths returns the length of the longest path to each node. An exit handler that no
// edge leads to runs after everything else, and starts that deep. A cleanup comes later still.
func depths(nodes workflow.Nodes) map[string]int {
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
			if strings.Contains(node.Name, workflow.CleanupInfix) {
				depth[id] = 2 * len(nodes)
			} else if node.IsHook() {
				depth[id] = len(nodes)
			}
		}
	}
	for ; len(ready) > 0; ready = ready[1:] {
		for _, child := range nodes[ready[0]].Children {
			depth[child] = max(depth[child], depth[ready[0]]+1)
			if unvisited[child]--; unvisited[child] == 0 && nodes[child] != nil {
				ready = append(ready, child)
			}
		}
	}
	return depth
}

// CompareNames puts "a(9)" before "a(10)".
func CompareNames(a, b string) int {
	common := 0
	for common < min(len(a), len(b)) && a[common] == b[common] {
		common++
	}
	digits := func(s string) int { return len(s) - len(strings.TrimLeft(s, "0123456789")) }
	return cmp.Or(cmp.Compare(digits(a[common:]), digits(b[common:])), cmp.Compare(a, b))
}
