package engine

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// A client's retry removes the failed pods and reopens what encloses them. That
// is both too little and too much, so the pass that starts the run finishes the job.

// adoptNodes prepares the nodes that a run starts with, if it has any.
func (p *pass) adoptNodes() {
	if len(p.nodes) == 0 {
		return
	}
	p.republish()
	p.reopenCutShort()
	p.dropUnprepared()
	p.reopenAroundFailedDaemons()
	p.closeSuperseded()
	p.dropOmitted()
	p.restartDaemons()
	p.pruneEdges()
}

// reopenCutShort reopens the nodes that failed only because they were not
// allowed to go on. They hold no failed pod, so the client has left them alone.
func (p *pass) reopenCutShort() {
	for _, id := range slices.Sorted(maps.Keys(p.nodes)) {
		if node := p.nodes[id]; cutShort(node) {
			p.reopenAll(append(p.enclosing(node), node))
		}
	}
}

// reopenAll reopens a chain of nodes, each inside the one before, unless its failure was got over or is a hook's.
func (p *pass) reopenAll(chain []*workflow.Node) bool {
	if slices.ContainsFunc(chain, func(n *workflow.Node) bool { return n.Phase == workflow.Succeeded || n.IsHook() }) {
		return false
	}
	for _, node := range chain {
		if node.Phase.Unsuccessful() {
			p.reopen(node.ID)
		}
	}
	return true
}

// dropUnprepared removes the calls that could not be set up and that nothing came of, so
// that they are tried again: a missing package or template may be there by now.
func (p *pass) dropUnprepared() {
	for _, id := range slices.Sorted(maps.Keys(p.nodes)) {
		node := p.nodes[id]
		if unprepared(node) && !node.IsHook() && p.barren(node) && p.reopenAll(p.enclosing(node)) {
			p.remove(id)
		}
	}
}

// unprepared reports whether a barren node ended before it could begin, as one does that never gets its locks.
func unprepared(node *workflow.Node) bool {
	switch node.Type {
	case workflow.NodeSkipped:
		return node.Phase == workflow.Error && node.Message != tooDeepMessage
	case workflow.NodeSteps, workflow.NodeDAG, workflow.NodeRetry:
		return !node.IsAttempt() && (node.Phase == workflow.Error || node.Message == failFastMessage)
	}
	return node.Type == workflow.NodeSuspend && node.Message == failFastMessage
}

// barren reports whether all that follows a node was omitted.
func (g *graph) barren(node *workflow.Node) bool {
	barren := true
	g.walk(node, func(next *workflow.Node) {
		barren = barren && (next == node || next.Phase == workflow.Omitted)
	})
	return barren
}

func cutShort(node *workflow.Node) bool {
	if !node.Phase.Unsuccessful() || node.Type.HasPod() || node.Type == workflow.NodeContainer {
		return false
	}
	switch node.Message {
	case abortedMessage, deadlineMessage, stoppedMessage(workflow.ShutdownStop), stoppedMessage(workflow.ShutdownTerminate):
		return true
	}
	return node.Message == failFastMessage && node.Type == workflow.NodeTaskGroup
}

// enclosing returns the nodes whose names begin a node's name, outermost first.
func (g *graph) enclosing(node *workflow.Node) []*workflow.Node {
	var outer []*workflow.Node
	for i := range min(len(node.Name), maxEnclosingName) {
		if strings.IndexByte(".[(", node.Name[i]) >= 0 {
			if found := g.find(node.Name[:i]); found != nil {
				outer = append(outer, found)
			}
		}
	}
	return outer
}

// maxEnclosingName bounds the search in a name that holds a huge loop item.
const maxEnclosingName = 16 << 10

func (g *graph) reopen(id string) {
	g.alter(id, func(node *workflow.Node) {
		node.Phase, node.Message, node.StartedAt, node.FinishedAt = workflow.Running, "", g.now, metav1.Time{}
		node.OutboundNodes = nil
	})
}

// dropOmitted removes the omitted tasks of running DAGs that nothing came of, so that their
// rules are judged again. The client removes only those that descend from a failed pod.
func (g *graph) dropOmitted() {
	var ids []string
	for id, node := range g.nodes {
		if dag := g.nodes[node.BoundaryID]; node.Phase == workflow.Omitted && dag != nil && !dag.Phase.Settled() && g.barren(node) {
			ids = append(ids, id)
		}
	}
	for _, id := range ids {
		g.edit(id)
		delete(g.nodes, id)
	}
}

// closeSuperseded ends the attempts that a client's retry has reopened although a
// later one exists. The client reopens all that enclose a failed pod, and only the last runs again.
func (p *pass) closeSuperseded() {
	const message = "superseded by a later attempt"
	for _, id := range slices.Sorted(maps.Keys(p.nodes)) {
		if p.nodes[id].Type != workflow.NodeRetry {
			continue
		}
		attempts := p.children(p.nodes[id], (*workflow.Node).IsAttempt)
		for _, attempt := range attempts[:max(len(attempts)-1, 0)] {
			if node := p.nodes[attempt]; !node.Phase.Settled() {
				p.endUnsettled(node.Name, workflow.Failed, message)
				p.finish(attempt, workflow.Failed, message)
			}
		}
	}
}
