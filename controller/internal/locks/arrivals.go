package locks

import (
	"cmp"

	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/third_party/forked/golang/btree"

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
	// version orders them, since a list that follows a broken watch is in the order of the names.
	version string
	tick    uint64
	// earlier is the preceding one of the same workflow.
	earlier *Arrival
	seen    bool
	misses  int
}

func arrivedBefore(a, b *Arrival) bool {
	return cmp.Or(compareVersions(a.version, b.version), cmp.Compare(a.tick, b.tick)) < 0
}

// compareVersions compares resource versions as the numbers that they are.
func compareVersions(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

type arrivals struct {
	// byNamespace has no empty queue, and the first of each has not been seen.
	byNamespace map[string]*btree.BTree[*Arrival]
	// latest has each workflow's last entry.
	latest map[cache.ObjectName]*Arrival
}

func (a *arrivals) isEarly(name cache.ObjectName) bool {
	own := a.latest[name]
	if own == nil {
		return false
	}
	first, _ := a.byNamespace[name.Namespace].Min()
	return own != first
}

// Expect is told of each version of a workflow by which it may have joined or left a group. A reconcile must follow.
func (m *Manager) Expect(name cache.ObjectName, version string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := &m.arrivals
	if a.byNamespace[name.Namespace] == nil {
		lazymap.Set(&a.byNamespace, name.Namespace, btree.New(treeDegree, arrivedBefore))
	}
	arrival := &Arrival{name: name, version: version, tick: m.tick(), earlier: a.latest[name]}
	a.byNamespace[name.Namespace].ReplaceOrInsert(arrival)
	lazymap.Set(&a.latest, name, arrival)
}

// Expected returns what a reconcile that begins now will take in, or nil.
func (m *Manager) Expected(name cache.ObjectName) *Arrival {
	m.mu.Lock()
	defer m.mu.Unlock()
	if arrival := m.arrivals.latest[name]; arrival != nil && !arrival.seen {
		return arrival
	}
	return nil
}

// Seen is told of the end of that reconcile. The arrival may be nil.
func (m *Manager) Seen(arrival *Arrival, failed bool) {
	if arrival == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	arrival.misses++
	if failed && arrival.misses < maxMisses {
		return
	}
	for own := arrival; own != nil && !own.seen; own = own.earlier {
		own.seen = true
	}
	m.dropSeen(arrival.name.Namespace)
	m.dispatch()
}

// dropSeen takes the arrivals that have been seen off the front of a namespace's queue, and wakes the members that waited for them.
func (m *Manager) dropSeen(namespace string) {
	a := &m.arrivals
	queue := a.byNamespace[namespace]
	for first, ok := queue.Min(); ok && first.seen; {
		queue.DeleteMin()
		if a.latest[first.name] == first {
			delete(a.latest, first.name)
		}
		if first, ok = queue.Min(); !ok {
			delete(a.byNamespace, namespace)
		} else if o := m.owners[first.name]; o != nil && o.member != nil {
			m.groups.changed = append(m.groups.changed, o.member.group)
			m.wakeOwner(o)
		}
	}
}
