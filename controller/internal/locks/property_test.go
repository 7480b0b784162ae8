package locks

import (
	"cmp"
	"flag"
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// TestMain fixes the seed. To explore, run with -rapid.seed=0 -rapid.checks=100000.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// The limits on running workflows are modelled as locks of these names.
const everywhere, inNamespace = "all", "in "

var (
	allLocks   = []string{"ns/ConfigMap/sizes/a", "ns/Mutex/b", "ns/ConfigMap/sizes/c", "ns/Mutex/d"}
	namespaces = []string{"east", "west"}
)

// record is a stored version of a workflow.
type record struct {
	version   int
	suspended bool
	// held and done are keyed by node ID, or "" for the workflow, which runs while it is in held.
	held, done map[string]bool
}

func (r record) next() record {
	return record{r.version + 1, r.suspended, maps.Clone(r.held), maps.Clone(r.done)}
}

type subject struct {
	Workflow
	// wants lists the workflow's request, and then those of its nodes.
	wants  []facts.LockRequest
	stored record
	// late is a write whose reply was lost, and which may yet land.
	late *record
	// due is set while the controller owes it a reconcile.
	due bool
}

func (s *subject) requests(r record) []facts.LockRequest {
	return slices.DeleteFunc(slices.Clone(s.wants), func(c facts.LockRequest) bool {
		return r.suspended || r.held[c.NodeID] || r.done[c.NodeID] || c.NodeID != "" && !r.held[""]
	})
}

// needs is a request's locks and limits.
func (s *subject) needs(c facts.LockRequest) []string {
	if c.NodeID != "" {
		return c.Locks
	}
	return slices.Concat(c.Locks, []string{everywhere, inNamespace + s.Name.Namespace})
}

func (s *subject) state(decided record) State {
	state := State{
		Workflow: s.Workflow, Version: strconv.Itoa(s.stored.version), Running: s.stored.held[""],
		Held: map[string]Holding{}, Requests: s.requests(decided),
	}
	for _, c := range s.wants {
		if s.stored.held[c.NodeID] {
			state.Held[c.NodeID] = Holding{Locks: c.Locks, Encloses: c.NodeID == ""}
		} else if decided.held[c.NodeID] {
			state.Taken = append(state.Taken, c.NodeID)
		}
	}
	return state
}

// model plays the controller, the API server and the users.
type model struct {
	*rig
	subjects []*subject
	made     int
	limits   map[string]int
	// ceilings allow for those who got their slots before a shrink.
	ceilings map[string]int
}

func newModel(t *rapid.T) *model {
	m := &model{rig: newRig(), limits: map[string]int{allLocks[1]: 1, allLocks[3]: 1}, ceilings: map[string]int{}}
	m.drawLimits(t, 0)
	return m
}

func (m *model) drawLimits(t *rapid.T, fewest int) {
	for _, lock := range []string{allLocks[0], allLocks[2]} {
		m.limits[lock] = rapid.IntRange(fewest, 3).Draw(t, lock)
	}
	limit := rapid.SampledFrom([]int{1, 2, 4, 1000})
	m.limits[everywhere] = limit.Draw(t, everywhere)
	for _, namespace := range namespaces {
		m.limits[inNamespace+namespace] = limit.Draw(t, namespace)
	}
	m.applyLimits()
}

func (m *model) applyLimits() {
	for name, limit := range m.limits {
		m.ceilings[name] = max(m.ceilings[name], limit)
	}
	m.SetParallelism(m.limits[everywhere], m.limits[inNamespace+"east"])
	m.SetNamespaceLimits(map[string]int{"west": m.limits[inNamespace+"west"]})
	m.resize(allLocks[0], m.limits[allLocks[0]])
	m.resize(allLocks[2], m.limits[allLocks[2]])
}

func (m *model) add(t *rapid.T, wants ...facts.LockRequest) {
	m.made++
	s := &subject{Workflow: named(strconv.Itoa(m.made)), wants: wants, due: true, stored: record{held: map[string]bool{}, done: map[string]bool{}}}
	s.Name.Namespace = rapid.SampledFrom(namespaces).Draw(t, "namespace")
	s.Priority, s.Created = rapid.Int32Range(-1, 1).Draw(t, "priority"), int64(m.made)
	m.subjects = append(m.subjects, s)
}

// submit gives nodes only locks that come after their workflow's, so that any deadlock is the manager's fault.
func (m *model) submit(t *rapid.T) {
	some := func(of []string) []string {
		return slices.DeleteFunc(slices.Clone(of), func(string) bool { return rapid.Bool().Draw(t, "skip") })
	}
	split := rapid.IntRange(0, len(allLocks)).Draw(t, "split")
	wants := []facts.LockRequest{{Locks: some(allLocks[:split])}}
	for i := range rapid.IntRange(0, 3).Draw(t, "nodes") {
		if locks := some(allLocks[split:]); len(locks) > 0 {
			wants = append(wants, facts.LockRequest{NodeID: strconv.Itoa(i), Locks: locks})
		}
	}
	m.add(t, wants...)
}

// reconcile takes what is granted, ends the holders in finish, and stores that unless the write is to be late.
func (m *model) reconcile(s *subject, late bool, finish ...string) {
	s.due = false
	next := s.stored.next()
	for _, node := range finish {
		delete(next.held, node)
		next.done[node] = true
	}
	for range 2 { // the workflow, and then its nodes
		requests := s.requests(next)
		for i, reply := range m.Ask(s.Workflow, requests) {
			if reply.Granted {
				next.held[requests[i].NodeID] = true
			}
		}
	}
	switch {
	case maps.Equal(next.held, s.stored.held) && len(finish) == 0:
	case late:
		s.late, s.due = &next, true
	default:
		s.stored = next
	}
	m.Settle(s.state(next))
}

func (m *model) land(s *subject) {
	if s.late != nil && s.late.version == s.stored.version+1 {
		s.stored, s.due = *s.late, true
	}
	s.late = nil
}

// finishable lists a workflow's nodes that hold locks, or the workflow once all of them are done.
func (s *subject) finishable() (nodes []string) {
	for _, c := range s.wants {
		if s.stored.held[c.NodeID] && (c.NodeID != "" || len(s.stored.done) == len(s.wants)-1) {
			nodes = append(nodes, c.NodeID)
		}
	}
	return nodes
}

// rest runs the reconciles that are due, and no others: nothing polls.
func (m *model) rest() {
	for busy := true; busy; {
		busy = false
		for _, s := range m.subjects {
			m.land(s)
			if s.due || slices.Contains(m.woken, s.Name.Name) {
				m.woken = slices.DeleteFunc(m.woken, func(name string) bool { return name == s.Name.Name })
				m.reconcile(s, false)
				busy = true
			}
		}
	}
}

func (m *model) restart() {
	m.rig = newRig()
	m.applyLimits()
	var states []State
	for _, s := range m.subjects {
		m.land(s)
		s.due = true
		states = append(states, s.state(s.stored))
	}
	m.Settle(states...)
}

func (m *model) used() map[string]int {
	used := map[string]int{}
	for _, s := range m.subjects {
		for _, c := range s.wants {
			if s.stored.held[c.NodeID] {
				for _, name := range s.needs(c) {
					used[name]++
				}
			}
		}
	}
	return used
}

func (m *model) inOrder() []*subject {
	return slices.SortedFunc(slices.Values(m.subjects), func(a, b *subject) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Created, b.Created))
	})
}

func (m *model) checkLimits(t *rapid.T) {
	for name, used := range m.used() {
		if used > m.ceilings[name] {
			t.Fatalf("%d hold %s, whose limit is %d", used, name, m.ceilings[name])
		}
	}
}

// checkNoneIdles allows each request of several locks to keep one slot of each from those behind it.
func (m *model) checkNoneIdles(t *rapid.T) {
	m.rest()
	m.checkLimits(t)
	spoken := m.used()
	for name, limit := range m.limits {
		m.ceilings[name] = max(limit, spoken[name])
	}
	for _, s := range m.inOrder() {
		for _, c := range s.requests(s.stored) {
			if !slices.ContainsFunc(s.needs(c), func(name string) bool { return spoken[name] >= m.limits[name] }) {
				t.Fatalf("%s waits for %v although there is room", s.Name, c)
			}
			if len(c.Locks) > 1 {
				for _, lock := range c.Locks {
					spoken[lock]++
				}
			}
		}
	}
}

func (m *model) drain(t *rapid.T) {
	m.drawLimits(t, 1)
	for _, s := range m.subjects {
		s.stored, s.due = s.stored.next(), true
		s.stored.suspended = false
	}
	for {
		m.checkNoneIdles(t)
		i := slices.IndexFunc(m.subjects, func(s *subject) bool { return len(s.finishable()) > 0 })
		if i < 0 {
			break
		}
		m.reconcile(m.subjects[i], false, m.subjects[i].finishable()[0])
	}
	for _, s := range m.subjects {
		if !s.stored.done[""] {
			t.Fatalf("deadlock: %s waits for %v", s.Name, s.requests(s.stored))
		}
	}
	if left := len(m.owners) + len(m.locks) + len(m.gates) + len(m.lines) + len(m.withheld) + len(m.retained); left > 0 {
		t.Fatalf("%d things are left over: %+v", left, m.Manager)
	}
}

func TestLimitsHoldNoSlotIdlesAndEverythingEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		for range rapid.IntRange(1, 8).Draw(t, "workflows") {
			m.submit(t)
		}
		withOne := func(act func(t *rapid.T, s *subject)) func(*rapid.T) {
			return func(t *rapid.T) {
				if len(m.subjects) > 0 {
					act(t, m.subjects[rapid.IntRange(0, len(m.subjects)-1).Draw(t, "workflow")])
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"":        m.checkLimits,
			"submit":  m.submit,
			"rest":    m.checkNoneIdles,
			"resize":  func(t *rapid.T) { m.drawLimits(t, 0) },
			"restart": func(*rapid.T) { m.restart() },
			"pass":    withOne(func(t *rapid.T, s *subject) { m.reconcile(s, rapid.Bool().Draw(t, "late")) }),
			"land":    withOne(func(_ *rapid.T, s *subject) { m.land(s) }),
			"finish":  withOne(func(t *rapid.T, s *subject) { m.reconcile(s, rapid.Bool().Draw(t, "late"), s.finishable()...) }),
			"edit": withOne(func(t *rapid.T, s *subject) {
				s.stored, s.due = s.stored.next(), true
				s.stored.suspended, s.Priority = rapid.Bool().Draw(t, "suspended"), rapid.Int32Range(-1, 1).Draw(t, "priority")
			}),
			"delete": withOne(func(_ *rapid.T, s *subject) {
				m.subjects = slices.DeleteFunc(m.subjects, func(other *subject) bool { return other == s })
				m.Forget(s.Name)
			}),
		})
		m.drain(t)
	})
}

// With one lock at most to a request, the right answer is to go down the queue and admit whoever fits.
func TestSlotsGoInOrderOfPriorityAndAge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		for range rapid.IntRange(1, 30).Draw(t, "workflows") {
			m.add(t, facts.LockRequest{Locks: rapid.SliceOfN(rapid.SampledFrom(allLocks), 0, 1).Draw(t, "locks")})
		}
		for m.restart(); ; {
			used, want := m.used(), map[string]bool{}
			for _, s := range m.inOrder() {
				needs := s.needs(s.wants[0])
				if len(s.requests(s.stored)) > 0 && !slices.ContainsFunc(needs, func(name string) bool { return used[name] >= m.limits[name] }) {
					want[s.Name.Name] = true
					for _, name := range needs {
						used[name]++
					}
				}
			}
			var running []*subject
			for _, s := range rapid.Permutation(m.subjects).Draw(t, "order of reconciles") {
				should := s.stored.held[""] || want[s.Name.Name]
				if m.reconcile(s, false); s.stored.held[""] != should {
					t.Fatalf("%s runs: %t; those to start were %v", s.Name, !should, want)
				}
				if should {
					running = append(running, s)
				}
			}
			if len(running) == 0 {
				return
			}
			m.reconcile(running[0], false, "")
		}
	})
}
