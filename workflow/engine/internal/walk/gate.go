package walk

import (
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/halt"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// gate answers whether a call may begin: by halt, suspension, failFast and parallelism. It changes nothing.
type gate struct{ s *state.State }

// anyHalt returns the halt of a call's tree, or nil.
func (g gate) anyHalt(c *call) *halt.Halt { return c.tree.halt.OrTooDeep(g.s.Workflow, c.tree.root) }

// halt returns the halt that applies to the call, or nil. Exit handlers run on, unless it is final.
func (g gate) halt(c *call) *halt.Halt {
	if halted := g.anyHalt(c); halted != nil && (halted.Final || !c.inExitHandler) {
		return halted
	}
	return nil
}

// suspension waits for a person if one must act before anything new happens.
func (g gate) suspension(c *call) wait.For {
	if wf := g.s.Workflow; wf.IsSuspended() && !wf.Deleting() && g.anyHalt(c) == nil {
		return wait.On(wait.Person)
	}
	return wait.For{}
}

// haltForbidsNodes is false until something has failed: the next step is
// then created only to fail, which gives a client's retry a place to start from.
func (g gate) haltForbidsNodes(c *call) bool {
	halted, nodes := g.halt(c), g.s.Workflow.Nodes
	return halted != nil && (nodes.Count.Failures > 0 || halted.AtOnce && nodes.Find(c.tree.root) != nil)
}

// failingFast reports whether a failed member forbids the others of a frame, which may be nil, to start.
func (g gate) failingFast(f *frame) bool {
	return f != nil && ptr.Deref(f.Template.FailFast, false) && g.s.Workflow.Nodes.Count.Inside(f.Node.ID).Failed > 0
}

// closed reports whether a frame will never start another member.
func (g gate) closed(f *frame) bool { return g.haltForbidsNodes(f.call) || g.failingFast(f) }

// mayBegin reports whether a node of any type may be added for the call now.
func (g gate) mayBegin(c *call) bool {
	if g.haltForbidsNodes(c) || g.suspension(c).Any() {
		return false
	}
	// Attempts and hooks belong to a member that has already started.
	return c.flag != nil || !g.failingFast(c.frame)
}

// hasRoom reports whether parallelism lets the call start.
func (g gate) hasRoom(c *call) bool {
	wf := g.s.Workflow
	// A cleanup's target may have the only place.
	if limit := wf.Spec.Parallelism; limit != nil && c.tree.cleanup == nil && int64(wf.Nodes.Count.ActivePods) >= *limit {
		return false
	}
	if c.frame == nil || ptr.Deref(c.frame.Template.Parallelism, 0) < 1 {
		return true
	}
	free := *c.frame.Template.Parallelism - int64(wf.Nodes.Count.Inside(c.frame.Node.ID).Active)
	return free > 0 && free > g.reserved(c)
}

// reserved counts the places that the call must leave to siblings which hold locks between two attempts.
// Were such a place taken by a member that then waits for the lock, neither could ever go on.
func (g gate) reserved(c *call) (places int64) {
	nodes, holders := g.s.Workflow.Nodes, g.s.Locks.Holders()
	if c.attempt != nil && holders[c.attempt.retryID] {
		return 0
	}
	takesPlace := func(child *workflow.Node) bool {
		return child.IsAttempt() && !child.Phase.Settled() && child.Type != workflow.NodeSuspend
	}
	for id := range holders {
		node := nodes.Get(id)
		isSibling := node != nil && node.Type == workflow.NodeRetry && node.BoundaryID == c.frame.Node.ID
		if isSibling && !graph.Unblocks(node) && len(nodes.Children(node, takesPlace)) == 0 {
			places++
		}
	}
	return places
}
