package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// A memoized resubmit copies a finished workflow's nodes into a new one. Pods
// that succeeded arrive as Skipped and keep their outputs; all else arrives as
// Pending, whether or not its turn has come.

// dormant reports whether a node was copied by a resubmit, or waits for daemons to restart, and has not begun in this run.
func dormant(node *workflow.Node) bool {
	if node.Phase != workflow.Pending {
		return false
	}
	return node.StartedAt.IsZero() || !node.FinishedAt.IsZero()
}

// reused reports whether a node stands for a pod that succeeded before a resubmit.
func reused(node *workflow.Node) bool {
	return node.Phase == workflow.Skipped && strings.HasPrefix(node.Message, workflow.ReusedPrefix)
}

// outcome is a node's phase as its successors see it.
func outcome(node *workflow.Node) workflow.Phase {
	if reused(node) {
		return workflow.Succeeded
	}
	return node.Phase
}

// republish restores the global outputs of the reused nodes, which a resubmit does not copy.
// Nor does it keep their times, so of several with one global name, the last by node name wins.
func (p *pass) republish() {
	if p.wf.Status.Outputs != nil {
		return
	}
	nodes := slices.DeleteFunc(slices.Collect(maps.Values(p.nodes)), func(n *workflow.Node) bool { return !reused(n) || n.Outputs == nil })
	slices.SortFunc(nodes, func(a, b *workflow.Node) int { return strings.Compare(a.Name, b.Name) })
	for _, node := range nodes {
		for _, output := range node.Outputs.Parameters {
			p.publish(output)
		}
		for _, artifact := range node.Outputs.Artifacts {
			p.publishArtifact(artifact)
		}
	}
}

// dropDormant removes the copied nodes that this run never reached, and all inside them.
func (g *graph) dropDormant() {
	g.abandonRestarts()
	dropped := workflow.Nodes{}
	for id, node := range g.nodes {
		if dormant(node) {
			dropped[id] = node
		}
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
		g.edit(id)
		delete(g.nodes, id)
	}
	g.bridge(dropped)
	g.pruneEdges()
}

// bridge hangs the nodes that only dropped ones led to off the nearest that remain.
func (g *graph) bridge(dropped workflow.Nodes) {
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
				edited := g.edit(parent)
				edited.Children = append(edited.Children, id)
			}
		}
	}
}

// pruneEdges removes edges to nodes that do not exist, which a client's retry refuses.
func (g *graph) pruneEdges() {
	missing := func(id string) bool { return g.nodes[id] == nil }
	for _, id := range slices.Sorted(maps.Keys(g.nodes)) {
		if node := g.nodes[id]; slices.ContainsFunc(node.Children, missing) || slices.ContainsFunc(node.OutboundNodes, missing) {
			node = g.edit(id)
			node.Children = slices.DeleteFunc(slices.Clone(node.Children), missing)
			node.OutboundNodes = slices.DeleteFunc(slices.Clone(node.OutboundNodes), missing)
		}
	}
}
