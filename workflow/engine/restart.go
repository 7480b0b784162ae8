package engine

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// A daemon ends with its Steps or DAG, so one that runs again after a retry or a memoized resubmit needs its daemons again.
// They and the unfinished nodes beside them are made dormant. Each then begins in its turn, with the daemons' new addresses
// in its inputs, while the steps that succeeded keep their results and their edges.

// restartMessage tells such nodes from the dormant ones of a resubmit, which are dropped if their turn never comes.
const restartMessage = "waiting for daemons to start again"

func awaitsRestart(node *workflow.Node) bool {
	return node != nil && dormant(node) && node.Message == restartMessage
}

// endedDaemon reports whether a node is a daemon that has served and ended. Of one that Argo ran, only the address is left.
func endedDaemon(node *workflow.Node) bool {
	return node.Phase.Settled() && !node.IsHook() && (node.Daemoned != nil || node.PodIP != "")
}

// reopenAroundFailedDaemons reopens what a daemon's failure has ended. A client leaves that alone if a step succeeded after the daemon.
func (p *pass) reopenAroundFailedDaemons() {
	for _, id := range slices.Sorted(maps.Keys(p.nodes)) {
		node := p.nodes[id]
		frame := p.nodes[node.BoundaryID]
		if endedDaemon(node) && node.Phase.Unsuccessful() && !node.IsAttempt() && frame != nil {
			p.reopenAll(append(p.enclosing(frame), frame))
		}
	}
}

// restartDaemons has the daemons of each unfinished Steps or DAG node start again.
func (g *graph) restartDaemons() {
	frames := map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(g.nodes)) {
		node := g.nodes[id]
		if node == nil || !endedDaemon(node) { // it is nil if it was in an exit handler that has been removed
			continue
		}
		switch frame := g.nodes[node.BoundaryID]; {
		case frame == nil || frame.Phase.Settled():
		case reused(node): // all around it is dormant already
			g.makeDormant(id, "")
		case !node.IsAttempt():
			g.restartDaemon(node)
			frames[frame.ID] = true
		}
	}
	if len(frames) == 0 {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(g.nodes)) {
		node := g.nodes[id]
		isMember := node.Type == workflow.NodeContainer && awaitsRestart(g.nodes[node.BoundaryID])
		if isMember || !node.Phase.Settled() && !dormant(node) && g.insideAny(node, frames) {
			g.makeDormant(id, restartMessage)
		}
	}
}

func (g *graph) restartDaemon(daemon *workflow.Node) {
	for _, outer := range g.enclosing(daemon) {
		if outer.BoundaryID == daemon.BoundaryID { // its group, which the next one must wait for
			g.makeDormant(outer.ID, restartMessage)
		}
	}
	if attempts := g.children(daemon, (*workflow.Node).IsAttempt); daemon.Type == workflow.NodeRetry && len(attempts) > 0 {
		g.makeDormant(attempts[len(attempts)-1], restartMessage)
	}
	g.makeDormant(daemon.ID, restartMessage)
	// Its exit handler runs once more, when it is stopped once more.
	exitName := daemon.Name + workflow.ExitSuffix
	if g.find(exitName) == nil {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(g.nodes)) {
		if strings.HasPrefix(g.nodes[id].Name, exitName) {
			g.remove(id)
		}
	}
}

func (g *graph) makeDormant(id, message string) {
	g.alter(id, func(node *workflow.Node) {
		if endedDaemon(node) {
			node.Daemoned, node.PodIP = new(false), ""
		}
		if reused(node) {
			node.Type = workflow.NodePod
		}
		node.Phase, node.Message, node.StartedAt, node.FinishedAt = workflow.Pending, message, metav1.Time{}, metav1.Time{}
		node.Outputs, node.OutboundNodes, node.Synchronization = nil, nil, nil
	})
}

// insideAny reports whether one of the frames is around a node.
func (g *graph) insideAny(node *workflow.Node, frames map[string]bool) bool {
	for depth := 0; node != nil && depth <= workflow.MaxDepth; depth++ { // an edited status may have a cycle
		if frames[node.BoundaryID] {
			return true
		}
		node = g.nodes[node.BoundaryID]
	}
	return false
}

// abandonRestarts ends the nodes whose turn never came. They may hold steps that succeeded, and the next retry reopens them.
func (g *graph) abandonRestarts() {
	var ids []string
	for id, node := range g.nodes {
		if awaitsRestart(node) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	for _, id := range ids {
		g.alter(id, func(node *workflow.Node) { node.StartedAt = g.now })
		g.setPhase(id, workflow.Failed, abortedMessage)
	}
}
