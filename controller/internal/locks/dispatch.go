package locks

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/third_party/forked/golang/btree"
)

const treeDegree = 16

// queue holds requesters in the order of ahead.
type queue = btree.BTree[*requester]

// line is the waiters that need exactly the same pools. Only its head competes, so
// however long it is, a release looks at one waiter.
type line struct {
	key string
	// pools has the locks first, and then the gates if the waiters are workflows about to start.
	pools     []*pool
	lockCount int
	waiters   *queue
	// head is parked at one pool that stops it, or is pending if parkedAt is nil.
	head     *requester
	parkedAt *pool
	// calledBy is the pool whose free slot made it pending.
	calledBy *pool
	// stoppedHere is set while the pool that stops it is not shared, so that other controllers need not wait for it.
	stoppedHere bool
}

func (l *line) locks() []*pool { return l.pools[:l.lockCount] }

type queues struct {
	lines map[string]*line
	// pending has the heads that dispatch is to look at, and touched the pools.
	pending *queue
	touched []*pool
	// withheld has the pools that stop a line although they have a free slot, which is kept for an earlier one.
	withheld map[*pool]bool
	nodes    *btree.FreeList[*requester]
}

func newQueues() queues {
	q := queues{lines: map[string]*line{}, withheld: map[*pool]bool{}, nodes: btree.NewFreeList[*requester](treeDegree)}
	q.pending = q.newQueue()
	return q
}

func (q *queues) newQueue() *queue { return btree.NewWithFreeList(treeDegree, ahead, q.nodes) }

func (m *Manager) enqueue(c *requester) {
	l := m.lineFor(c)
	c.line = l
	c.owner.waiting++
	l.waiters.ReplaceOrInsert(c)
	m.announce(l.locks()...)
	m.elect(l)
}

func (m *Manager) lineFor(c *requester) *line {
	locks := slices.Compact(slices.Sorted(slices.Values(c.wants)))
	locks = slices.DeleteFunc(locks, func(lock string) bool { return slices.Contains(c.stored.Locks, lock) })
	namespace := ""
	if c.node == "" && !c.owner.running {
		namespace = c.owner.Name.Namespace
	}
	key := fmt.Sprintf("%s%q", namespace, locks)
	if l := m.lines[key]; l != nil {
		return l
	}
	l := &line{key: key, lockCount: len(locks), waiters: m.newQueue()}
	for _, lock := range locks {
		l.pools = append(l.pools, m.lock(lock))
	}
	if namespace != "" {
		gates := m.gatesOf(namespace)
		l.pools = append(l.pools, gates[:]...)
	}
	for _, p := range l.pools {
		p.lines[l] = true
	}
	m.lines[key] = l
	return l
}

// withdraw takes a requester out of its line, if it is in one.
func (m *Manager) withdraw(c *requester) {
	l := c.line
	if l == nil {
		return
	}
	for _, p := range l.locks() {
		m.reviewDeadlocks(p)
	}
	c.line = nil
	c.told = nil
	c.owner.waiting--
	l.waiters.Delete(c)
	m.announce(l.locks()...)
	m.elect(l)
	if l.head == nil {
		delete(m.lines, l.key)
		for _, p := range l.pools {
			delete(p.lines, l)
		}
		m.touched = append(m.touched, l.pools...)
	}
}

// elect makes a line's first waiter its head, and pending, unless it is the head already.
func (m *Manager) elect(l *line) {
	first, _ := l.waiters.Min()
	if first == l.head {
		return
	}
	var contested []*pool
	if l.lockCount > 1 {
		contested = l.locks()
	}
	if l.head != nil {
		m.queueOf(l).Delete(l.head)
		for _, p := range contested {
			p.rivals.Delete(l.head)
		}
	}
	l.head = first
	l.parkedAt = nil
	if first != nil {
		m.pending.ReplaceOrInsert(first)
		for _, p := range contested {
			p.rivals.ReplaceOrInsert(first)
		}
	}
}

func (m *Manager) queueOf(l *line) *queue {
	if l.parkedAt == nil {
		return m.pending
	}
	return l.parkedAt.parked
}

// park moves a line's head to a pool, or makes it pending if that is nil.
func (m *Manager) park(l *line, p *pool) {
	m.queueOf(l).Delete(l.head)
	l.parkedAt = p
	m.queueOf(l).ReplaceOrInsert(l.head)
}

// dispatch grants all that can be granted, in order. Afterwards every line is parked at a pool that stops it.
func (m *Manager) dispatch() {
	m.reviewGroups()
	for _, p := range m.touched {
		m.call(p)
	}
	m.recall()
	for head, ok := m.pending.Min(); ok; head, ok = m.pending.Min() {
		m.examine(head.line)
	}
	for _, p := range m.touched {
		m.discard(p)
	}
	m.touched = nil
}

func (m *Manager) examine(l *line) {
	caller := l.calledBy
	l.calledBy = nil
	obstacle := cmp.Or(l.firstFull(), l.firstKept())
	if here := obstacle != nil && !obstacle.shared; here != l.stoppedHere {
		l.stoppedHere = here
		m.announce(l.locks()...)
	}
	if obstacle == nil {
		m.grant(l.head)
		m.recall()
	} else {
		m.park(l, obstacle)
		if obstacle.free() > 0 {
			m.withheld[obstacle] = true
		}
	}
	if caller != nil && caller != obstacle { // what stops this line stops those behind it too
		m.call(caller)
	}
}

// call makes the first line that is parked at a pool pending, if the pool has room.
func (m *Manager) call(p *pool) {
	if head, ok := p.parked.Min(); ok && p.free() > 0 {
		m.park(head.line, nil)
		head.line.calledBy = p
	}
}

// recall has the kept slots looked at again. Almost any change may end the reason for keeping one.
func (m *Manager) recall() {
	for p := range m.withheld {
		m.call(p)
	}
	clear(m.withheld)
}

func (m *Manager) grant(c *requester) {
	m.withdraw(c)
	c.promised, c.confirmed, c.grantedAt = true, false, m.tick()
	m.hold(c)
	if len(c.claimed()) == 0 {
		m.wakeUnlessAsking(c)
	}
}

func (l *line) firstFull() *pool {
	if i := slices.IndexFunc(l.pools, func(p *pool) bool { return p.free() <= 0 }); i >= 0 {
		return l.pools[i]
	}
	return nil
}

// firstKept returns a lock whose free slots are all kept for earlier lines, or for the earlier waiters of other controllers.
//
// A line that needs several locks keeps one slot of each, or later waiters could overtake it for ever. It keeps
// none while one of its pools is stuck: the holders may be waiting for that very slot. So when nobody
// can finish, nothing is kept, and the order of a queue is never the cause of a deadlock.
func (l *line) firstKept() *pool {
	for _, p := range l.locks() {
		if p.free() <= 0 {
			continue
		}
		free := p.free() - p.elsewhere.Ahead(l.head.owner.Rank())
		if free <= 0 {
			return p
		}
		if free > p.rivals.Len() {
			continue
		}
		p.rivals.AscendLessThan(l.head, func(rival *requester) bool {
			if !slices.ContainsFunc(rival.line.pools, (*pool).stuck) {
				free--
			}
			return free > 0
		})
		if free == 0 {
			return p
		}
	}
	return nil
}
