package database

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/internal/testing/dbtest"
)

const semaphore = SemaphorePrefix + "team/gpus"

func locksOf(t *testing.T, database *dbserver.Database, controller string) *Locks {
	t.Helper()
	settings := settingsOf(t, database).Synchronization
	settings.ControllerName = controller
	locks := connect(t, database).Locks(settings)
	must(t, locks.Prepare(t.Context()))
	return locks
}

func TestControllersThatRaceKeepALimit(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		database := dbtest.Database(t, kind)
		var controllers []*Locks
		for i := range 6 {
			controllers = append(controllers, locksOf(t, database, fmt.Sprint("c", i)))
		}
		db := controllers[0].db
		execute(t, db, "insert into sync_limit values ('team/gpus', 2)")
		for round := range 5 {
			var racing, inTransaction sync.WaitGroup
			inTransaction.Add(len(controllers))
			for _, locks := range controllers {
				racing.Go(func() {
					readings := 0
					err := locks.Update(t.Context(), []string{semaphore}, func(state *LockState) LockChanges {
						if readings++; readings == 2 { // all have found it free
							inTransaction.Done()
							inTransaction.Wait()
						}
						if readings > 1 && len(state.Rows[semaphore]) >= state.Limits[semaphore] {
							return LockChanges{}
						}
						return LockChanges{Put: []LockRow{{Lock: semaphore, Key: "team/w", Held: true, Created: noon}}}
					})
					if db.Refused(err) {
						t.Error(err)
					}
				})
			}
			racing.Wait()
			if held := number(t, db, "select count(*) from sync_state where held"); held < 1 || held > 2 {
				t.Fatalf("round %d: %d hold a semaphore of 2", round, held)
			}
			execute(t, db, "delete from sync_state")
		}
	})
}

func TestOnlyControllersWithAHeartbeatAreActive(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		locks := locksOf(t, dbtest.Database(t, kind), "here")
		execute(t, locks.db, "insert into sync_controller values ('gone', '2020-01-01'), ('here', '2020-01-01')")
		must(t, locks.Heartbeat(t.Context()))
		var active map[string]bool
		must(t, locks.Update(t.Context(), []string{semaphore}, func(state *LockState) LockChanges {
			active = state.Active
			return LockChanges{}
		}))
		if fmt.Sprint(active) != "map[here:true]" {
			t.Errorf("active: %v", active)
		}
	})
}

func TestFreedSlotIsAnnounced(t *testing.T) {
	t.Parallel()
	dbtest.Need(t, dbserver.PostgreSQL)
	database := dbtest.Database(t, dbserver.PostgreSQL)
	holder, waiter := locksOf(t, database, "holder"), locksOf(t, database, "waiter")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	release := func() {
		changes := LockChanges{Delete: []LockRow{{Lock: semaphore, Key: "team/w"}}}
		must(t, holder.Update(ctx, []string{semaphore}, func(*LockState) LockChanges { return changes }))
	}
	var freed string
	err := waiter.Listen(ctx, release, func(lock string) {
		freed = lock
		cancel()
	})
	if freed != semaphore {
		t.Errorf("heard of %q before %v", freed, err)
	}
}
