package graph

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// PutAsideInside makes dormant what a retry has reopened inside a node, so that each begins anew in its turn.
// It does nothing if a pod in there is under way, as in a workflow that was restored from a backup.
func (g *Graph) PutAsideInside(outer *workflow.Node) { g.PutAsideFrom(outer, outer.Children...) }

// PutAsideFrom is PutAsideInside for some nodes in there, and all that follow them.
func (g *Graph) PutAsideFrom(outer *workflow.Node, ids ...string) {
	var reopened []string
	seen := map[string]bool{}
	for queue := slices.Clone(ids); len(queue) > 0; queue = queue[1:] {
		id := queue[0]
		node := g.nodes[id]
		if node == nil || seen[id] || !nodename.Inside(node.Name, outer.Name) {
			continue
		}
		seen[id] = true
		queue = append(queue, node.Children...)
		switch {
		case node.Phase.Settled() || Dormant(node):
		case node.Type.HasPod():
			return
		default:
			reopened = append(reopened, id)
		}
	}
	for _, id := range reopened {
		g.Move(id, func(node *workflow.Node) {
			node.Phase, node.Message = workflow.Pending, reason.AwaitsRerun.Message()
			node.StartedAt, node.OutboundNodes, node.Synchronization = metav1.Time{}, nil, nil
		})
	}
}

// DropDormant removes the dormant nodes that a run never reached, and all inside them. Those that waited for
// daemons or to run again fail instead: they may hold steps that succeeded, and the next retry reopens them.
func DropDormant(g *Graph) {
	ids := g.Select(Dormant)
	if len(ids) == 0 {
		return
	}
	defer attachOrphans(g)
	fail := func(id string, why reason.Fixed) {
		g.Update(id, func(node *workflow.Node) { node.StartedAt = g.now })
		g.SetPhase(id, workflow.Failed, why.Message())
	}
	dropped := workflow.Nodes{}
	for _, id := range ids {
		switch node := g.nodes[id]; {
		case AwaitsDaemons(node):
			fail(id, reason.Aborted)
		case reason.AwaitsRerun.Is(node.Message):
			fail(id, reason.NotRerun)
		default:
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
		g.Remove(id)
	}
	bridge(g, dropped)
	PruneEdges(g)
}

// attachOrphans links each node that no edge leads to from its Steps or DAG node, since a client's retry refuses such a node.
func attachOrphans(g *Graph) {
	attached := attachedIDs(g)
	for _, id := range g.Select(func(node *workflow.Node) bool { return !attached[node.ID] }) {
		if outer := g.nodes[id].BoundaryID; g.nodes[outer] != nil {
			g.Link(outer, id)
		}
	}
}

// attachedIDs has the nodes that an edge leads to.
func attachedIDs(g *Graph) map[string]bool {
	attached := map[string]bool{}
	for _, node := range g.nodes {
		for _, id := range node.Children {
			attached[id] = g.nodes[id] != nil
		}
	}
	return attached
}

// bridge links each node that only dropped ones led to from the nearest that remains.
func bridge(g *Graph, dropped workflow.Nodes) {
	attached := attachedIDs(g)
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
