package locks

import (
	"maps"
	"slices"
	"strings"
)

// breakCircles withdraws each request that waits for a mutex whose holder waits, directly or not, for the
// requester. A circle through a semaphore is left to reportDeadlocks: a person can end that by adding a slot.
func (m *Manager) breakCircles(requesters []*requester, replies []Reply) {
	waits := waitsOfHolders{}
	for i, c := range requesters {
		if c.line == nil || len(c.within) == 0 || replies[i].Own {
			continue
		}
		if circle := waits.circle(c, c.line.locks(), isMutex, map[*pool]bool{}); circle != nil {
			replies[i] = Reply{Lock: circle[0], Size: m.locks[circle[0]].size, Circle: circle}
			m.withdraw(c) // at once, or the next in the circle to ask would be refused too
		}
	}
	m.dispatch()
}

func isMutex(p *pool) bool { return p.mutex }

// waitsOfHolders has, by workflow and holder's node, the locks that are awaited inside that holder.
// It is filled as a search goes, so that a loop of thousands of waiters is read once.
type waitsOfHolders map[*owner]map[string][]*pool

func (w waitsOfHolders) of(holder *requester) []*pool {
	byNode, known := w[holder.owner]
	if !known {
		byNode = map[string][]*pool{}
		for _, c := range holder.owner.requesters {
			if c.line != nil {
				for _, node := range c.within {
					byNode[node] = append(byNode[node], c.line.locks()...)
				}
			}
		}
		for node, pools := range byNode {
			slices.SortFunc(pools, func(a, b *pool) int { return strings.Compare(a.name, b.name) })
			byNode[node] = slices.Compact(pools)
		}
		w[holder.owner] = byNode
	}
	return byNode[holder.node]
}

// circle returns the locks on a way from one of the wanted ones back to a holder around the requester, or nil.
// The way leads only through locks that follow accepts.
func (w waitsOfHolders) circle(c *requester, wanted []*pool, follow func(*pool) bool, seen map[*pool]bool) []string {
	for _, p := range wanted {
		if !follow(p) || seen[p] {
			continue
		}
		seen[p] = true
		for _, node := range c.within {
			if p.holders[c.owner.requesters[node]] {
				return []string{p.name}
			}
		}
		for _, holder := range p.waitingHolders() {
			if rest := w.circle(c, w.of(holder), follow, seen); rest != nil {
				return append([]string{p.name}, rest...)
			}
		}
	}
	return nil
}

// A circle with a semaphore in it is a deadlock only if every slot of each of its locks has a holder that waits in vain.
// Such requests keep their places, and their replies name the circle.

// reportDeadlocks sets Deadlock in the replies of the requests that are part of one.
func (m *Manager) reportDeadlocks(requesters []*requester, replies []Reply) {
	nested := func(c *requester) bool { return c.line != nil && len(c.within) > 0 }
	wanted := map[*pool]bool{}
	for _, c := range requesters {
		if nested(c) {
			for _, p := range c.line.locks() {
				wanted[p] = true
			}
		}
	}
	waits := waitsOfHolders{}
	blocked := waits.blocked(slices.Collect(maps.Keys(wanted)))
	if len(blocked) == 0 {
		return
	}
	// The items of a loop want the same locks inside the same holder, so one search serves them all.
	type position struct {
		line   *line
		holder string
	}
	circles := map[position][]string{}
	found := false
	for i, c := range requesters {
		if !nested(c) || replies[i].Own {
			continue
		}
		at := position{c.line, c.within[0]}
		circle, searched := circles[at]
		if !searched {
			circle = waits.circle(c, c.line.locks(), func(p *pool) bool { return blocked[p] }, map[*pool]bool{})
			circles[at] = circle
		}
		replies[i].Deadlock = circle
		found = found || circle != nil
	}
	if !found {
		return
	}
	for p := range blocked {
		if !m.deadlocked[p] {
			m.deadlocked[p] = true
			m.wakeHolders(p) // so that the others in the circle say so too
		}
	}
}

// blocked returns the locks, among those that can be reached from the wanted ones, of which no slot will ever come free.
func (w waitsOfHolders) blocked(wanted []*pool) map[*pool]bool {
	holders := map[*pool][]*requester{}
	blocked := map[*pool]bool{}
	for ; len(wanted) > 0; wanted = wanted[1:] {
		p := wanted[0]
		if blocked[p] || p.size.Slots == 0 || p.free() > 0 { // with no slots at all, it waits for a person and not for a holder
			continue
		}
		blocked[p] = true
		holders[p] = p.waitingHolders()
		for _, holder := range holders[p] {
			wanted = append(wanted, w.of(holder)...)
		}
	}
	for again := true; again; {
		again = false
		for p := range blocked {
			stuck := 0
			for _, holder := range holders[p] {
				if slices.ContainsFunc(w.of(holder), func(awaited *pool) bool { return blocked[awaited] }) {
					stuck++
				}
			}
			if stuck < p.size.Slots {
				delete(blocked, p)
				again = true
			}
		}
	}
	return blocked
}

// waitingHolders returns the holders whose workflows have waiters.
// They are in order, so that a circle is always told the same way.
func (p *pool) waitingHolders() []*requester {
	var holders []*requester
	for c := range p.holders {
		if c.owner.waiting > 0 {
			holders = append(holders, c)
		}
	}
	slices.SortFunc(holders, compare)
	return holders
}

func (m *Manager) wakeHolders(p *pool) {
	for _, c := range p.waitingHolders() {
		m.wakeOwner(c.owner)
	}
}

// reviewDeadlocks is told of a lock that has lost a holder or a waiter, or changed its size.
// If that may have ended a deadlock, all who were told of one are woken to ask again.
func (m *Manager) reviewDeadlocks(changed *pool) {
	if !m.deadlocked[changed] {
		return
	}
	for p := range m.deadlocked {
		m.wakeHolders(p)
	}
	clear(m.deadlocked)
}
