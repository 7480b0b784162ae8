package chaos

import (
	"errors"
	"fmt"
	"sync"
)

// occurrence is a fault, or a sign that one took effect. Each is counted where it is seen, not where it is ordered.
type occurrence string

const (
	leadersKilled     occurrence = "leaders killed between a write and its reply"
	leadersStopped    occurrence = "leaders that handed over on SIGTERM"
	leadersFrozen     occurrence = "leaders frozen until another had taken over"
	leasesLost        occurrence = "leaders that lost the lease and exited"
	failovers         occurrence = "changes of the lease's holder"
	outages           occurrence = "outages of the API server"
	callsCut          occurrence = "calls refused or left unanswered"
	watchesDelayed    occurrence = "watches held up with events waiting"
	versionsExpired   occurrence = "watches answered with 410 Expired"
	relists           occurrence = "lists that followed a 410"
	podsDeletedEarly  occurrence = "pods deleted as they finished, before their release"
	deletedUnseen     occurrence = "workflows deleted while no controller ran"
	versionsOffloaded occurrence = "stored versions with nodes in segments"

	holdersKilled   occurrence = "instances killed while they held a slot"
	databaseCrashes occurrence = "crashes of the database"
	endedInOutage   occurrence = "workflows that ended while the database was down"
	semaphoreShared occurrence = "times that pods of both shared the semaphore"
	mutexPassed     occurrence = "times that the mutex passed to the other instance"
)

var occurrences = []occurrence{
	leadersKilled, leadersStopped, leadersFrozen, leasesLost, failovers, outages, callsCut,
	watchesDelayed, versionsExpired, relists, podsDeletedEarly, deletedUnseen, versionsOffloaded,
}

var sharedOccurrences = []occurrence{holdersKilled, databaseCrashes, endedInOutage, semaphoreShared, mutexPassed}

type tally struct {
	expected []occurrence
	mu       sync.Mutex
	counts   map[occurrence]int
}

func newTally(expected []occurrence) *tally {
	return &tally{expected: expected, counts: map[occurrence]int{}}
}

func (t *tally) add(what occurrence, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what] += n
}

func (t *tally) count(what occurrence) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[what]
}

// table returns an error too for each fault that never happened, since the run then proves nothing about it.
func (t *tally) table() (table string, err error) {
	table = fmt.Sprintf("%-52s %8s\n", "Fault", "times")
	for _, what := range t.expected {
		table += fmt.Sprintf("%-52s %8d\n", what, t.count(what))
		if t.count(what) == 0 {
			err = errors.Join(err, fmt.Errorf("there were no %s", what))
		}
	}
	return table, err
}
