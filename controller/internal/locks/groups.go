package locks

import (
	"cmp"
	"slices"

	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// group is the unfinished workflows of a concurrency group. Its mutex keeps a second from running, as any mutex does.
// The group adds who may ask for that: one member at a time, and only while the mutex is free.
// So no other lock changes the order of the members, and one that waits here keeps no slot of another lock.
type group struct {
	lock string
	// all has every member, by age. The others lack those that are suspended.
	all, byAge, inTurn, replacers *btree.BTree[*member]
	// called is the last requester that was let into a line.
	called *requester
}

// member does not change while it is in a group.
type member struct {
	Workflow
	facts.GroupRequest
	owner *owner
	group *group
}

func older(a, b *member) bool {
	return cmp.Or(cmp.Compare(a.Created, b.Created), compareVersions(a.Version, b.Version), cmp.Compare(a.Name.Name, b.Name.Name)) < 0
}

func turnBefore(a, b *member) bool {
	return a.Priority > b.Priority || a.Priority == b.Priority && older(a, b)
}

// groups are those that have members, by the name of their mutex.
type groups struct {
	byLock map[string]*group
	// changed has those that dispatch is to look at.
	changed []*group
}

// join gives a workflow its place in a group, in exchange for any that it had. The place may be nil.
func (m *Manager) join(o *owner, place *facts.GroupRequest) {
	if last := o.member; last != nil && place != nil && last.Workflow == o.Workflow && last.GroupRequest == *place {
		m.groups.changed = append(m.groups.changed, last.group)
		return
	}
	// One that only moves within its group must not wake the older members again.
	var newest *member
	var g *group
	if place != nil {
		g = m.group(workflow.GroupLock(o.Name.Namespace, place.Group))
		newest, _ = g.replacers.Max()
	}
	m.leave(o)
	if place == nil {
		return
	}
	joined := &member{Workflow: o.Workflow, GroupRequest: *place, owner: o, group: g}
	o.member = joined
	g.all.ReplaceOrInsert(joined)
	m.groups.changed = append(m.groups.changed, g)
	if place.Suspended {
		return
	}
	g.byAge.ReplaceOrInsert(joined)
	g.inTurn.ReplaceOrInsert(joined)
	if place.Policy == workflow.GroupReplace {
		g.replacers.ReplaceOrInsert(joined)
		m.wakeReplaced(joined, newest)
	}
}

func (m *Manager) group(lock string) *group {
	g := m.groups.byLock[lock]
	if g == nil {
		g = &group{
			lock: lock, all: btree.New(treeDegree, older), byAge: btree.New(treeDegree, older),
			inTurn: btree.New(treeDegree, turnBefore), replacers: btree.New(treeDegree, older),
		}
		m.groups.byLock[lock] = g
	}
	return g
}

// wakeReplaced wakes the members that are older than a new replacer, but for those that
// are older than the last one too, which may be nil. So a thousand replacers cost a thousand wakes.
func (m *Manager) wakeReplaced(replacer, last *member) {
	wake := func(replaced *member) bool { m.wakeOwner(replaced.owner); return true }
	if last == nil {
		replacer.group.all.AscendLessThan(replacer, wake)
	} else if older(last, replacer) {
		replacer.group.all.AscendRange(last, replacer, wake)
	}
}

func (m *Manager) leave(o *owner) {
	left := o.member
	if left == nil {
		return
	}
	o.member = nil
	g := left.group
	g.all.Delete(left)
	g.byAge.Delete(left)
	g.inTurn.Delete(left)
	g.replacers.Delete(left)
	if g.called != nil && g.called.owner == o {
		m.withdraw(g.called)
		g.called = nil
	}
	m.groups.changed = append(m.groups.changed, g)
}

// reviewGroups lets the member whose turn it is, and no other, wait for its locks.
func (m *Manager) reviewGroups() {
	for _, g := range m.groups.changed {
		next := m.nextIn(g)
		if last := g.called; last != nil && last != next && last.line != nil {
			m.withdraw(last)
			m.wakeUnlessAsking(last) // it has something else to say
		}
		if next != nil && next.line == nil {
			g.called = next
			m.enqueue(next)
			m.wakeUnlessAsking(next)
		}
		if g.all.Len() == 0 && m.groups.byLock[g.lock] == g {
			delete(m.groups.byLock, g.lock)
		}
	}
	m.groups.changed = nil
}

// nextIn returns the requester that may have a group's mutex now, or nil.
func (m *Manager) nextIn(g *group) *requester {
	first, ok := g.inTurn.Min()
	if !ok || m.holderOf(g) != nil || m.arrivals.isEarly(first.Name) || m.reasonToSkip(first) != nil {
		return nil
	}
	// Were a replacer to start and end before the end of an older member is stored, that one would start after all.
	if oldest, _ := g.all.Min(); oldest.replacer() != nil {
		return nil
	}
	// One that came first and has yet to be answered must not find a later one running, and be skipped for it.
	if oldest, _ := g.byAge.Min(); oldest != first && oldest.maySkip() {
		return nil
	}
	if c := first.owner.requesters[""]; c != nil && slices.Contains(c.wants, g.lock) {
		return c
	}
	return nil // it keeps its place while something else delays it, such as a PersistentVolumeClaim
}

// holderOf returns the workflow that has a group's mutex or has been promised it, or nil.
func (m *Manager) holderOf(g *group) *owner {
	p := m.locks[g.lock]
	if p == nil {
		return nil
	}
	var first *requester
	for c := range p.holders { // only an edited status makes a second
		if first == nil || ahead(c, first) {
			first = c
		}
	}
	if first == nil {
		return nil
	}
	return first.owner
}

// replacer returns the newest member that replaces this one, or nil.
func (mb *member) replacer() *member {
	if newest, ok := mb.group.replacers.Max(); ok && older(mb, newest) {
		return newest
	}
	return nil
}

// reasonToSkip returns the workflow for which a member is to be skipped, or nil. It is one of the group that
// runs or is older, so that neither another lock nor a limit on running workflows has a say.
func (m *Manager) reasonToSkip(mb *member) *owner {
	if !mb.maySkip() {
		return nil
	}
	if holder := m.holderOf(mb.group); holder == mb.owner {
		return nil
	} else if holder != nil {
		return holder
	}
	if oldest, _ := mb.group.byAge.Min(); oldest != mb {
		return oldest.owner
	}
	return nil
}

func (mb *member) maySkip() bool {
	return mb.Policy == workflow.GroupSkip && mb.Arriving && !mb.Suspended
}

// replyInGroup answers the request of a workflow that is a member.
func (m *Manager) replyInGroup(c *requester) Reply {
	mb := c.owner.member
	reply := Reply{Lock: mb.group.lock, Size: Size{Known: true, Slots: 1}}
	if newer := mb.replacer(); newer != nil {
		reply.ReplacedBy = newer.Name.Name
	} else if c.promised || c.line != nil {
		return c.reply()
	} else if m.arrivals.isEarly(mb.Name) {
		reply.Size = Size{}
	} else if other := m.reasonToSkip(mb); other != nil {
		reply.SkippedFor = other.Name.Name
		m.leave(c.owner) // at once, so that it is not why another is skipped
	}
	return reply
}

// ReplacedBy returns a workflow's concurrency group and the newer workflow that replaces it there, if one does.
func (m *Manager) ReplacedBy(name cache.ObjectName) (group, by string, replaced bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o := m.owners[name]; o != nil && o.member != nil {
		if newer := o.member.replacer(); newer != nil {
			return o.member.Group, newer.Name.Name, true
		}
	}
	return "", "", false
}

// placeInGroup returns nil unless a stored workflow is in a group, or the next version of it asks to be.
func placeInGroup(stored, next *workflow.Workflow, requests []facts.LockRequest) *facts.GroupRequest {
	if len(requests) > 0 && requests[0].Group != nil {
		place := *requests[0].Group
		if joined := stored.GroupMember(); joined != nil && !joined.Suspended { // perhaps by the write that followed the request
			place.Arriving = false
		}
		return &place
	}
	member := next.GroupMember()
	if member == nil { // its end may have yet to be stored
		member = stored.GroupMember()
	}
	if member == nil {
		return nil
	}
	return &facts.GroupRequest{GroupMember: *member}
}
