package walk

import (
	"cmp"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// summary is how far some calls have come.
type summary struct {
	// running is set while a node or one of its hooks keeps what follows from starting.
	running bool
	// notStarted is set while a call has no node.
	notStarted bool
	// failed is the first node that ended badly.
	failed *workflow.Node
	waits  wait.For

	// lostDaemon is the first daemon that failed after it was ready. daemonHooks is set while a daemon's hooks run.
	lostDaemon  *workflow.Node
	daemonHooks bool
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

func (s *summary) done() bool { return !s.running && !s.notStarted }

func (s *summary) add(other summary) {
	s.running = s.running || other.running
	s.notStarted = s.notStarted || other.notStarted
	s.failed = cmp.Or(s.failed, other.failed)
	s.waits = s.waits.And(other.waits)
	s.lostDaemon = cmp.Or(s.lostDaemon, other.lostDaemon)
	s.daemonHooks = s.daemonHooks || other.daemonHooks
}
