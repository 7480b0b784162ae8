package locks

import (
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

// maxMisses is how many failed reconciles of one workflow the later ones wait for. Their backoff adds up to a few seconds.
const maxMisses = 8

// Arrival is an event that may change who is in a concurrency group, and that no reconcile has yet taken in.
//
// Workers reconcile in any order, and a workflow's group is known only once its template and its defaults have been read.
// So a new member gets no answer until the events before its own, in its namespace, have been taken in.
type Arrival struct {
	name cache.ObjectName
	// next is the following one of the namespace, and earlier the preceding one of the same workflow.
	next, earlier *Arrival
	seen          bool
	misses        int
}

// arrivals has a list for each namespace, whose first entry has not been seen.
type arrivals struct {
	first, last map[string]*Arrival
	// latest has each workflow's last entry.
	latest map[cache.ObjectName]*Arrival
}

func (a *arrivals) isEarly(name cache.ObjectName) bool {
	own := a.latest[name]
	return own != nil && own != a.first[name.Namespace]
}

// Expect is told, in the order of their events, of each workflow that may have joined or left a group. A reconcile must follow.
func (m *Manager) Expect(name cache.ObjectName) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := &m.arrivals
	arrival := &Arrival{name: name, earlier: a.latest[name]}
	if last := a.last[name.Namespace]; last != nil {
		last.next = arrival
	} else {
		lazymap.Set(&a.first, name.Namespace, arrival)
	}
	lazymap.Set(&a.last, name.Namespace, arrival)
	lazymap.Set(&a.latest, name, arrival)
}

// Expected returns what a reconcile that begins now will take in, or nil.
func (m *Manager) Expected(name cache.ObjectName) *Arrival {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.arrivals.latest[name]
}

// Seen is told of the end of that reconcile. The arrival may be nil.
func (m *Manager) Seen(arrival *Arrival, failed bool) {
	if arrival == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if arrival.misses++; failed && arrival.misses < maxMisses {
		return
	}
	for own := arrival; own != nil && !own.seen; own = own.earlier {
		own.seen = true
	}
	a, namespace := &m.arrivals, arrival.name.Namespace
	for first := a.first[namespace]; first != nil && first.seen; first = first.next {
		if a.latest[first.name] == first {
			delete(a.latest, first.name)
		}
		if first.next == nil {
			delete(a.first, namespace)
			delete(a.last, namespace)
			break
		}
		a.first[namespace] = first.next
		if o := m.owners[first.next.name]; o != nil && o.member != nil {
			m.groups.changed = append(m.groups.changed, o.member.group)
			m.wakeOwner(o)
		}
	}
	m.dispatch()
}
