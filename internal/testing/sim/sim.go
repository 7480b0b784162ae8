// Package sim runs the whole controller, with its informers, clients and workers, under a schedule
// of events, faults and users' actions that a seed decides, and checks what docs/reliability.md promises.
//
// A schedule runs in a synctest bubble, so time is simulated. The controller stops at each API
// call, each key of a queue and each watch event. The scheduler makes one move, waits until
// every goroutine is blocked again, and picks the next. So a seed replays exactly.
package sim

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
)

const (
	// patience is how long after the last fault all work must have ended. The longest backoff is five minutes.
	patience = 30 * time.Minute
	// maxMoves ends a controller that works for ever without needing time to pass.
	maxMoves = 6000
)

// result is what came of one schedule.
type result struct {
	violation *violation
	counts    counts
	// endings describes each workflow's end, by name.
	endings map[string]string
	trace   string
}

// simulation is one schedule under way. Only the scheduler's goroutine touches it.
type simulation struct {
	scenario *scenario
	mix      faultMix
	random   *rand.Rand
	api      *kube.Server
	checker  *checker
	users    users
	// process is the running controller, and crashed are those before it.
	process *process
	crashed []*process
	// lateWrites were reported as failed, and are still to land.
	lateWrites []*call

	start time.Time
	// faultsStoppedAt is when the faults stopped, or zero.
	faultsStoppedAt time.Time
	step            int
	// moves are those that can be made now, and next is the first time at which another can.
	moves []move
	next  time.Time

	counts counts
	trace  *strings.Builder
}

type move struct {
	weight int
	play   func()
}

// simulate runs one schedule. Two must not run at once in a process: see fixJitter.
func simulate(t *testing.T, scenario *scenario, seed uint64, faulty, traced bool) (r result) {
	synctest.Test(t, func(*testing.T) {
		random := rand.New(rand.NewPCG(seed, 1))
		s := &simulation{scenario: scenario, mix: noFaults, random: random, api: kube.New(), start: time.Now(), counts: counts{}}
		if traced {
			s.trace = &strings.Builder{}
		}
		if faulty {
			s.mix = drawFaultMix(s.random)
			s.users.plan(s.random, s.mix.moves)
		}
		s.checker = newChecker(scenario, s.api, s.counts)
		s.checker.faultFree = !faulty
		s.api.Observe = s.observe
		s.install()
		s.boot()
		s.run()
		s.process.kill()
		for _, p := range append(s.crashed, s.process) {
			<-p.exited
		}
		r = result{violation: s.checker.violation, counts: s.counts, endings: s.checker.endings}
		if traced {
			r.trace = s.trace.String()
		}
	})
	return r
}

func (s *simulation) run() {
	for ; ; s.step++ {
		synctest.Wait()
		s.process.report(s)
		if s.checker.violation != nil {
			return
		}
		if s.faultsActive() && s.step >= s.mix.moves {
			s.stopFaults()
		}
		if s.faultsActive() && (s.actAsUser(false) || s.injectFault()) {
			continue
		}
		s.moves, s.next = s.moves[:0], time.Time{}
		s.offerSubmissions()
		s.offerCalls()
		s.offerEvents()
		s.offerKeys()
		s.offerCluster()
		if s.step > maxMoves {
			s.checker.fail(sameEnding, "the controller is still busy after %d moves", maxMoves)
		} else if len(s.moves) > 0 {
			s.pick()
		} else if s.waitOrEnd() {
			return
		}
	}
}

// waitOrEnd is called when no move is possible. It reports whether the schedule is over.
func (s *simulation) waitOrEnd() (over bool) {
	outstanding := s.checker.outstanding()
	if outstanding == nil && s.users.submitted < len(s.scenario.plans) {
		outstanding = violated(sameEnding, "the controller never gets to work")
	}
	switch {
	case s.faultsActive() && (outstanding == nil || s.next.IsZero() && s.process.working()):
		if !s.actAsUser(true) {
			s.stopFaults()
		}
	case s.faultsActive():
		s.wait(time.Minute)
	case outstanding == nil && len(s.lateWrites) == 0:
		return true
	case time.Since(s.faultsStoppedAt) >= patience:
		s.checker.violation = outstanding
		return true
	default:
		s.wait(patience)
	}
	return false
}

func (s *simulation) faultsActive() bool { return s.faultsStoppedAt.IsZero() }

func (s *simulation) stopFaults() {
	s.logf("the faults stop")
	s.faultsStoppedAt = time.Now()
	s.resumeAll()
}

func (s *simulation) offer(weight int, play func()) { s.moves = append(s.moves, move{weight, play}) }

// offerAct offers a move of one of the cluster's own actors, and traces it when it is made.
func (s *simulation) offerAct(weight int, act string, obj *kube.Object, play func()) {
	s.offer(weight, func() {
		s.logf("%s %s", act, obj.Name)
		play()
	})
}

// due reports whether a time has come. If not, the clock will stop at it.
func (s *simulation) due(at time.Time) bool {
	if !at.After(time.Now()) {
		return true
	}
	if s.next.IsZero() || at.Before(s.next) {
		s.next = at
	}
	return false
}

func (s *simulation) pick() {
	total := 0
	for _, m := range s.moves {
		total += m.weight
	}
	roll := s.random.IntN(total)
	for _, m := range s.moves {
		roll -= m.weight
		if roll < 0 {
			m.play()
			return
		}
	}
}

// wait lets time pass until there is something to do, which a timer inside the controller may bring about.
func (s *simulation) wait(limit time.Duration) {
	if !s.next.IsZero() {
		limit = min(limit, time.Until(s.next))
	}
	select {
	case <-s.process.activity:
	default:
	}
	select {
	case <-s.process.activity:
	case <-time.After(limit):
	}
}

func (s *simulation) observe(change kube.Change) {
	if s.trace != nil {
		s.logf("    %s", describeChange(change))
	}
	s.checker.observe(change)
}

func (s *simulation) logf(format string, args ...any) {
	if s.trace != nil {
		fmt.Fprintf(s.trace, "%4d %8.3fs  %s\n", s.step, time.Since(s.start).Seconds(), fmt.Sprintf(format, args...))
	}
}

// note counts something that happens, and traces it.
func (s *simulation) note(what event, subject any) {
	s.counts[what]++
	s.logf("%s: %v", what, subject)
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func oneIn(random *rand.Rand, n int) bool { return random.IntN(n) == 0 }
