package engine

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
)

// graph is a workflow's nodes, copied on write, with the counts that admission needs.
//
// A *Node is a snapshot: after any change to that node, use the pointer that
// the change returned or read it again from nodes.
type graph struct {
	workflowName string
	now          metav1.Time
	stored       workflow.Nodes
	nodes        workflow.Nodes
	// touched lists the IDs of the nodes that this graph owns, in the order of first change.
	touched []string
	change  Change
	// moves counts the nodes that began or ended; a walk that adds none is the last.
	moves int
	// grown estimates the bytes that new nodes take.
	grown int

	// activePods leaves out the daemons that are ready, which servingPods counts.
	activePods, servingPods int
	// failures counts the nodes that have failed, and those that will once they have stopped.
	failures int
	// tooDeep is the halt that a call nested too deeply has left behind, if any.
	tooDeep    *halt
	boundaries map[string]*census
	// drains holds the IDs of the nodes that are shutting down, or failed to.
	drains map[string]bool
	// unsynced holds the IDs of the settled nodes whose outputs Argo's controller had yet to read.
	unsynced map[string]bool
	// waiters counts the nodes that wait for each lock.
	waiters map[string]int
}

// census counts the direct children of a Steps or DAG node. Of the daemons that have ever been ready, some are serving.
type census struct{ active, failed, daemons, serving int }

func newGraph(workflowName string, nodes workflow.Nodes, now metav1.Time) *graph {
	g := &graph{workflowName: workflowName, now: now, stored: nodes, nodes: nodes, boundaries: map[string]*census{}}
	for id, node := range nodes {
		if node == nil || node.ID != id {
			return newGraph(workflowName, repaired(nodes), now)
		}
		g.count(node, +1)
	}
	return g
}

// repaired returns nodes whose IDs are their keys, which a hand edit may have broken.
func repaired(nodes workflow.Nodes) workflow.Nodes {
	sound := make(workflow.Nodes, len(nodes))
	for id, node := range nodes {
		if node != nil {
			clone := *node
			clone.ID = id
			sound[id] = &clone
		}
	}
	return sound
}

func (g *graph) census(boundaryID string) *census {
	c := g.boundaries[boundaryID]
	if c == nil {
		c = &census{}
		g.boundaries[boundaryID] = c
	}
	return c
}

func (g *graph) count(node *workflow.Node, delta int) {
	g.countDrain(node, delta)
	if Stopping(node) && node.Message != stoppingPrefix+retiredCause {
		g.failures += delta
	}
	if node.Daemoned != nil {
		g.census(node.BoundaryID).daemons += delta
	}
	if unsynced(node) {
		if lazymap.Set(&g.unsynced, node.ID, true); delta < 0 {
			delete(g.unsynced, node.ID)
		}
	}
	switch {
	case node.Phase.Unsuccessful():
		g.failures += delta
		if node.Type == workflow.NodeSkipped && node.Message == tooDeepMessage {
			g.noteTooDeep(node)
		}
		if !node.IsAttempt() && !node.IsHook() {
			g.census(node.BoundaryID).failed += delta
		}
	case node.Phase.Settled() || dormant(node):
	case node.Synchronization != nil:
		lock := node.Synchronization.Waiting
		if lazymap.Set(&g.waiters, lock, g.waiters[lock]+delta); g.waiters[lock] == 0 {
			delete(g.waiters, lock)
		}
	case serving(node):
		g.census(node.BoundaryID).serving += delta
		if node.Type.HasPod() {
			g.servingPods += delta
		}
	case node.Type.HasPod():
		g.activePods += delta
		g.census(node.BoundaryID).active += delta
	case node.Type == workflow.NodeSteps || node.Type == workflow.NodeDAG:
		g.census(node.BoundaryID).active += delta
	}
}

// find returns the node of that name, or nil if it has yet to begin.
func (g *graph) find(name string) *workflow.Node {
	node, _ := g.nodes.Find(g.workflowName, name)
	if node == nil || dormant(node) {
		return nil
	}
	return node
}

func (g *graph) put(node *workflow.Node) {
	if g.touched == nil {
		g.nodes = make(workflow.Nodes, len(g.stored)+1)
		maps.Copy(g.nodes, g.stored)
	}
	if g.nodes[node.ID] == g.stored[node.ID] {
		g.touched = append(g.touched, node.ID)
	}
	g.nodes[node.ID] = node
}

// edit returns a node that may be changed in place. Its phase changes only through setPhase or alter.
func (g *graph) edit(id string) *workflow.Node {
	g.change = max(g.change, Cosmetic)
	node := g.nodes[id]
	if node != g.stored[id] {
		return node
	}
	clone := *node
	clone.Children = slices.Clip(clone.Children)
	g.put(&clone)
	return &clone
}

// alter changes a node in ways that the counts depend on.
func (g *graph) alter(id string, change func(*workflow.Node)) *workflow.Node {
	g.count(g.nodes[id], -1)
	node := g.edit(id)
	change(node)
	g.count(node, +1)
	return node
}

// add gives a node its ID and start time, and makes it the child of each of parents.
func (g *graph) add(node *workflow.Node, parents []string) *workflow.Node {
	previous, id := g.nodes.Find(g.workflowName, node.Name)
	node.ID, node.StartedAt = id, g.now
	if node.Phase.Settled() {
		node.FinishedAt = g.now
	}
	if previous != nil { // dormant, so already wired into the graph
		node.Children = slices.Clip(previous.Children)
	}
	if awaitsRestart(previous) { // so that the next retry knows it for a daemon, even if it never becomes ready
		node.Daemoned = previous.Daemoned
	}
	g.put(node)
	for _, parent := range parents {
		if previous == nil || !slices.Contains(g.nodes[parent].Children, id) {
			edited := g.edit(parent)
			edited.Children = append(edited.Children, id)
		}
	}
	g.count(node, +1)
	g.grown += estimateSize(node) + len(parents)*len(id)
	g.change = Advanced
	g.moves++
	return node
}

func estimateSize(node *workflow.Node) int {
	size := 300 + len(node.Name) + len(node.DisplayName) + len(node.Message)
	if node.Inputs != nil {
		for _, parameter := range node.Inputs.Parameters {
			if parameter.Value != nil {
				size += len(*parameter.Value)
			}
		}
		for _, artifact := range node.Inputs.Artifacts {
			if size += 200; artifact.Raw != nil {
				size += len(artifact.Raw.Data)
			}
		}
	}
	return size
}

// remove deletes a node that nothing outside its own tree points to.
func (g *graph) remove(id string) {
	g.count(g.nodes[id], -1)
	g.edit(id)
	delete(g.nodes, id)
}

// setPhase moves an unsettled node on. A settled node never changes its phase.
func (g *graph) setPhase(id string, phase workflow.Phase, message string) *workflow.Node {
	node := g.nodes[id]
	if node.Phase.Settled() || node.Phase == phase && node.Message == message {
		return node
	}
	g.count(node, -1)
	node = g.edit(id)
	node.Phase, node.Message = phase, message
	if phase.Settled() {
		node.FinishedAt, node.Synchronization, node.TaskResultSynced, node.RestartingPodUID = g.now, nil, nil, ""
		if node.Daemoned != nil {
			node.Daemoned = new(false)
		}
		g.change = Advanced
		g.moves++
	}
	g.count(node, +1)
	return node
}

// exits returns the IDs that the successors of the given nodes hang off.
func (g *graph) exits(ids ...string) []string {
	var found []string
	seen := make(map[string]bool, len(ids))
	var visit func(ids []string, depth int)
	visit = func(ids []string, depth int) {
		for _, id := range ids {
			node := g.nodes[id]
			if node == nil || seen[id] || dormant(node) {
				continue
			}
			seen[id] = true
			switch inner := g.innerExits(node); {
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

func (g *graph) innerExits(node *workflow.Node) []string {
	switch node.Type {
	case workflow.NodeSteps, workflow.NodeDAG:
		return node.OutboundNodes
	case workflow.NodePod:
		return g.lastMembers(node)
	case workflow.NodeRetry:
		return g.children(node, func(*workflow.Node) bool { return true })
	case workflow.NodeTaskGroup:
		return g.children(node, func(child *workflow.Node) bool { return !child.IsHook() })
	case workflow.NodeStepGroup:
		return g.children(node, func(child *workflow.Node) bool { return child.Type != workflow.NodeStepGroup })
	}
	return nil
}

// children returns the IDs of the node's children that have begun and that keep accepts.
func (g *graph) children(node *workflow.Node, keep func(*workflow.Node) bool) []string {
	ids := make([]string, 0, len(node.Children))
	for _, id := range node.Children {
		if child := g.nodes[id]; child != nil && !dormant(child) && keep(child) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (g *graph) transitions() []Transition {
	var changed []Transition
	for _, id := range g.touched {
		var from workflow.Phase
		if old := g.stored[id]; old != nil {
			from = old.Phase
		}
		if node := g.nodes[id]; node != nil && node.Phase != from {
			changed = append(changed, Transition{From: from, Node: node})
		}
	}
	return changed
}
