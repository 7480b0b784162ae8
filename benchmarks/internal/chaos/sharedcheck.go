package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	allRecorded invariant = "every workflow has its record in the archive"
	ttlHolds    invariant = "a TTL of 0 removes its workflow"
	noRowLeft   invariant = "no holder or waiter is left in the database"
)

var databaseInvariants = []invariant{allRecorded, ttlHolds, noRowLeft}

// remains is what is left of a run once its workflows have ended.
type remains struct {
	// records describes each in the archive, by its workflow's name.
	records   map[string][]string
	lockRows  []string
	workflows []string
}

// checkEnd gives the instances time to catch up with the workflows' ends, and judges what is left.
func (s *sharedRun) checkEnd(ctx context.Context) findings {
	submitted := s.submitted()
	_ = s.settle(ctx, func(c snapshot) bool { return c.idle(submitted) }) // The findings tell of a standstill.
	s.userMu.Lock()
	plans := maps.Clone(s.plans)
	s.userMu.Unlock()
	var found findings
	_ = s.await(ctx, "the database to catch up", func() bool {
		left, err := s.readRemains(ctx)
		if found = left.check(plans); err != nil {
			found.require(allRecorded, false, "read the database: %v", err)
		}
		return len(found.violations) == 0
	})
	return found
}

func (s *sharedRun) readRemains(ctx context.Context) (left remains, err error) {
	left.records = map[string][]string{}
	left.workflows = s.selectWorkflows(func(*workflowState) bool { return true })
	const records = `select name, concat_ws(' ', instanceid, phase, workflow #>> '{status,phase}',
		(select count(*) from jsonb_each(workflow #> '{status,nodes}') where value ->> 'type' = 'Pod')) from ` + rig.RecordTable
	for _, db := range s.databases {
		err = errors.Join(err,
			eachPair(ctx, db, records, func(name, record string) { left.records[name] = append(left.records[name], record) }),
			eachPair(ctx, db, "select name, workflowkey from sync_state", func(lock, key string) {
				left.lockRows = append(left.lockRows, key+" in "+lock)
			}))
	}
	return left, err
}

func eachPair(ctx context.Context, db *rig.Database, query string, visit func(first, second string)) error {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err has the same error
	for rows.Next() {
		var first, second string
		if err := rows.Scan(&first, &second); err != nil {
			return err
		}
		visit(first, second)
	}
	return rows.Err()
}

func (left remains) check(plans map[string]plan) findings {
	found := newFindings()
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		p := plans[name]
		want := fmt.Sprintf("%s %s %[2]s %d", p.instance, workflow.Succeeded, len(p.attempts()))
		found.require(allRecorded, slices.Equal(left.records[name], []string{want}),
			"workflow %s has the records %q (instance, phase, stored phase, pods), and should have %q", name, left.records[name], want)
		if p.expires {
			found.require(ttlHolds, !slices.Contains(left.workflows, name), "workflow %s still exists", name)
		}
	}
	found.require(noRowLeft, len(left.lockRows) == 0, "sync_state has %v", left.lockRows)
	return found
}

// countSharing takes a pod that starts under a lock of the database, and all that then run under it.
func (c *checker) countSharing(lock string, pod *podState, inside []*podState) {
	instance := c.plans[pod.workflow].instance
	last := c.lastUser[lock]
	c.lastUser[lock] = instance
	mixed := slices.ContainsFunc(inside, func(other *podState) bool { return c.plans[other.workflow].instance != instance })
	switch {
	case lock == sharedMutex && last != "" && last != instance:
		c.shared[mutexPassed]++
	case mixed && lock != sharedMutex:
		c.shared[semaphoreShared]++
	}
}
