package locks

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"
)

// A lock in the database is shared with other controllers. The manager grants its slots as any others, from what it was last
// told of them. But such a grant is only a Claim, and nobody hears of it until the database has confirmed it.

// spareWaiters is how many more waiters than it has slots a Demand lists. Those behind could not be next.
const spareWaiters = 16

// Rank is a place in the queue of a shared lock.
type Rank struct {
	Priority int32
	Created  int64
}

// Compare is negative if r comes first.
func (r Rank) Compare(other Rank) int {
	return cmp.Or(cmp.Compare(other.Priority, r.Priority), cmp.Compare(r.Created, other.Created))
}

// Elsewhere is what other controllers have of a shared lock.
type Elsewhere struct {
	Held int
	// Waiting is in order.
	Waiting []Rank
}

// Ahead counts the waiters that come before a rank. An equal one does not, or two controllers could each wait for the other.
func (e Elsewhere) Ahead(rank Rank) int {
	return sort.Search(len(e.Waiting), func(i int) bool { return e.Waiting[i].Compare(rank) >= 0 })
}

// Party is a workflow, or one of its nodes.
type Party struct {
	Workflow
	Node string
}

// Rank is the workflow's place among those of other controllers.
func (w Workflow) Rank() Rank { return Rank{Priority: w.Priority, Created: w.Created} }

// Demand is what this controller has and wants of one shared lock, claims apart.
type Demand struct {
	Holders []Party
	// Waiters are the first in line. They leave out those that wait for something of this controller's own.
	Waiters []Party
}

// Claim is a grant that awaits the database. It is for all of its Locks or none.
type Claim struct {
	Party
	Locks []string

	requester *requester
	grantedAt uint64
}

// View is what the database says of a shared lock.
type View struct {
	Size      Size
	Elsewhere Elsewhere
}

func (c *requester) party() Party { return Party{Workflow: c.owner.Workflow, Node: c.node} }

// claimed returns the shared locks that a requester has been promised, and the database has yet to confirm.
func (c *requester) claimed() (locks []string) {
	if !c.promised || c.confirmed {
		return nil
	}
	for _, p := range c.held {
		if p.shared && !slices.Contains(c.stored.Locks, p.name) {
			locks = append(locks, p.name)
		}
	}
	return locks
}

// announce tells of the shared locks among pools whose Demand or claims may have changed.
func (m *Manager) announce(pools ...*pool) {
	for _, p := range pools {
		if p.shared {
			m.SharedChanged(p.name)
		}
	}
}

// Shared lists the shared locks that are in use.
func (m *Manager) Shared() (locks []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, p := range m.locks {
		if p.shared {
			locks = append(locks, name)
		}
	}
	return locks
}

// InUse reports whether anybody here holds a lock or waits for it.
func (m *Manager) InUse(lock string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.locks[lock] != nil
}

// Demands describes shared locks, and any others that a claim on them is for too. The claims are in order.
func (m *Manager) Demands(locks []string) (map[string]Demand, []Claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	demands := map[string]Demand{}
	claims := map[*requester]Claim{}
	for locks = slices.Clone(locks); len(locks) > 0; locks = locks[1:] {
		if _, done := demands[locks[0]]; done {
			continue
		}
		var demand Demand
		if p := m.locks[locks[0]]; p != nil {
			demand.Waiters = p.firstWaiters()
			for c := range p.holders {
				if claimed := c.claimed(); slices.Contains(claimed, p.name) {
					claims[c] = Claim{Party: c.party(), Locks: claimed, requester: c, grantedAt: c.grantedAt}
					locks = append(locks, claimed...)
				} else {
					demand.Holders = append(demand.Holders, c.party())
				}
			}
		}
		demands[locks[0]] = demand
	}
	return demands, slices.SortedFunc(maps.Values(claims), func(a, b Claim) int { return compare(a.requester, b.requester) })
}

func (p *pool) firstWaiters() (parties []Party) {
	wanted := min(p.size.Slots, math.MaxInt32) + spareWaiters
	var first []*requester
	for l := range p.lines {
		if l.stoppedHere {
			continue
		}
		end := len(first) + wanted
		l.waiters.Ascend(func(c *requester) bool {
			first = append(first, c)
			return len(first) < end
		})
	}
	slices.SortFunc(first, compare)
	for _, c := range first[:min(len(first), wanted)] {
		parties = append(parties, c.party())
	}
	return parties
}

// Share takes in what the database has said. A claim that it has refused goes back to its place in the queue.
func (m *Manager) Share(views map[string]View, confirmed, refused []Claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for lock, view := range views {
		if p := m.locks[lock]; p != nil {
			p.elsewhere = view.Elsewhere
			m.resize(p, view.Size)
		}
	}
	for _, claim := range confirmed {
		if c := claim.requester; claim.stands() {
			c.confirmed = true
			m.wakeOwner(c.owner)
		}
	}
	for _, claim := range refused {
		if c := claim.requester; claim.stands() {
			c.promised = false
			m.hold(c)
			m.enqueue(c)
			m.wakeOwner(c.owner) // it may have had no answer yet
		}
	}
	m.dispatch()
}

// stands is false once the requester has given the grant up, even if it has had another since.
func (c Claim) stands() bool { return c.requester.promised && c.requester.grantedAt == c.grantedAt }
