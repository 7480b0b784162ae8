package rerun

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// A daemon ends with its Steps or DAG node, so one of those that runs again needs its daemons again. They and the
// unsettled nodes beside them are made dormant. Each then begins in its turn, with the daemons' new addresses in its
// inputs, while the steps that succeeded keep their results and their edges.

// endedDaemon reports whether a node is a daemon that was ready and has ended. Of one that Argo ran, only the address is left.
func endedDaemon(node *workflow.Node) bool {
	return node.Phase.Settled() && !node.IsHook() && (node.Daemoned != nil || node.PodIP != "")
}

// reopenAroundFailedDaemons reopens what a daemon's failure has ended.
// A client leaves that alone if a step succeeded after the daemon.
func (r rerun) reopenAroundFailedDaemons() {
	for _, id := range r.nodes.Select(endedDaemon) {
		daemon := r.nodes.Get(id)
		outer := r.nodes.Get(daemon.BoundaryID)
		if daemon.Phase.Unsuccessful() && !daemon.IsAttempt() && outer != nil {
			r.reopen(append(r.enclosing(outer), outer))
		}
	}
}

// restartDaemons has the daemons of each unsettled Steps or DAG node start again.
func (r rerun) restartDaemons() {
	restarting := map[string]bool{}
	for _, id := range r.nodes.Select(endedDaemon) {
		daemon := r.nodes.Get(id)
		if daemon == nil || !endedDaemon(daemon) { // restarting an earlier one has removed or changed it
			continue
		}
		switch outer := r.nodes.Get(daemon.BoundaryID); {
		case outer == nil || outer.Phase.Settled():
		case reason.IsReused(daemon): // all around it is dormant already
			r.makeDormant(id, "")
		case !daemon.IsAttempt():
			r.restartDaemon(daemon)
			restarting[outer.ID] = true
		}
	}
	if len(restarting) == 0 {
		return
	}
	for _, id := range r.nodes.Select(func(*workflow.Node) bool { return true }) {
		node := r.nodes.Get(id)
		inDormantPod := node.Type == workflow.NodeContainer && graph.AwaitsDaemons(r.nodes.Get(node.BoundaryID))
		if inDormantPod || !node.Phase.Settled() && !graph.Dormant(node) && r.insideAny(node, restarting) {
			r.makeDormant(id, reason.AwaitsDaemons)
		}
	}
}

func (r rerun) restartDaemon(daemon *workflow.Node) {
	for _, outer := range r.enclosing(daemon) {
		if outer.BoundaryID == daemon.BoundaryID { // its group, which the next one must wait for
			r.makeDormant(outer.ID, reason.AwaitsDaemons)
		}
	}
	if attempts := r.nodes.Attempts(daemon); daemon.Type == workflow.NodeRetry && len(attempts) > 0 {
		r.makeDormant(attempts[len(attempts)-1], reason.AwaitsDaemons)
	}
	r.makeDormant(daemon.ID, reason.AwaitsDaemons)
	// Its exit handler runs once more, when it is stopped once more.
	exit := nodename.Exit(daemon.Name)
	if r.nodes.Find(exit) == nil {
		return
	}
	for _, id := range r.nodes.Select(func(node *workflow.Node) bool { return strings.HasPrefix(node.Name, exit) }) {
		r.nodes.Remove(id)
	}
}

func (r rerun) makeDormant(id string, why reason.Fixed) {
	r.nodes.Update(id, func(node *workflow.Node) {
		if endedDaemon(node) {
			node.Daemoned = new(false)
			node.PodIP = ""
		}
		if reason.IsReused(node) {
			node.Type = workflow.NodePod
		}
		node.Phase, node.Message = workflow.Pending, why.Message()
		node.StartedAt, node.FinishedAt = metav1.Time{}, metav1.Time{}
		node.Outputs = nil
		node.OutboundNodes = nil
		node.Synchronization = nil
	})
}

// insideAny reports whether one of the Steps or DAG nodes with these IDs is around a node.
func (r rerun) insideAny(node *workflow.Node, outer map[string]bool) bool {
	for depth := 0; node != nil && depth <= workflow.MaxDepth; depth++ { // an edited status may have a cycle
		if outer[node.BoundaryID] {
			return true
		}
		node = r.nodes.Get(node.BoundaryID)
	}
	return false
}
