package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func hasLocks(s *workflow.Synchronization) bool {
	return s != nil && len(s.AllMutexes())+len(s.AllSemaphores()) > 0
}

// lockNames returns the sorted names of the locks, which may be nil.
func (p *pass) lockNames(written *workflow.Synchronization, scope tmpl.Scope) ([]string, error) {
	if written == nil {
		return nil, nil
	}
	locks, err := tmpl.ExpandAll(written, scope)
	if err != nil {
		return nil, fmt.Errorf("synchronization: %w", err)
	}
	var names []string
	for _, mutex := range locks.AllMutexes() {
		if mutex.Name == "" {
			return nil, errors.New("synchronization: a mutex has no name")
		}
		names = append(names, workflow.MutexName(cmp.Or(mutex.Namespace, p.wf.Namespace), mutex.Name))
	}
	for _, semaphore := range locks.AllSemaphores() {
		ref := semaphore.ConfigMapKeyRef
		if ref == nil || ref.Name == "" || ref.Key == "" {
			return nil, errors.New("synchronization: a semaphore needs a configMapKeyRef with a name and a key")
		}
		names = append(names, workflow.SemaphoreName(cmp.Or(semaphore.Namespace, p.wf.Namespace), ref.Name, ref.Key))
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// claim returns the answer to a claim, or asks for one.
func (p *pass) claim(c Claim) (grant Grant, answered bool) {
	if grant, answered = p.in.Facts.Grants[c.NodeID]; !answered {
		p.needs.Claims = append(p.needs.Claims, c)
	}
	if !grant.Granted && grant.Err == nil {
		p.claims, p.waiting = append(p.claims, c), true
	}
	return grant, answered
}

func (p *pass) take(c Claim) {
	for _, lock := range c.Locks {
		p.taken = append(p.taken, workflow.NewHolding(lock, p.wf, c.NodeID))
	}
	if p.holders != nil {
		p.holders[c.NodeID] = true
	}
}

func (p *pass) holdsLocks(id string) bool { return p.lockHolders()[id] }

func (p *pass) lockHolders() map[string]bool {
	if p.holders == nil {
		p.holders = map[string]bool{}
		for _, holding := range slices.Concat(p.wf.Status.Synchronization.Holdings(), p.taken) {
			if node, own := holding.Node(p.wf); own {
				p.holders[node] = true
			}
		}
	}
	return p.holders
}

// holdersAround lists those that enclose a call and hold locks.
func (p *pass) holdersAround(c *call) (ids []string) {
	for f := c.frame; f != nil; f = f.call.frame {
		if ids = append(ids, f.nodeID); f.call.attempt != nil {
			ids = append(ids, f.call.parentIDs()...)
		}
	}
	if p.wf.Status.Phase == workflow.Running {
		ids = append(ids, "")
	}
	return slices.DeleteFunc(ids, func(id string) bool { return !p.holdsLocks(id) })
}

// borrow leaves out the locks that a cleanup's target, or what encloses it, holds. The target
// runs until the cleanup is done, so the cleanup would wait for ever, and runs under them instead.
func (p *pass) borrow(c *call, locks []string) []string {
	if !p.cleaning() || c.frame != nil || len(p.cleanup.targets) == 0 {
		return locks
	}
	return slices.DeleteFunc(locks, func(lock string) bool {
		return slices.ContainsFunc(p.wf.Status.Synchronization.Holdings(), func(h workflow.Holding) bool {
			id, own := h.Node(p.wf)
			return own && h.Lock == lock && (id == "" || p.nodes[id] != nil && !passable(p.nodes[id]))
		})
	})
}

// awaitTurn holds a workflow back until it has its own locks and a place among those that may run.
func (p *pass) awaitTurn() error {
	locks, err := p.lockNames(p.wf.Spec.Synchronization, p.globals)
	if err != nil || len(locks) == 0 && !p.in.Settings.Limited {
		return err
	}
	switch shutdown := p.wf.Spec.Shutdown; {
	case p.deleting():
		p.abort(workflow.Failed, deletedMessage)
		return errors.New(deletedMessage)
	case shutdown != "":
		p.abort(workflow.Failed, stoppedMessage(shutdown))
		return errors.New(stoppedMessage(shutdown))
	case p.wf.IsSuspended():
		p.awaited = new("")
		return postponed("Waiting to be resumed before it asks for its turn")
	}
	c := Claim{Locks: locks}
	switch grant, answered := p.claim(c); {
	case !answered:
		return errBlocked
	case grant.Err != nil:
		return grant.Err
	case !grant.Granted:
		p.awaited = &grant.Lock
		return postponed(grant.Message)
	}
	p.take(c)
	return nil
}

// markLocked makes a new node wait for its template's locks. The attempts of a Retry node share that node's.
func (p *pass) markLocked(s *templateScope) error {
	if s.call.attempt != nil || !hasLocks(s.template.Synchronization) {
		return nil
	}
	locks, err := p.lockNames(s.template.Synchronization, s)
	if err == nil {
		s.node.Phase, s.node.Synchronization = workflow.Pending, &workflow.NodeLockStatus{Waiting: locks[0]}
	}
	return err
}

// acquire reports whether a node has all the locks that it needs. If not, it waits or has ended.
func (p *pass) acquire(s *templateScope) bool {
	id := s.node.ID
	// A node that a client's retry has reopened runs, yet has given its locks back.
	if s.node.Synchronization == nil &&
		(s.call.attempt != nil || !hasLocks(s.template.Synchronization) || s.node.Type.HasPod() || serving(s.node) || p.holdsLocks(id)) {
		return true
	}
	if p.giveUpWaiting(s) || p.suspended() || !p.hasRoom(s.call) && s.node.Synchronization != nil {
		return false
	}
	locks, err := p.lockNames(s.template.Synchronization, s)
	if locks = p.borrow(s.call, locks); err == nil && len(locks) == 0 && s.node.Synchronization == nil {
		return true // it has entered before, with nothing to hold
	}
	c, grant := Claim{NodeID: id, Locks: locks, Within: p.holdersAround(s.call)}, Grant{Granted: true}
	if err == nil && len(locks) > 0 {
		var answered bool
		if grant, answered = p.claim(c); !answered {
			return false
		}
		err = grant.Err
	}
	if err == nil && grant.Granted {
		err = p.enter(s, c)
	}
	switch {
	case err != nil && !p.mustWait(err):
		p.fail(id, err)
	case err == nil && !grant.Granted:
		p.await(s.node, grant)
	}
	return err == nil && grant.Granted
}

// giveUpWaiting ends a node that has no more reason to wait, and reports whether it did.
func (p *pass) giveUpWaiting(s *templateScope) bool {
	end := func(phase workflow.Phase, message string) bool {
		if !isLeaf(s.node.Type) && len(s.node.Children) > 0 {
			p.endUnsettled(s.node.Name, phase, message)
		}
		p.finish(s.node.ID, phase, message)
		return true
	}
	switch halted := p.halted(s.call.onExit); {
	case halted && s.node.Type.HasPod():
		return end(p.halt.phase, p.halt.unbornMessage)
	case halted:
		return end(p.halt.phase, p.halt.message)
	case s.call.flag == nil && p.failingFast(s.call.frame):
		return end(workflow.Failed, failFastMessage)
	case s.node.Type.HasPod():
		_, expired := p.enforceLimits(s, nil)
		return expired
	}
	return false
}

func (p *pass) await(node *workflow.Node, grant Grant) {
	if node.Synchronization == nil || node.Synchronization.Waiting != grant.Lock {
		p.alter(node.ID, func(n *workflow.Node) { n.Synchronization = &workflow.NodeLockStatus{Waiting: grant.Lock} })
	}
	p.setPhase(node.ID, workflow.Pending, grant.Message)
}

// enter lets a node that was granted its locks begin. Its cache is read only now,
// so that of several with one key, the first does the work for all.
func (p *pass) enter(s *templateScope, c Claim) error {
	entered := *s.node
	if begun := p.children(s.node, func(child *workflow.Node) bool { return !child.IsHook() }); len(begun) == 0 {
		if err := p.recall(s, &entered); err != nil {
			return err
		}
	}
	entered.Synchronization, entered.Message = nil, ""
	if !entered.Type.HasPod() {
		entered.Phase = workflow.Running
	}
	if entered.Type == workflow.NodeSuspend {
		entered.StartedAt = p.now
	}
	entered.Children = slices.Clip(entered.Children)
	s.node = p.alter(entered.ID, func(n *workflow.Node) { *n = entered })
	p.take(c)
	p.changed(Advanced)
	p.moves++
	return nil
}

// noteLocks brings status.synchronization up to date. Dropping a holding from it is what gives a lock back.
func (p *pass) noteLocks() {
	p.noteDeadlock()
	status := &p.wf.Status
	if status.Synchronization == nil && len(p.taken) == 0 && len(p.waiters) == 0 && p.awaited == nil ||
		status.Phase != workflow.Running && !status.Phase.Finished() && p.awaited == nil {
		return
	}
	held := slices.DeleteFunc(slices.Concat(status.Synchronization.Holdings(), p.taken), func(h workflow.Holding) bool {
		switch id, own := h.Node(p.wf); {
		case !own:
			return true // copied from another workflow's status, so no slot stands behind it
		case id != "":
			return p.nodes[id] == nil || passable(p.nodes[id]) // a daemon would keep them from the steps that it serves
		}
		return status.Phase != workflow.Running
	})
	awaited := slices.Sorted(maps.Keys(p.waiters))
	if p.awaited != nil && *p.awaited != "" {
		awaited = []string{*p.awaited}
	}
	if next := workflow.NewSynchronizationStatus(held, awaited); marshal(next) != marshal(status.Synchronization) {
		status.Synchronization = next
		p.changed(Advanced)
	}
}

// noteDeadlock names the first step that waits in a circle. The condition stays as it is until every claim has an answer.
func (p *pass) noteDeadlock() {
	if len(p.needs.Claims) > 0 {
		return
	}
	message := ""
	for _, c := range p.claims {
		circle, node := p.in.Facts.Grants[c.NodeID].Deadlock, p.nodes[c.NodeID]
		if circle != nil && node != nil {
			message = fmt.Sprintf("step %s waits for %s, whose holders wait for this step; enlarge a semaphore or stop one of the workflows",
				node.Name, strings.Join(circle, ", whose holders wait for "))
			break
		}
	}
	p.noteCondition(workflow.ConditionDeadlocked, message)
}
