package locks

import (
	"cmp"
	"slices"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// owner is a workflow that runs, holds or waits. All that run are counted, since a limit may be set at any time.
type owner struct {
	Workflow
	// requesters is nil for a workflow that has never requested or held a lock.
	requesters map[string]*requester
	waiting    int
	wokenAt    uint64
	// running is what is stored. admitted says that the workflow is counted at the gates.
	running, admitted bool
	// member is nil unless the workflow is in a concurrency group.
	member *member
}

// requester is a workflow or one of its nodes.
type requester struct {
	owner *owner
	node  string
	// arrived orders the requesters of one workflow. named is the last call that listed its request.
	arrived, named uint64

	wants []string
	// within has the nodes of the holders that cannot finish while it waits.
	within []string
	// line is set while it waits, and told is what it was last told that it waits for.
	line *line
	told *pool

	// promised is set once wants is granted. pinned is the version over which a write may have
	// recorded that. Such a write can land late, so the promise stands until that version is replaced.
	promised bool
	pinned   string
	// grantedAt tells one promise from the next. One of shared locks counts only once it is confirmed.
	grantedAt uint64
	confirmed bool
	stored    Holding
	// held has the locks that are stored or promised.
	held []*pool
}

// ahead orders every queue.
func ahead(a, b *requester) bool { return compare(a, b) < 0 }

func compare(a, b *requester) int {
	if a.owner == b.owner {
		return cmp.Compare(a.arrived, b.arrived)
	}
	x, y := a.owner, b.owner
	return cmp.Or(cmp.Compare(y.Priority, x.Priority), cmp.Compare(x.Created, y.Created),
		cmp.Compare(x.Name.Namespace, y.Name.Namespace), cmp.Compare(x.Name.Name, y.Name.Name))
}

func (m *Manager) owner(wf Workflow) *owner {
	o := m.owners[wf.Name]
	if o != nil && o.UID != wf.UID {
		m.evict(o)
		o = nil
	}
	if o == nil {
		o = &owner{Workflow: wf}
		m.owners[wf.Name] = o
	}
	if o.Workflow != wf {
		m.reorder(o, wf)
	}
	return o
}

// reorder moves a workflow whose priority has changed. No key may change while it is in a queue.
func (m *Manager) reorder(o *owner, wf Workflow) {
	var waiters []*requester
	for _, c := range o.requesters {
		if c.line != nil {
			m.withdraw(c)
			waiters = append(waiters, c)
		}
	}
	o.Workflow = wf
	for _, c := range waiters {
		m.enqueue(c)
	}
}

func (m *Manager) requester(o *owner, node string) *requester {
	c := o.requesters[node]
	if c == nil {
		c = &requester{owner: o, node: node, arrived: m.tick()}
		lazymap.Set(&o.requesters, node, c)
	}
	return c
}

// request queues a requester, unless it already waits for those very locks or has been promised them.
func (m *Manager) request(c *requester, request facts.LockRequest) {
	c.within = request.Within
	if (c.promised || c.line != nil) && slices.Equal(c.wants, request.Locks) {
		return
	}
	m.withdraw(c)
	c.wants = request.Locks
	c.promised = false
	m.hold(c)
	if request.Group == nil { // else its group says when
		m.enqueue(c)
	}
}

func (m *Manager) settle(o *owner, s *State) {
	now := m.tick()
	place := s.Group
	if s.KeepsPlace && o.member != nil {
		place = &o.member.GroupRequest
	}
	m.join(o, place)
	for _, request := range s.Requests {
		m.requester(o, request.NodeID).named = now
	}
	for node := range s.Held {
		m.requester(o, node)
	}
	for _, node := range s.Taken {
		if c := o.requesters[node]; c != nil && c.promised {
			c.pinned = s.Version
		}
	}
	if self := o.requesters[""]; self != nil && o.running != s.Running {
		m.withdraw(self) // if it still waits, it is for other things
	}
	o.running = s.Running
	for node, c := range o.requesters {
		listed := c.named == now
		if !listed || !slices.Equal(c.stored.Locks, s.Held[node].Locks) {
			m.withdraw(c)
		}
		c.stored = s.Held[node]
		c.promised = c.promised && (listed || c.pinned == s.Version)
		m.hold(c)
		if !listed && !c.promised && len(c.held) == 0 {
			delete(o.requesters, node)
		}
	}
	for _, request := range s.Requests {
		m.request(o.requesters[request.NodeID], request)
	}
	m.admit(o)
	if !o.admitted && o.member == nil && len(o.requesters) == 0 {
		delete(m.owners, o.Name)
	}
}

func (m *Manager) evict(o *owner) {
	for _, c := range o.requesters {
		c.promised = false
	}
	m.settle(o, &State{})
}

// hold makes the pools agree with what a requester has stored or been promised, even beyond their size.
func (m *Manager) hold(c *requester) {
	names := c.stored.Locks
	if c.promised {
		names = slices.Concat(names, c.wants)
	}
	c.held = slices.DeleteFunc(c.held, func(p *pool) bool {
		if slices.Contains(names, p.name) {
			return false
		}
		delete(p.holders, c)
		m.give(p)
		return true
	})
	for _, name := range names {
		if p := m.lock(name); !p.holders[c] {
			p.holders[c] = true
			p.used++
			m.announce(p)
			c.held = append(c.held, p)
		}
	}
	if c.node == "" {
		m.admit(c.owner)
	}
}

// admit counts a workflow at the gates for as long as it runs or has been told that it may.
func (m *Manager) admit(o *owner) {
	self := o.requesters[""]
	admitted := o.running || self != nil && self.promised
	if admitted == o.admitted {
		return
	}
	o.admitted = admitted
	for _, gate := range m.gatesOf(o.Name.Namespace) {
		if admitted {
			gate.used++
		} else {
			m.give(gate)
		}
	}
}

// reply repeats itself for as long as it stays true, since each new answer costs a write.
func (c *requester) reply() Reply {
	if claimed := c.claimed(); len(claimed) > 0 {
		return Reply{Lock: claimed[0]}
	}
	if c.line == nil {
		return Reply{Granted: true}
	}
	for _, p := range c.line.locks() {
		own := p.mutex && c.node != "" && p.holders[c.owner.requesters[""]]
		if own || !p.size.usable() {
			return Reply{Lock: p.name, Size: p.size, Own: own}
		}
	}
	if c.told == nil || c.told.free() > 0 {
		c.told = cmp.Or(c.line.firstFull(), c.line.parkedAt)
	}
	if c.told.gate {
		return Reply{}
	}
	return Reply{Lock: c.told.name, Size: c.told.size}
}
