package chaos

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

// story writes a history, one stored version at a time.
type story struct {
	history []event
	plans   map[string]plan
	deleted map[string]bool
}

func (s *story) add(e event) {
	e.revision = uint64(len(s.history) + 1)
	s.history = append(s.history, e)
}

type storyWorkflow struct {
	*story
	state workflowState
}

func (s *story) start(k kind) *storyWorkflow {
	p := plan{name: string(k) + strconv.Itoa(len(s.plans)), kind: k}
	s.plans[p.name] = p
	w := &storyWorkflow{s, workflowState{name: p.name}}
	w.become(workflow.Running)
	return w
}

func (w *storyWorkflow) store(change func(*workflowState)) {
	w.state.nodes = slices.Clone(w.state.nodes)
	change(&w.state)
	w.add(event{workflow: new(w.state)})
}

func (w *storyWorkflow) become(phase workflow.Phase) {
	w.store(func(s *workflowState) { s.phase = phase })
}

func (w *storyWorkflow) hold(lock string) {
	w.store(func(s *workflowState) { s.holdings = []workflow.Holding{{Lock: lock, Holder: s.name}} })
}

func (w *storyWorkflow) vanish() { w.store(func(s *workflowState) { s.gone = true }) }

func (w *storyWorkflow) drop() {
	w.deleted[w.state.name] = true
	w.vanish()
}

type storyPod struct {
	owner *storyWorkflow
	state podState
}

func (w *storyWorkflow) create(attempt string) *storyPod {
	uid := strconv.Itoa(len(w.history))
	p := &storyPod{w, podState{name: "pod" + uid, uid: types.UID(uid), workflow: w.state.name, node: w.state.name + attempt}}
	return p.store(func(s *podState) { s.phase, s.hasFinalizer = corev1.PodPending, true })
}

func (p *storyPod) store(change func(*podState)) *storyPod {
	change(&p.state)
	p.owner.add(event{pod: new(p.state)})
	return p
}

func (p *storyPod) finish() *storyPod {
	return p.store(func(s *podState) { s.phase = outcome(s.node) })
}
func (p *storyPod) release() *storyPod { return p.store(func(s *podState) { s.hasFinalizer = false }) }
func (p *storyPod) collect()           { p.store(func(s *podState) { s.hasFinalizer, s.gone = false, true }) }

func (p *storyPod) recordAs(phase workflow.Phase) *storyPod {
	p.owner.store(func(s *workflowState) { s.nodes = append(s.nodes, nodeState{name: p.state.node, phase: phase}) })
	return p
}

func (p *storyPod) record() *storyPod { return p.recordAs(workflow.Phase(p.state.phase)) }

// runAll does for each attempt what a correct controller does.
func (w *storyWorkflow) runAll() *storyWorkflow {
	for _, attempt := range w.plans[w.state.name].attempts() {
		w.create(attempt).finish().record().release().collect()
	}
	return w
}

func (w *storyWorkflow) complete() *storyWorkflow {
	w.runAll().become(w.plans[w.state.name].phase())
	return w
}

// abandon ends a story that has made its point, and breaks no further rule.
func abandon(pods ...*storyPod) {
	for _, p := range pods {
		p.owner.drop()
		p.collect()
	}
}

func judgeStory(t *testing.T, tell func(*story)) findings {
	t.Helper()
	s := &story{plans: map[string]plan{}, deleted: map[string]bool{}}
	tell(s)
	slices.Reverse(s.history) // two watches deliver in no common order
	found, err := check(s.history, s.plans, s.deleted)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

const firstStep = "[0].first"

func TestACorrectHistoryPassesEveryCheck(t *testing.T) {
	found := judgeStory(t, func(s *story) {
		for _, k := range []kind{kindChain, kindLoop, kindFlaky, kindDoomed, kindSemaphore, kindMutex, kindSuspended} {
			s.start(k).complete().vanish()
		}
		w := s.start(kindCleanup).complete()
		w.store(func(s *workflowState) { s.deleting = true })
		w.create(cleanupInfix + "0").finish().record().release().collect()
		w.vanish()
		abandon(s.start(kindDropped).create(firstStep))
	})
	for _, what := range invariants {
		if found.checked[what] == 0 || len(found.violations[what]) > 0 {
			t.Errorf("%s: %d checks, with the violations %q", what, found.checked[what], found.violations[what])
		}
	}
}

func TestEachCheckCanFail(t *testing.T) {
	crowd := func(s *story, count int, k kind, attempt string) (pods []*storyPod) {
		for range count {
			pods = append(pods, s.start(k).create(attempt))
		}
		return pods
	}
	holders := func(lock string, count int) func(*story) {
		return func(s *story) {
			pods := crowd(s, count, kindChain, firstStep)
			for _, p := range pods {
				p.owner.hold(lock)
			}
			abandon(pods...)
		}
	}
	for words, wrong := range map[string]struct {
		breaks invariant
		tell   func(*story)
	}{
		"got a second pod": {onlyOnce, func(s *story) { abandon(s.start(kindChain).runAll().create(firstStep)) }},
		"had no finalizer": {storedFirst, func(s *story) { abandon(s.start(kindChain).create(firstStep).finish().release().record()) }},
		"still has its finalizer": {finalizersGo, func(s *story) {
			s.start(kindChain).create(firstStep).owner.drop()
		}},
		"is still held by": {finalizersGo, func(s *story) {
			s.start(kindCleanup).complete().store(func(s *workflowState) { s.deleting = true })
		}},
		"was Succeeded, and changed": {finishedStays, func(s *story) {
			s.start(kindChain).complete().store(func(s *workflowState) { s.nodes[0].content++ })
		}},
		`finished as: ""`: {finishedStays, func(s *story) {
			s.start(kindChain).complete().store(func(s *workflowState) { s.nodes = nil })
		}},
		"went from Succeeded": {finishedStays, func(s *story) { s.start(kindChain).complete().become(workflow.Failed) }},
		"the semaphore allows": {withinLimits, func(s *story) {
			abandon(crowd(s, semaphoreSlots+1, kindSemaphore, firstStep)...)
		}},
		"mutex-0 allows": {withinLimits, func(s *story) { abandon(crowd(s, 2, kindMutex, "[1].guarded")...) }},
		"the parallelism of": {withinLimits, func(s *story) {
			w := s.start(kindLoop)
			abandon(w.create("[1].item(0:0)"), w.create("[1].item(1:1)"), w.create("[1].item(2:2)"))
		}},
		"has 1 slots":            {withinLimits, holders("ns/Mutex/m", 2)},
		"has 3 slots":            {withinLimits, holders("ns/ConfigMap/map/key", semaphoreSlots+1)},
		"workflows were running": {withinLimits, func(s *story) { abandon(crowd(s, maxRunning+1, kindChain, firstStep)...) }},
		"should have none":       {endsAsIntended, func(s *story) { abandon(s.start(kindDoomed).create("[2].last")) }},
		`ended as "Error"`: {endsAsIntended, func(s *story) {
			abandon(s.start(kindChain).create(firstStep).finish().recordAs(workflow.Error))
		}},
		`its pod was "Pending"`: {endsAsIntended, func(s *story) {
			abandon(s.start(kindChain).create(firstStep).recordAs(workflow.Succeeded))
		}},
		`ended as "" and`:          {endsAsIntended, func(s *story) { s.start(kindChain).become(workflow.Succeeded) }},
		"ended as Error, not":      {endsAsIntended, func(s *story) { s.start(kindChain).runAll().become(workflow.Error) }},
		"vanished while":           {endsAsIntended, func(s *story) { s.start(kindChain).vanish() }},
		"went without its cleanup": {endsAsIntended, func(s *story) { s.start(kindCleanup).complete().drop() }},
		"is stuck":                 {endsAsIntended, func(s *story) { s.start(kindChain).runAll() }},
		"was never collected": {endsAsIntended, func(s *story) {
			s.start(kindChain).create(firstStep).finish().record().release().owner.drop()
		}},
	} {
		t.Run(words, func(t *testing.T) {
			found := judgeStory(t, wrong.tell).violations
			if !slices.Equal(slices.Collect(maps.Keys(found)), []invariant{wrong.breaks}) || !strings.Contains(found[wrong.breaks][0], words) {
				t.Errorf("violations = %q, want only of %q", found, wrong.breaks)
			}
		})
	}
}

func TestAFaultThatNeverHappenedFailsTheRun(t *testing.T) {
	counted := newTally(occurrences)
	for _, what := range occurrences[1:] {
		counted.add(what, 1)
	}
	if _, err := counted.table(); err == nil || err.Error() != "there were no "+string(occurrences[0]) {
		t.Errorf("error = %v", err)
	}
	counted.add(occurrences[0], 1)
	if _, err := counted.table(); err != nil {
		t.Error(err)
	}
}

func TestChurnTellsALeakFromAWarmUp(t *testing.T) {
	for want, at := range map[string]func(n float64) sample{
		"":                    func(n float64) sample { return sample{heap: 1e6 * min(n, 3*samplesPerPart), rss: 5e7, goroutines: 200} },
		"live heap, MB: grew": func(n float64) sample { return sample{heap: 1e7 + 1e4*n, rss: 5e7, goroutines: 200} },
		"RSS, MB: grew":       func(n float64) sample { return sample{heap: 1e7, rss: 5e7 + 1e5*n, goroutines: 200} },
		"goroutines: grew":    func(n float64) sample { return sample{heap: 1e7, rss: 5e7, goroutines: 200 + n/10} },
		"reports none":        func(float64) sample { return sample{heap: 1e7, goroutines: 200} },
	} {
		var samples []sample
		for n := range churnParts * samplesPerPart {
			samples = append(samples, at(float64(n)))
		}
		if _, err := flatness(samples); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}
