// Package graph owns a workflow's nodes while the engine steps: their edges, their counts and
// what has changed. It knows nothing of templates or pods, and never changes the nodes that it was given.
package graph

import (
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Graph is a workflow's nodes, copied on write.
//
// A *Node is a snapshot. After a change to that node, use the pointer that the change returned, or Get it again.
type Graph struct {
	Count Counts

	workflowName string
	now          metav1.Time
	stored       workflow.Nodes
	nodes        workflow.Nodes
	// touched lists the IDs of the nodes that have been copied, in the order of their first change.
	touched []string
	// edits counts all changes, and moves those that others may depend on.
	edits, moves int
	// grown estimates the bytes that new nodes and outputs take.
	grown int
	// lastLinked is the index of the child that isLinked last looked at.
	lastLinked int

	// The rest is handed on to the next step. ownsStored is set if an earlier graph made the stored
	// map, and spare is nil or a copy of that. totals are of the stored nodes, and newTotals of the current ones.
	ownsStored        bool
	spare             workflow.Nodes
	totals, newTotals *Totals
	// loops has indexes by the ID of their group and the name of their loop.
	loops map[string]map[string]*loopIndex
}

// New returns the graph of the stored nodes. Those that begin or end in it do so at now.
func New(workflowName string, stored workflow.Nodes, now metav1.Time) *Graph {
	g := &Graph{workflowName: workflowName, now: now, stored: stored, nodes: stored}
	for id, node := range stored {
		if node == nil || node.ID != id {
			return New(workflowName, repaired(stored), now)
		}
		g.Count.add(node, +1)
	}
	return g
}

// repaired returns nodes whose IDs are their keys, which an edit by hand may have broken.
func repaired(nodes workflow.Nodes) workflow.Nodes {
	sound := make(workflow.Nodes, len(nodes))
	for id, node := range nodes {
		if node != nil {
			sound[id] = new(*node)
			sound[id].ID = id
		}
	}
	return sound
}

// All returns the current nodes, which the caller must not change.
func (g *Graph) All() workflow.Nodes { return g.nodes }

// Get returns the node with an ID, or nil.
func (g *Graph) Get(id string) *workflow.Node { return g.nodes[id] }

// Stored returns a node as it was before any change, or nil.
func (g *Graph) Stored(id string) *workflow.Node { return g.stored[id] }

// Find returns the node of that name, or nil if it has yet to begin.
func (g *Graph) Find(name string) *workflow.Node {
	node, _ := g.nodes.Find(g.workflowName, name)
	if node == nil || Dormant(node) {
		return nil
	}
	return node
}

// Select returns the sorted IDs of the nodes that keep accepts.
func (g *Graph) Select(keep func(*workflow.Node) bool) []string {
	var ids []string
	for id, node := range g.nodes {
		if keep(node) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Changes yields each node that was added, changed or removed, as it was and as it is. Either may be nil.
func (g *Graph) Changes() iter.Seq2[*workflow.Node, *workflow.Node] {
	return func(yield func(before, after *workflow.Node) bool) {
		for _, id := range g.touched {
			if !yield(g.stored[id], g.nodes[id]) {
				return
			}
		}
	}
}

// ChangedIDs returns the IDs of the Changes, each once.
func (g *Graph) ChangedIDs() []string { return slices.Compact(slices.Sorted(slices.Values(g.touched))) }

// Changed reports whether there are any Changes.
func (g *Graph) Changed() bool { return g.touched != nil }

// Moves counts the changes that other nodes or an action may depend on, such as a node's beginning or end.
func (g *Graph) Moves() int { return g.moves }

// Edits counts all changes, be they to a node that has changed before.
func (g *Graph) Edits() int { return g.edits }

// Grown estimates the bytes that the new nodes and outputs take.
func (g *Graph) Grown() int { return g.grown }

func (g *Graph) put(node *workflow.Node) {
	if g.touched == nil {
		g.beginChanges()
	}
	g.edits++
	if g.nodes[node.ID] == g.stored[node.ID] {
		g.touched = append(g.touched, node.ID)
	}
	g.nodes[node.ID] = node
}

// Edit returns a node that may be changed in place. A field that Counts reads changes only through Update or Move.
func (g *Graph) Edit(id string) *workflow.Node {
	node := g.nodes[id]
	if node != g.stored[id] {
		g.edits++
		return node
	}
	node = new(*node)
	if !g.ownsStored { // else no other graph appends to them, and a wide group's are not worth copying
		node.Children = slices.Clip(node.Children)
	}
	g.put(node)
	return node
}

// Update changes any field of a node.
func (g *Graph) Update(id string, change func(*workflow.Node)) *workflow.Node {
	g.Count.add(g.nodes[id], -1)
	node := g.Edit(id)
	change(node)
	g.Count.add(node, +1)
	return node
}

// Move is Update for a change that other nodes or an action depend on.
func (g *Graph) Move(id string, change func(*workflow.Node)) *workflow.Node {
	g.moves++
	return g.Update(id, change)
}

// Add gives a node its ID and start time, and makes it the child of each of parents. It replaces a dormant node of its name.
func (g *Graph) Add(node *workflow.Node, parents []string) *workflow.Node {
	dormant, id := g.nodes.Find(g.workflowName, node.Name)
	node.ID = id
	node.StartedAt = g.now
	if node.Phase.Settled() {
		node.FinishedAt = g.now
	}
	if dormant != nil {
		node.Children = slices.Clip(dormant.Children)
	}
	if AwaitsDaemons(dormant) { // so that the next retry knows it for a daemon, even if it never becomes ready
		node.Daemoned = dormant.Daemoned
	}
	g.put(node)
	for _, parent := range parents {
		if dormant == nil || !g.isLinked(parent, id) {
			g.Link(parent, id)
		}
	}
	g.Count.add(node, +1)
	g.grown += estimateSize(node) + len(parents)*len(id)
	g.moves++
	return node
}

// isLinked reports whether there is an edge. A wide group's children are asked for in their order, so it looks on from the last.
func (g *Graph) isLinked(parent, child string) bool {
	children := g.nodes[parent].Children
	if len(children) <= Wide {
		return slices.Contains(children, child)
	}
	for range children {
		g.lastLinked = (g.lastLinked + 1) % len(children)
		if children[g.lastLinked] == child {
			return true
		}
	}
	return false
}

// Link adds an edge.
func (g *Graph) Link(parent, child string) {
	node := g.Edit(parent)
	node.Children = append(node.Children, child)
}

func estimateSize(node *workflow.Node) int {
	size := 300 + len(node.Name) + len(node.DisplayName) + len(node.Message)
	if node.Inputs == nil {
		return size
	}
	size += valueSize(node.Inputs.Parameters)
	for _, artifact := range node.Inputs.Artifacts {
		size += 200
		if artifact.Raw != nil {
			size += len(artifact.Raw.Data)
		} else if artifact.Plugin != nil {
			size += len(artifact.Plugin.Configuration)
		}
	}
	return size
}

func valueSize(parameters []workflow.Parameter) (size int) {
	for i := range parameters {
		if value := parameters[i].Value; value != nil {
			size += len(*value)
		}
	}
	return size
}

// SetOutputs stores a node's outputs, which may be nil.
func (g *Graph) SetOutputs(id string, outputs *workflow.Outputs) {
	g.Edit(id).Outputs = outputs
	if outputs != nil {
		g.grown += valueSize(outputs.Parameters)
	}
}

// Remove deletes a node, and leaves the edges that lead to it.
func (g *Graph) Remove(id string) {
	g.Count.add(g.nodes[id], -1)
	g.Edit(id)
	delete(g.nodes, id)
	g.loops, g.totals = nil, nil
}

// SetPhase changes the phase and the message of an unsettled node. A settled one never changes its phase.
func (g *Graph) SetPhase(id string, phase workflow.Phase, message string) *workflow.Node {
	message = reason.Clip(message)
	if node := g.nodes[id]; node.Phase.Settled() || node.Phase == phase && node.Message == message {
		return node
	}
	if !phase.Settled() {
		return g.Update(id, func(node *workflow.Node) { node.Phase, node.Message = phase, message })
	}
	return g.Move(id, func(node *workflow.Node) {
		node.Phase, node.Message = phase, message
		node.FinishedAt = g.now
		if !IsLeaf(node.Type) && node.Progress != "" {
			node.Progress = ParseProgress(node.Progress).Ended(phase).String()
		}
		node.Synchronization = nil
		node.TaskResultSynced = nil
		node.RestartingPodUID = ""
		if node.Daemoned != nil {
			node.Daemoned = new(false)
		}
	})
}
