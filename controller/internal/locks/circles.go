package locks

import (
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
