package chaos

import (
	"maps"
	"slices"
	"testing"
)

func TestEachCheckOfTheDatabaseCanFail(t *testing.T) {
	const name, record = "w", "east Succeeded Succeeded 2"
	plans := map[string]plan{name: {name: name, kind: kindSemaphore, instance: "east", expires: true}}
	records := func(all ...string) map[string][]string { return map[string][]string{name: all} }
	for what, c := range map[string]struct {
		left   remains
		breaks []invariant
	}{
		"all is well":           {left: remains{records: records(record)}},
		"no record":             {remains{}, []invariant{allRecorded}},
		"two records":           {remains{records: records(record, record)}, []invariant{allRecorded}},
		"a record with no pods": {remains{records: records("east Succeeded Succeeded 0")}, []invariant{allRecorded}},
		"the other's record":    {remains{records: records("west Succeeded Succeeded 2")}, []invariant{allRecorded}},
		"a workflow that stays": {remains{records: records(record), workflows: []string{name}}, []invariant{ttlHolds}},
		"a row that stays":      {remains{records: records(record), lockRows: []string{"row"}}, []invariant{noRowLeft}},
	} {
		if found := c.left.check(plans).violations; !slices.Equal(slices.Collect(maps.Keys(found)), c.breaks) {
			t.Errorf("%s: violations = %q, want only of %q", what, found, c.breaks)
		}
	}
}

func TestLocksAreCountedAcrossInstances(t *testing.T) {
	const guarded = "[1].guarded"
	for what, c := range map[string]struct {
		kind      kind
		attempt   string
		instances []string
		shared    map[occurrence]int
		violated  bool
	}{
		"one fills the semaphore":   {kindSemaphore, firstStep, []string{"east", "east", "east"}, nil, false},
		"both fill the semaphore":   {kindSemaphore, firstStep, []string{"east", "west", "east"}, map[occurrence]int{semaphoreShared: 2}, false},
		"both exceed the semaphore": {kindSemaphore, firstStep, []string{"east", "east", "east", "west"}, map[occurrence]int{semaphoreShared: 1}, true},
		"both have the mutex":       {kindMutex, guarded, []string{"east", "west"}, map[occurrence]int{mutexPassed: 1}, true},
	} {
		found := judgeStory(t, func(s *story) {
			var pods []*storyPod
			for _, instance := range c.instances {
				w := s.start(c.kind)
				s.plans[w.state.name] = plan{name: w.state.name, kind: c.kind, instance: instance}
				pods = append(pods, w.create(c.attempt))
			}
			abandon(pods...)
		})
		if !maps.Equal(found.shared, c.shared) || (len(found.violations[withinLimits]) > 0) != c.violated {
			t.Errorf("%s: signs of sharing = %v, violations = %q", what, found.shared, found.violations)
		}
	}
}
