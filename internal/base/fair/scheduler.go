package fair

import (
	"container/list"
	"sync"
	"time"
)

// MaxStretch times a scheduler's slots is the most work that it ever has under way.
const MaxStretch = 8

// Scheduler gives each free slot to the namespace that holds the fewest, and there to the flow that does.
// So one flow alone may have them all.
//
// Work cannot be made to give its slot back, and may hang. So work that has outlasted the scheduler's
// patience is passed over for whoever has less than an equal share, who then gets a slot beyond the limit.
type Scheduler[T any] struct {
	patience time.Duration
	start    func(item T, done func())

	mu    sync.Mutex
	slots int
	root  group[T]
	// recent has the start time of each piece of work under way that is not known to have outlasted the patience, oldest first.
	recent list.List
	// clock counts changes, to order them.
	clock uint64
	// timer is set while work waits for other work to outlast the patience.
	timer *time.Timer
}

// NewScheduler returns a scheduler that calls start for each item whose turn has come. That must neither block nor
// call the scheduler, and done must be called once, afterwards. With no patience, the limit is never passed.
func NewScheduler[T any](slots int, patience time.Duration, start func(item T, done func())) *Scheduler[T] {
	return &Scheduler[T]{slots: slots, patience: patience, start: start}
}

// Resize changes the number of slots. With none, nothing starts.
func (s *Scheduler[T]) Resize(slots int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots = slots
	s.dispatch()
}

// Add puts an item at the end of its flow.
func (s *Scheduler[T]) Add(flow Flow, item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.root.member(flow.Namespace).member(flow.Name)
	g.items = append(g.items, item)
	s.count(g, 0)
	s.dispatch()
}

// count adds to the slots that a flow holds, and puts it and its namespace in their places.
func (s *Scheduler[T]) count(flow *group[T], slots int) {
	s.clock++
	s.root.held += slots
	for g := flow; g != &s.root; g = g.parent {
		g.held += slots
		if slots > 0 {
			g.since = s.clock
		}
		g.settle(s.clock)
	}
}

func (s *Scheduler[T]) dispatch() {
	for flow := s.next(); flow != nil; flow = s.next() {
		var item T
		item, flow.items[0] = flow.items[0], item
		flow.items = flow.items[1:]
		s.count(flow, +1)
		began := s.recent.PushBack(time.Now())
		s.start(item, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.recent.Remove(began) // unless it is off the list already
			s.count(flow, -1)
			s.dispatch()
		})
	}
}

// next returns the flow whose first item may start now, or nil.
func (s *Scheduler[T]) next() *group[T] {
	switch {
	case !s.root.waiting():
		return nil
	case s.root.held < s.slots:
		return s.root.line[0].line[0]
	case s.patience == 0 || s.root.held >= MaxStretch*s.slots:
		return nil
	}
	if flow := s.belowShare(); flow != nil && s.passOver() {
		return flow
	}
	return nil
}

// belowShare returns a waiting flow that has less than its share, or whose namespace has.
// The search is short: if the first namespace holds any slot, so does each, and there are only so many.
func (s *Scheduler[T]) belowShare() *group[T] {
	share := max(1, s.slots/len(s.root.members))
	for _, namespace := range s.root.line {
		if flow := namespace.line[0]; namespace.held < share || flow.held < share/len(namespace.members) {
			return flow
		}
	}
	return nil
}

// passOver reports whether a slot is free if slow work is not counted. If none is, it arranges to look again.
func (s *Scheduler[T]) passOver() bool {
	for s.recent.Len() >= s.slots {
		oldest := s.recent.Front()
		if left := s.patience - time.Since(oldest.Value.(time.Time)); left > 0 {
			if s.timer == nil {
				s.timer = time.AfterFunc(left, s.lookAgain)
			}
			return false
		}
		s.recent.Remove(oldest)
	}
	return true
}

func (s *Scheduler[T]) lookAgain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = nil
	s.dispatch()
}
