// Package rerun prepares the nodes that a retry or a memoized resubmit leaves for a new run.
//
// A client's retry removes the failed pods and reopens what encloses them. That is both too little and too much,
// so the step that starts the run finishes the job. A memoized resubmit copies the nodes of a finished workflow.
package rerun

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Prepare readies the nodes that a run starts with, if it has any.
func Prepare(wf *draft.Draft) {
	if len(wf.Nodes.All()) == 0 {
		return
	}
	republish(wf)
	r := rerun{nodes: wf.Nodes, now: wf.Timestamp()}
	r.reopenHalted()
	r.reopenNotRerun()
	r.dropFailedInSetup()
	r.reopenAroundFailedDaemons()
	r.endSupersededAttempts()
	r.dropOmitted()
	r.restartDaemons()
	graph.PruneEdges(wf.Nodes)
}

type rerun struct {
	nodes *graph.Graph
	now   metav1.Time
}

// republish restores the global outputs of the reused nodes, which a resubmit does not copy.
// Nor does it keep their times, so of several with one global name, the last by node name wins.
func republish(wf *draft.Draft) {
	if wf.Status.Outputs != nil {
		return
	}
	ids := wf.Nodes.Select(func(node *workflow.Node) bool { return reason.IsReused(node) && node.Outputs != nil })
	slices.SortFunc(ids, func(a, b string) int { return strings.Compare(wf.Nodes.Get(a).Name, wf.Nodes.Get(b).Name) })
	for _, id := range ids {
		wf.Publish(wf.Nodes.Get(id).Outputs)
	}
}

// reopenHalted reopens the nodes that failed only because they were not
// allowed to go on. They hold no failed pod, so the client has left them alone.
func (r rerun) reopenHalted() {
	for _, id := range r.nodes.Select(wasHalted) {
		node := r.nodes.Get(id)
		r.reopen(append(r.enclosing(node), node))
	}
}

func wasHalted(node *workflow.Node) bool {
	if !node.Phase.Unsuccessful() || node.Type.HasPod() || node.Type == workflow.NodeContainer {
		return false
	}
	switch reason.Fixed(node.Message) {
	case reason.Aborted, reason.DeadlineExceeded,
		reason.Stopped(workflow.ShutdownStop), reason.Stopped(workflow.ShutdownTerminate):
		return true
	case reason.FailFast:
		return node.Type == workflow.NodeTaskGroup
	}
	return false
}

// reopenNotRerun makes those nodes dormant again that the last retry did not reach, and any around them that could not be set up.
func (r rerun) reopenNotRerun() {
	var dormant []string
	for _, id := range r.nodes.Select(func(node *workflow.Node) bool { return reason.NotRerun.Is(node.Message) }) {
		chain := r.enclosing(r.nodes.Get(id))
		if !r.reopen(chain) {
			continue
		}
		dormant = append(dormant, id)
		for _, outer := range chain {
			if outer.Type == workflow.NodeSkipped && outer.Phase.Unsuccessful() {
				dormant = append(dormant, outer.ID)
			}
		}
	}
	for _, id := range dormant {
		r.makeDormant(id, reason.AwaitsRerun)
	}
}

// reopen reopens a chain of nodes, each inside the one before. It reports false,
// and does nothing, if the failure belongs to a hook or one of them succeeded despite it.
func (r rerun) reopen(chain []*workflow.Node) bool {
	if slices.ContainsFunc(chain, func(n *workflow.Node) bool { return n.Phase == workflow.Succeeded || n.IsHook() }) {
		return false
	}
	for _, node := range chain {
		if !node.Phase.Unsuccessful() {
			continue
		}
		r.nodes.Update(node.ID, func(node *workflow.Node) {
			node.Phase, node.Message = workflow.Running, ""
			node.StartedAt, node.FinishedAt = r.now, metav1.Time{}
			node.OutboundNodes = nil
		})
	}
	return true
}

// enclosing returns the nodes around a node, outermost first.
func (r rerun) enclosing(node *workflow.Node) []*workflow.Node {
	var outer []*workflow.Node
	for name := range nodename.Enclosing(node.Name) {
		if found := r.nodes.Find(name); found != nil {
			outer = append(outer, found)
		}
	}
	return outer
}

// dropFailedInSetup removes those nodes, so that they are tried again: a missing package or template may be there by now.
func (r rerun) dropFailedInSetup() {
	for _, id := range r.nodes.Select(failedInSetup) {
		node := r.nodes.Get(id)
		if failedInSetup(node) && !node.IsHook() && r.nothingFollowed(node) && r.reopen(r.enclosing(node)) {
			r.nodes.Remove(id)
		}
	}
}

// failedInSetup reports whether a node that nothing followed failed before running anything:
// a missing template, a bad input or a refused lock.
func failedInSetup(node *workflow.Node) bool {
	switch node.Type {
	case workflow.NodeSkipped:
		return node.Phase == workflow.Error && !reason.TooDeep.Is(node.Message)
	case workflow.NodeSteps, workflow.NodeDAG, workflow.NodeRetry:
		return !node.IsAttempt() && (node.Phase == workflow.Error || reason.FailFast.Is(node.Message))
	}
	return node.Type == workflow.NodeSuspend && reason.FailFast.Is(node.Message)
}

// nothingFollowed reports whether each node after this one was omitted.
func (r rerun) nothingFollowed(node *workflow.Node) bool {
	omitted := true
	r.nodes.Visit(node, func(next *workflow.Node) {
		omitted = omitted && (next == node || next.Phase == workflow.Omitted)
	})
	return omitted
}

// dropOmitted removes the omitted tasks of running DAGs that nothing followed, so that their
// rules are judged again. The client removes only those that descend from a failed pod.
func (r rerun) dropOmitted() {
	mayRun := func(node *workflow.Node) bool {
		dag := r.nodes.Get(node.BoundaryID)
		return node.Phase == workflow.Omitted && dag != nil && !dag.Phase.Settled() && r.nothingFollowed(node)
	}
	for _, id := range r.nodes.Select(mayRun) {
		r.nodes.Remove(id)
	}
}

// endSupersededAttempts ends the attempts that a client's retry has reopened although a
// later one exists. The client reopens all that enclose a failed pod, and only the last runs again.
func (r rerun) endSupersededAttempts() {
	const message = "superseded by a later attempt"
	for _, id := range r.nodes.Select(func(node *workflow.Node) bool { return node.Type == workflow.NodeRetry }) {
		attempts := r.nodes.Attempts(r.nodes.Get(id))
		for _, id := range attempts[:max(len(attempts)-1, 0)] {
			if attempt := r.nodes.Get(id); !attempt.Phase.Settled() {
				inside := func(node *workflow.Node) bool { return nodename.Inside(node.Name, attempt.Name) }
				r.nodes.EndAll(inside, workflow.Failed, message)
				r.nodes.Finish(id, workflow.Failed, message)
			}
		}
	}
}
