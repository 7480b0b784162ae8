package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/queue"
)

// backlog keeps the keys of one of the controller's queues, and gives a worker the one that the scheduler picks.
// As in client-go, a key waits at most once, and one that is added while a worker has it waits until that is done.
type backlog struct {
	process *process
	name    string
	entries map[any]*entry
	// ordered has the entries in an order that does not depend on the order in which goroutines ran.
	ordered     []*entry
	idleWorkers int
	picked      chan any
	shutDown    sync.Once
}

type entry struct {
	key any
	// rank tells apart keys whose String is the same.
	rank            string
	waiting, worked bool
	// dueAt is the earliest delay that has been asked for, or zero.
	dueAt time.Time
}

func (p *process) newBacklog(name string) queue.Backlog[any] {
	b := &backlog{process: p, name: name, entries: map[any]*entry{}, picked: make(chan any)}
	p.backlogs = append(p.backlogs, b)
	return b
}

func (b *backlog) locked(do func()) {
	b.process.mu.Lock()
	defer b.process.mu.Unlock()
	do()
	b.process.signalActivity()
}

func (b *backlog) entry(key any) *entry {
	e := b.entries[key]
	if e == nil {
		e = &entry{key: key, rank: fmt.Sprintf("%#v", key)}
		at, _ := slices.BinarySearchFunc(b.ordered, e, func(x, y *entry) int { return cmp.Compare(x.rank, y.rank) })
		b.entries[key] = e
		b.ordered = slices.Insert(b.ordered, at, e)
	}
	return e
}

func (b *backlog) Add(key any) { b.AddAfter(key, 0) }

func (b *backlog) AddAfter(key any, delay time.Duration) {
	b.locked(func() {
		e, at := b.entry(key), time.Now().Add(delay)
		if delay <= 0 {
			e.waiting = true
		} else if e.dueAt.IsZero() || at.Before(e.dueAt) {
			e.dueAt = at
		}
	})
}

func (b *backlog) Get() (key any, shutDown bool) {
	b.locked(func() { b.idleWorkers++ })
	key, open := <-b.picked
	return key, !open
}

func (b *backlog) Done(key any) { b.locked(func() { b.entry(key).worked = false }) }

func (b *backlog) ShutDown() { b.shutDown.Do(func() { close(b.picked) }) }

func (s *simulation) offerKeys() {
	for _, b := range s.process.backlogs {
		for _, e := range b.ordered {
			if !e.dueAt.IsZero() && s.due(e.dueAt) {
				e.waiting, e.dueAt = true, time.Time{}
			}
			if e.waiting && !e.worked && b.idleWorkers > 0 {
				s.offer(s.mix.keys, func() { s.dispatch(b, e) })
			}
		}
	}
}

func (s *simulation) dispatch(b *backlog, e *entry) {
	s.logf("queue %s: %v", b.name, e.key)
	if _, path, isRelease := strings.Cut(fmt.Sprint(e.key), "found by path "); isRelease {
		s.counts[releases[path]]++
	}
	e.waiting, e.worked = false, true
	b.idleWorkers--
	b.picked <- e.key
}
