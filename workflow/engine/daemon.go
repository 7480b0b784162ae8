package engine

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
)

// A daemon lets its successors start once it is ready, and runs until the Steps or DAG
// around it has nothing else to do. Its group may end before it; its frame may not.

// retiredCause is why a daemon that has served to the end shuts down.
const retiredCause = "it is no longer needed"

func isDaemon(template *workflow.Template) bool { return ptr.Deref(template.Daemon, false) }

// serving reports whether a node is a daemon that has become ready and not yet ended.
func serving(node *workflow.Node) bool {
	return ptr.Deref(node.Daemoned, false) && !node.Phase.Settled()
}

// passable reports whether what follows a node may start.
func passable(node *workflow.Node) bool { return node.Phase.Settled() || serving(node) }

func (p *pass) markServing(id, ip string) {
	if node := p.nodes[id]; serving(node) && node.PodIP == ip {
		return
	}
	p.alter(id, func(n *workflow.Node) { n.Daemoned, n.PodIP = new(true), ip })
	p.changed(Advanced)
	p.moves++
}

// retired reports whether a node is a daemon that nothing needs any more. One outside any frame, or in a hook, has no one to serve.
func (p *pass) retired(s *templateScope) bool {
	if !isDaemon(s.template) {
		return false
	}
	if s.call.frame == nil || s.call.step == nil {
		return serving(p.nodes[s.node.ID])
	}
	return p.retiring[s.call.frame.nodeID]
}

// noteDaemon tells the frame what has become of a member that is, or was, a daemon.
func (f *frame) noteDaemon(step *workflow.Step, node *workflow.Node, s standing) {
	f.daemonHooks = f.daemonHooks || s.busy
	if node.Phase.Unsuccessful() && !f.excuses(step, node.Phase) && f.lostDaemon == nil {
		f.lostDaemon = node
	}
}

// retire asks the frame's daemons to end, and reports whether all have.
func (f *frame) retire() bool {
	p := f.pass
	live := p.census(f.nodeID).serving > 0
	if live && !p.retiring[f.nodeID] {
		lazymap.Set(&p.retiring, f.nodeID, true)
		p.moves++
	}
	return !live && !f.daemonHooks
}

func (f *frame) lostMessage() string { return fmt.Sprintf("child '%s' failed", f.lostDaemon.ID) }

// leftDaemons reports whether a step or a loop in a group that has ended is a daemon, and so must still be driven.
func (p *pass) leftDaemons(c *call, groupID string) bool {
	if p.census(c.frame.nodeID).daemons == 0 {
		return false
	}
	daemoned := func(node *workflow.Node) bool { return node != nil && node.Daemoned != nil }
	return daemoned(p.find(c.name)) || c.step.Loops() && slices.ContainsFunc(p.itemNodes(groupID, c.name), daemoned)
}
