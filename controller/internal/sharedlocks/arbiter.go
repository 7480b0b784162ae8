// Package sharedlocks keeps the database's rows of mutexes and semaphores in line with the lock manager.
//
// The stored workflows stay the record of what this controller holds. A row is written before the status that has the grant, and deleted
// after the status that drops it. Each round compares the rows with the manager, so whatever an outage or a crash has left is put right.
package sharedlocks

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/internal/database"
)

const (
	// maxLocks is how many one transaction covers, beside those that their claims are for too.
	maxLocks     = 256
	roundTimeout = 10 * time.Second
	// roundTries lets a round outlast a connection that a restart has broken.
	roundTries = 3
	retryDelay = 50 * time.Millisecond
	// Patience is how long a reconcile waits for rounds. Then it goes on without an answer, and is woken for it.
	Patience = 500 * time.Millisecond
)

const (
	noDatabase = "it is in the database, and the controller's config map has no key synchronization"
	outage     = "the database of locks does not answer, or refuses this lock; the controller's log says why"
)

// Arbiter is the only writer of this controller's rows.
type Arbiter struct {
	// Tick is how often the locks are read that others hold or wait for. Neither Argo nor MySQL tells of a free slot.
	Tick time.Duration

	manager *locks.Manager
	// tables returns nil if there is no database. It may wait for a new one to be prepared.
	tables func(context.Context) *database.Locks
	log    logrus.FieldLogger
	wake   chan struct{}

	// own and contended are for the goroutine of Run alone.
	own       map[string]ownRows
	contended sets.Set[string]
	namesakes rate.Sometimes

	mu    sync.Mutex
	dirty sets.Set[string]
	// next is closed once the locks that are dirty now have had their round.
	next chan struct{}
	// busySince is when the rounds under way began, or zero.
	busySince time.Time
	// reachedAt is the time of the first poll since the start or an outage, or zero. surveyed is set by one that is strayGrace later.
	reachedAt time.Time
	surveyed  bool
}

// New returns an arbiter for a manager that is not yet in use.
func New(manager *locks.Manager, tables func(context.Context) *database.Locks, log logrus.FieldLogger) *Arbiter {
	a := &Arbiter{
		Tick: time.Second, manager: manager, tables: tables, log: log, wake: make(chan struct{}, 1), next: make(chan struct{}),
		own: map[string]ownRows{}, contended: sets.New[string](), dirty: sets.New[string](),
		namesakes: rate.Sometimes{Interval: time.Minute},
	}
	manager.SharedChanged = func(lock string) { a.Check(lock) }
	return a
}

// Check has locks take part in the next round. It never blocks.
func (a *Arbiter) Check(locks ...string) (done <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.dirty.Insert(locks...)
	select {
	case a.wake <- struct{}{}:
	default:
	}
	return a.next
}

// Await is Check, and reports whether the round was over before ctx. It does not wait for a database that is slow already.
func (a *Arbiter) Await(ctx context.Context, locks []string) bool {
	done := a.Check(locks...)
	a.mu.Lock()
	slow := !a.busySince.IsZero() && time.Since(a.busySince) > Patience
	a.mu.Unlock()
	if slow {
		return false
	}
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// Run works until ctx ends. The manager must know of every workflow by then, or rows that are in use would be taken for strays.
func (a *Arbiter) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { a.follow(ctx) })
	ticker := time.NewTicker(a.Tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			a.Check(a.contended.UnsortedList()...)
		case <-a.wake:
			a.settleDirty(ctx)
		}
	}
}

func (a *Arbiter) settleDirty(ctx context.Context) {
	a.mu.Lock()
	dirty, done := a.dirty, a.next
	a.dirty, a.next, a.busySince = sets.New[string](), make(chan struct{}), time.Now()
	a.mu.Unlock()
	if len(dirty) > 0 {
		tables := a.tables(ctx)
		var away error
		for batch := range slices.Chunk(sets.List(dirty), maxLocks) {
			if away == nil {
				away = a.settle(ctx, tables, batch)
			} else {
				a.fail(batch)
			}
		}
	}
	a.mu.Lock()
	a.busySince = time.Time{}
	a.mu.Unlock()
	close(done)
}

// settle gives locks their round. It returns an error only if the database is away.
func (a *Arbiter) settle(ctx context.Context, tables *database.Locks, names []string) error {
	if tables == nil {
		a.refuse(names, locks.Size{Known: true, Problem: noDatabase})
		a.contended.Delete(names...)
		return nil
	}
	names = slices.DeleteFunc(slices.Clone(names), func(lock string) bool {
		problem := nameProblem(lock)
		if problem != "" {
			a.refuse([]string{lock}, locks.Size{Known: true, Problem: problem})
		}
		return problem != ""
	})
	if len(names) == 0 {
		return nil
	}
	err := a.update(ctx, tables, names)
	switch refused := tables.Refused(err); {
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	case refused && len(names) > 1: // one lock must not stop the others
		return errors.Join(a.settle(ctx, tables, names[:len(names)/2]), a.settle(ctx, tables, names[len(names)/2:]))
	case refused:
		a.log.WithError(err).WithField("lock", names[0]).Warn("The database refuses a lock")
		a.fail(names)
		return nil
	}
	a.log.WithError(err).Debug("Cannot reach the database of locks")
	a.expectStrays()
	a.fail(names)
	return err
}

func (a *Arbiter) update(ctx context.Context, tables *database.Locks, names []string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	for try := 1; ; try++ {
		if err = a.updateOnce(ctx, tables, names); err == nil || try == roundTries || tables.Refused(err) {
			return err
		}
		select {
		case <-time.After(retryDelay):
		case <-ctx.Done():
			return err
		}
	}
}

func (a *Arbiter) updateOnce(ctx context.Context, tables *database.Locks, names []string) error {
	a.mu.Lock()
	r := &round{controller: tables.Settings().ControllerName, own: a.own, now: time.Now(), surveyed: a.surveyed}
	a.mu.Unlock()
	r.demands, r.claims = a.manager.Demands(names)
	maps.DeleteFunc(r.demands, func(lock string, _ locks.Demand) bool { return nameProblem(lock) != "" })
	// Such a claim is refused in the round of the lock that has the problem.
	r.claims = slices.DeleteFunc(r.claims, func(claim locks.Claim) bool {
		return slices.ContainsFunc(claim.Locks, func(lock string) bool { return nameProblem(lock) != "" })
	})
	var rows []string
	for lock := range r.demands {
		rows = append(rows, rowName(lock))
	}
	var last *plan
	err := tables.Update(ctx, rows, func(state *database.LockState) database.LockChanges {
		last = r.plan(state)
		maps.Copy(a.own, last.own) // the changes may land even if there is an error
		return last.changes
	})
	if err != nil {
		return err
	}
	if last.namesake {
		a.namesakes.Do(func() {
			a.log.WithField("controllerName", r.controller).Error("Another controller has this name in the database of locks; give each its own")
		})
	}
	for _, row := range last.changes.Delete {
		lock, _ := lockOf(row.Lock)
		delete(a.own[lock], row.Key)
	}
	for lock, view := range last.views {
		a.contended.Delete(lock)
		inUse := len(a.own[lock]) > 0
		if inUse && (view.Elsewhere.Held+len(view.Elsewhere.Waiting) > 0 || view.Size.Slots == 0) {
			a.contended.Insert(lock)
		}
		if !inUse {
			delete(a.own, lock)
		}
	}
	a.manager.Share(last.views, last.confirmed, last.refused)
	return nil
}

// fail has locks grant nothing until a later round succeeds. Their holders go on, and their waiters keep their places.
func (a *Arbiter) fail(names []string) {
	a.refuse(names, locks.Size{Known: true, Problem: outage, Passing: true})
	a.contended.Insert(names...)
}

// refuse gives locks no slots. So a claim gives back what it has taken of this controller's own, which others may be able to use.
func (a *Arbiter) refuse(names []string, size locks.Size) {
	views := map[string]locks.View{}
	for _, lock := range names {
		views[lock] = locks.View{Size: size}
	}
	_, claims := a.manager.Demands(names)
	claims = slices.DeleteFunc(claims, func(claim locks.Claim) bool {
		return !slices.ContainsFunc(claim.Locks, func(lock string) bool { return slices.Contains(names, lock) })
	})
	a.manager.Share(views, nil, claims)
}
