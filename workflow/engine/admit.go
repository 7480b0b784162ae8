package engine

import (
	"fmt"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	deadlineMessage = "Step exceeded its deadline"
	deletedMessage  = "the workflow was deleted"
	failFastMessage = "template has failed or errored children and failFast enabled"
)

// halt is a reason to end the whole workflow early. It outranks suspension.
type halt struct {
	phase   workflow.Phase
	message string
	// podMessage is for nodes whose pod exists, unbornMessage for those whose pod does not.
	podMessage, unbornMessage string
	// final spares not even exit handlers.
	final bool
}

func newHalt(phase workflow.Phase, message string) *halt {
	return &halt{phase: phase, message: message, podMessage: message, unbornMessage: message}
}

func stoppedMessage(strategy workflow.ShutdownStrategy) string {
	return fmt.Sprintf("Stopped with strategy '%s'", strategy)
}

func (p *pass) detectHalt() {
	spec := &p.wf.Spec
	if abort := p.aborting(); abort != nil {
		p.halt = abort
	} else if p.deleting() {
		p.halt = newHalt(workflow.Failed, deletedMessage)
		p.halt.final = true
	} else if spec.Shutdown != "" {
		p.halt = &halt{
			phase:         workflow.Failed,
			message:       stoppedMessage(spec.Shutdown),
			podMessage:    "workflow shutdown with strategy:  " + string(spec.Shutdown),
			unbornMessage: "workflow shutdown with strategy: " + string(spec.Shutdown),
			final:         spec.Shutdown == workflow.ShutdownTerminate,
		}
	} else if deadline := p.deadline(); !deadline.IsZero() && p.due(deadline) {
		p.halt = newHalt(workflow.Failed, deadlineMessage)
	}
	p.haltIfTooDeep()
}

var tooDeepMessage = fmt.Sprintf("templates are nested more than %d deep; does a recursion never end?", workflow.MaxDepth)

// noteTooDeep derives a halt from the node of a call that was nested too deeply, so
// that it outlasts the pass. Failing that branch alone would let a recursion that forks run on.
func (g *graph) noteTooDeep(node *workflow.Node) {
	if g.tooDeep == nil {
		g.tooDeep = newHalt(workflow.Error, tooDeepMessage)
	}
	g.tooDeep.final = g.tooDeep.final || strings.Contains(node.Name, workflow.ExitSuffix) || g.inCleanup(node)
}

func (p *pass) haltIfTooDeep() {
	if p.tooDeep != nil && (p.halt == nil || !p.halt.final && p.tooDeep.final) {
		p.halt = p.tooDeep
	}
}

// deadline is when the workflow's time is up, or zero.
func (p *pass) deadline() time.Time {
	if p.wf.Spec.ActiveDeadlineSeconds == nil {
		return time.Time{}
	}
	return p.wf.Status.StartedAt.Add(seconds(*p.wf.Spec.ActiveDeadlineSeconds))
}

// seconds converts a user's number, capped at a century so that it cannot overflow.
func seconds(n int64) time.Duration {
	return time.Duration(min(n, 100*365*24*3600)) * time.Second
}

// halted reports whether the halt, if any, applies to work inside or outside an exit handler.
func (p *pass) halted(onExit bool) bool {
	return p.halt != nil && (p.halt.final || !onExit)
}

// suspended reports whether a person must act before anything new happens.
func (p *pass) suspended() bool {
	if p.halt != nil || p.deleting() || !p.wf.IsSuspended() {
		return false
	}
	p.waiting = true
	return true
}

// cutOff reports whether a halt forbids new nodes. Until something has failed
// it does not: the next step is created only to fail, which gives a client's
// retry a place to start from.
func (p *pass) cutOff(onExit bool) bool { return p.halted(onExit) && p.failures > 0 }

// failingFast reports whether a failed child forbids the frame's other children to start.
func (p *pass) failingFast(f *frame) bool {
	return f != nil && f.template.FailFast != nil && *f.template.FailFast && p.census(f.nodeID).failed > 0
}

// closed reports whether a frame will never start another child.
func (p *pass) closed(f *frame) bool { return p.cutOff(f.call.onExit) || p.failingFast(f) }

// mayBegin reports whether a node of any type may be created for the call now.
func (p *pass) mayBegin(c *call) bool {
	if p.overgrown() || p.cutOff(c.onExit) || p.suspended() {
		return false
	}
	// Attempts and hooks belong to a child that has already started.
	return c.flag != nil || !p.failingFast(c.frame)
}

// hasRoom reports whether parallelism lets the call start.
func (p *pass) hasRoom(c *call) bool {
	// A cleanup's target may be holding the only slot.
	if limit := p.wf.Spec.Parallelism; limit != nil && !p.cleaning() && int64(p.activePods) >= *limit {
		return false
	}
	if c.frame == nil || c.frame.template.Parallelism == nil || *c.frame.template.Parallelism < 1 {
		return true
	}
	free := *c.frame.template.Parallelism - int64(p.census(c.frame.nodeID).active)
	return free > 0 && free > p.reserved(c)
}

// reserved counts the places that the call must leave to siblings which hold locks between two attempts.
// Were such a place taken by a child that then waits for the lock, neither could ever go on.
func (p *pass) reserved(c *call) (places int64) {
	if c.attempt != nil && p.holdsLocks(c.parentIDs()[0]) {
		return 0
	}
	takesPlace := func(child *workflow.Node) bool {
		return child.IsAttempt() && !child.Phase.Settled() && child.Type != workflow.NodeSuspend
	}
	for id := range p.lockHolders() {
		node := p.nodes[id]
		if node != nil && node.Type == workflow.NodeRetry && node.BoundaryID == c.frame.nodeID && !passable(node) && len(p.children(node, takesPlace)) == 0 {
			places++
		}
	}
	return places
}
