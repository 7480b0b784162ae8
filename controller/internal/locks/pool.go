package locks

import (
	"math"

	"github.com/tiphys-io/tiphys/workflow"
)

// Size is what is known of the number of a lock's slots. The zero value says that nothing is yet.
type Size struct {
	Known bool
	Slots int
	// Problem says why a lock has no slots at all. It is Passing if it is no fault of the workflow's, such as an outage.
	Problem string
	Passing bool
}

func (s Size) usable() bool { return s.Known && s.Problem == "" }

// Sizes follows the semaphores that are in use, and calls Manager.Resize after each change.
type Sizes interface {
	// Retain says that a semaphore is in use, and returns its size so far. One Release undoes any number of calls.
	Retain(lock string) Size
	Release(lock string)
}

// pool is a number of slots: a lock, or a gate, which limits the workflows that run in a namespace or in all.
type pool struct {
	// name is a lock's, a namespace's, or "" for the gate of all workflows.
	name        string
	gate, mutex bool
	size        Size
	used        int
	// shared is set for a lock in the database, and then elsewhere is what was last heard of it.
	shared    bool
	elsewhere Elsewhere
	// holders is nil for a gate.
	holders map[*requester]bool
	// lines are all that need the pool. parked has the heads of those that it stopped last,
	// and rivals has the heads of those that need another lock too.
	lines          map[*line]bool
	parked, rivals *queue
}

// free is negative after a shrink.
func (p *pool) free() int { return p.size.Slots - p.used - p.elsewhere.Held }

// stuck reports whether a pool is full and could stay so for as long as others are made to wait.
func (p *pool) stuck() bool {
	if p.free() > 0 || p.elsewhere.Held > 0 {
		return false
	}
	for c := range p.holders {
		if !c.stored.Encloses || c.owner.waiting == 0 {
			return false
		}
	}
	return true
}

// pools are those that someone holds or waits for.
type pools struct {
	locks, gates map[string]*pool
	// deadlocked has the locks whose holders may have been told of a deadlock.
	deadlocked map[*pool]bool
	// total and perNamespace are the limits on running workflows, which byNamespace overrides. Zero means none.
	total, perNamespace int
	byNamespace         map[string]int
}

func (m *Manager) newPool(name string) *pool {
	return &pool{name: name, lines: map[*line]bool{}, parked: m.newQueue(), rivals: m.newQueue()}
}

func (m *Manager) lock(name string) *pool {
	p := m.locks[name]
	if p == nil {
		p = m.newPool(name)
		p.holders = map[*requester]bool{}
		parsed := workflow.ParseLockName(name)
		p.mutex, p.shared = parsed.IsMutex(), parsed.InDatabase()
		if p.mutex {
			p.size = Size{Known: true, Slots: 1}
		} else if !p.shared {
			p.size = m.sizes.Retain(name)
		}
		m.locks[name] = p
	}
	return p
}

func (m *Manager) gatesOf(namespace string) [2]*pool { return [2]*pool{m.gate(namespace), m.gate("")} }

func (m *Manager) gate(name string) *pool {
	p := m.gates[name]
	if p == nil {
		p = m.newPool(name)
		p.gate = true
		p.size = Size{Known: true, Slots: m.limit(name)}
		m.gates[name] = p
	}
	return p
}

func (m *Manager) limit(gate string) int {
	limit, labelled := m.byNamespace[gate]
	if gate == "" {
		limit = m.total
	} else if !labelled {
		limit = m.perNamespace
	}
	if limit <= 0 {
		return math.MaxInt
	}
	return limit
}

func (m *Manager) give(p *pool) {
	p.used--
	m.announce(p)
	m.reviewDeadlocks(p)
	m.touched = append(m.touched, p)
	if g := m.groups.byLock[p.name]; g != nil {
		m.groups.changed = append(m.groups.changed, g)
	}
}

// discard drops a pool that is out of use. It may have been dropped already.
func (m *Manager) discard(p *pool) {
	switch {
	case p.used > 0 || len(p.lines) > 0:
	case p.gate:
		delete(m.gates, p.name)
	case m.locks[p.name] == p:
		delete(m.locks, p.name)
		if !p.mutex && !p.shared {
			m.sizes.Release(p.name)
		}
	}
}

// Resize reads the size of a semaphore again. Those who hold more than it now has keep their slots.
func (m *Manager) Resize(lock string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.locks[lock]; p != nil {
		m.resize(p, m.sizes.Retain(lock))
		m.dispatch()
	}
}

func (m *Manager) resize(p *pool, size Size) {
	if size.Known != p.size.Known || size.Problem != p.size.Problem { // its waiters have something else to say
		for l := range p.lines {
			l.waiters.Ascend(func(c *requester) bool { m.wakeOwner(c.owner); return true })
		}
	}
	if size.Slots != p.size.Slots {
		m.reviewDeadlocks(p)
	}
	if size.Slots > 0 && (size.Slots < p.size.Slots || p.size.Slots == 0) { // those who wait may be all that it has room for
		m.wakeHolders(p)
	}
	p.size = size
	m.touched = append(m.touched, p)
}

// SetParallelism limits the workflows that run in all, and in each namespace. Zero means no limit.
func (m *Manager) SetParallelism(total, perNamespace int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.total = total
	m.perNamespace = perNamespace
	m.resizeGates()
}

// SetNamespaceLimits gives namespaces limits of their own, in place of the one for each.
func (m *Manager) SetNamespaceLimits(limits map[string]int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byNamespace = limits
	m.resizeGates()
}

func (m *Manager) resizeGates() {
	for name, gate := range m.gates {
		gate.size.Slots = m.limit(name)
		m.touched = append(m.touched, gate)
	}
	m.dispatch()
}

// Limited reports whether any limit applies to the workflows of a namespace.
func (m *Manager) Limited(namespace string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return min(m.limit(""), m.limit(namespace)) < math.MaxInt
}
