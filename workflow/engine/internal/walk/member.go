package walk

import (
	"cmp"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// runMember runs the call of a step, a task or one of their items, and then the given hooks.
func runMember(c *call, hooks map[string]workflow.Hook) summary {
	f := c.frame
	node, waits := runIfWanted(c)
	result := f.summarizeMember(c.Step, node, waits)
	result.walked = true
	if node == nil {
		return result
	}
	result.add(runMemberHooks(c, scope.Hooks{Scope: c.Scope, Caller: &c.Caller, NodeID: node.ID}, node, hooks))
	if node.Daemoned != nil {
		result.daemonHooks = result.running
		if node.Phase.Unsuccessful() && !f.excuses(c.Step, node.Phase) {
			result.lostDaemon = node
		}
	}
	return result
}

// runIfWanted is Walker.run for a step, a task or an item. Those begin only while the engine's step has work to spare.
func runIfWanted(c *call) (*workflow.Node, wait.For) {
	w := c.frame.w
	node := w.Workflow.Nodes.Find(c.name)
	if node == nil {
		var waits wait.For
		cost := w.Env.Cost()
		node, waits = beginIfWanted(c)
		if node == nil {
			return nil, waits
		}
		w.ChargeNode(cost)
	}
	return w.advance(c, node)
}

// beginIfWanted computes `when` before anything else, so that a step which is skipped may name values that do not exist.
func beginIfWanted(c *call) (*workflow.Node, wait.For) {
	w := c.frame.w
	switch {
	case !w.gate.mayBegin(c):
		return nil, w.gate.suspension(c)
	case w.MustYield():
		return nil, wait.On(wait.Turn)
	case c.Step.When == "":
		return w.begin(c)
	}
	switch condition, holds, err := scope.When(c.Step.When, c.Scope, c.InHook); {
	case err != nil:
		return w.refuse(c, err)
	case !holds:
		return skipUnwanted(c, condition), wait.For{}
	}
	return w.begin(c)
}

func skipUnwanted(c *call, condition string) *workflow.Node {
	return c.frame.w.skip(c, workflow.Skipped, "when '"+condition+"' evaluated false")
}

// hasDaemon reports whether a member, or one of its items, is a daemon. That must be visited even after its group has ended.
func hasDaemon(c *call, groupID string) bool {
	nodes := c.frame.w.Workflow.Nodes
	for id := range nodes.Count.Inside(c.frame.Node.ID).Daemons {
		daemon := nodes.Get(id)
		if daemon.Name == c.name && !graph.Dormant(daemon) || c.Step.Loops() && nodes.Loop(groupID, c.name).Has(daemon) {
			return true
		}
	}
	return false
}

// summary is how far some calls have come.
type summary struct {
	// running is set while a node or one of its hooks keeps what follows from starting.
	running bool
	// notStarted is set while a call has no node.
	notStarted bool
	// failed is the first node that ended badly.
	failed   *workflow.Node
	waits    wait.For
	progress graph.Progress

	// lostDaemon is the first daemon that failed after it was ready. daemonHooks is set while a daemon's hooks run.
	lostDaemon  *workflow.Node
	daemonHooks bool

	// walked is set unless a look at their settled nodes was enough.
	walked bool
	// Inside a loop, items counts those that have begun, and the faults are the failures that continueOn does not cover.
	items                 int
	firstFault, lastFault *workflow.Node
}

// summarize returns the summary of one call, whose node may be nil.
func summarize(node *workflow.Node, waits wait.For) summary {
	switch {
	case node == nil:
		return summary{notStarted: true, waits: waits}
	case node.Phase.Unsuccessful():
		return summary{failed: node, waits: waits}
	}
	return summary{running: !graph.Unblocks(node), waits: waits}
}

// summarizeMember is summarize for a step, a task or an item, and adds its progress.
func (f *frame) summarizeMember(step *workflow.Step, node *workflow.Node, waits wait.For) summary {
	result := summarize(node, waits)
	if node != nil {
		result.progress = f.w.memberShare(step, node)
	}
	return result
}

func (s *summary) done() bool { return !s.running && !s.notStarted }

func (s *summary) add(other summary) {
	s.running = s.running || other.running
	s.notStarted = s.notStarted || other.notStarted
	s.failed = cmp.Or(s.failed, other.failed)
	s.waits = s.waits.And(other.waits)
	s.progress = s.progress.Plus(other.progress)
	s.lostDaemon = cmp.Or(s.lostDaemon, other.lostDaemon)
	s.daemonHooks = s.daemonHooks || other.daemonHooks
	s.walked = s.walked || other.walked
	s.items += other.items
	s.firstFault = cmp.Or(s.firstFault, other.firstFault)
	s.lastFault = cmp.Or(other.lastFault, s.lastFault)
}
