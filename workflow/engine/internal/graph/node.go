package graph

import (
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// IsLeaf reports whether nodes of a type do work of their own, and so count towards progress.
func IsLeaf(nodeType workflow.NodeType) bool {
	return nodeType.HasPod() || nodeType == workflow.NodeSuspend || nodeType == workflow.NodeContainer
}

// Dormant reports whether a node is left from an earlier run and has not begun in this one. A memoized resubmit
// copies each node that did not succeed as Pending, whether or not its turn has come. A retry leaves some that wait for daemons.
func Dormant(node *workflow.Node) bool {
	return node.Phase == workflow.Pending && (node.StartedAt.IsZero() || !node.FinishedAt.IsZero())
}

// AwaitsDaemons reports whether a node, which may be nil, is dormant until the daemons before it have restarted.
func AwaitsDaemons(node *workflow.Node) bool {
	return node != nil && Dormant(node) && reason.AwaitsDaemons.Is(node.Message)
}

// Outcome is a node's phase as its successors see it: one that a resubmit reuses has succeeded.
func Outcome(node *workflow.Node) workflow.Phase {
	if reason.IsReused(node) {
		return workflow.Succeeded
	}
	return node.Phase
}

// IsReadyDaemon reports whether a node is a daemon that has become ready and not yet ended.
func IsReadyDaemon(node *workflow.Node) bool {
	return ptr.Deref(node.Daemoned, false) && !node.Phase.Settled()
}

// Unblocks reports whether what follows a node may start.
func Unblocks(node *workflow.Node) bool { return node.Phase.Settled() || IsReadyDaemon(node) }

// MarkReady records that a daemon is ready at an address.
func (g *Graph) MarkReady(id, ip string) {
	if node := g.nodes[id]; IsReadyDaemon(node) && node.PodIP == ip {
		return
	}
	g.Move(id, func(node *workflow.Node) {
		node.Daemoned = new(true)
		node.PodIP = ip
	})
}
