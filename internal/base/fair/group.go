package fair

import "container/heap"

// group is a flow, a namespace of flows, or the root above all namespaces. It exists while it has work, waiting or under way.
type group[T any] struct {
	parent *group[T]
	name   string
	// held counts the slots of all that is in the group.
	held int
	// since orders groups that hold equally many: it is when the group was last served, or began to wait.
	since uint64
	// place is the index in the parent's line, or -1.
	place int

	members map[string]*group[T]
	line    line[T]
	// items are a flow's waiting work.
	items []T
}

func (g *group[T]) member(name string) *group[T] {
	m := g.members[name]
	if m == nil {
		if g.members == nil {
			g.members = map[string]*group[T]{}
		}
		m = &group[T]{parent: g, name: name, place: -1}
		g.members[name] = m
	}
	return m
}

func (g *group[T]) waiting() bool { return len(g.items) > 0 || len(g.line) > 0 }

// settle brings the parent up to date with a change in the group.
func (g *group[T]) settle(now uint64) {
	switch line := &g.parent.line; {
	case g.waiting() && g.place >= 0:
		heap.Fix(line, g.place)
	case g.waiting():
		g.since = now
		heap.Push(line, g)
	case g.place >= 0:
		heap.Remove(line, g.place)
	}
	if g.held == 0 && !g.waiting() {
		delete(g.parent.members, g.name)
	}
}

// line is a heap of the groups that have work waiting. The first holds the fewest slots, and has waited longest.
type line[T any] []*group[T]

func (l line[T]) Len() int { return len(l) }

func (l line[T]) Less(i, j int) bool {
	if l[i].held != l[j].held {
		return l[i].held < l[j].held
	}
	return l[i].since < l[j].since
}

func (l line[T]) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].place, l[j].place = i, j
}

func (l *line[T]) Push(item any) {
	g := item.(*group[T])
	g.place = len(*l)
	*l = append(*l, g)
}

func (l *line[T]) Pop() any {
	last := len(*l) - 1
	g := (*l)[last]
	(*l)[last] = nil
	*l = (*l)[:last]
	g.place = -1
	return g
}
