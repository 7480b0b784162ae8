package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/internal/testing/dbtest"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	behindSharedSemaphore = oneStep + "\n  synchronization: {semaphores: [{database: {key: gpus}, namespace: all}]}"
	behindSharedMutex     = oneStep + "\n  synchronization: {mutexes: [{name: door, namespace: all, database: true}]}"
	lockHolders           = "select controller from sync_state where held"
	lockRows              = "select controller from sync_state"
)

func sharingAll(o *Options) { o.SharedLockNamespaces = []string{"all"} }

// sharing starts a controller of that name in a world, with the backend's locks. It never polls.
func (b *backend) sharing(w *world, name string, changes ...func(*instance)) *instance {
	w.Helper()
	w.storeSecret(b.database)
	w.configure(map[string]string{"synchronization": b.database.Connection() + "pollSeconds: 3600\ncontrollerName: " + name})
	c := w.prepare(sharingAll)
	c.locks.Arbiter.Tick = 50 * time.Millisecond
	for _, change := range changes {
		change(c)
	}
	c.launch()
	w.await("the controller to be ready", c.Ready)
	return c.awaitDatabases(true)
}

func TestInstancesShareASemaphoreByPriority(t *testing.T) {
	t.Parallel()
	onServers(t, func(east *world, b *backend) {
		west := worldOn(east.T, sharedPlane)
		inEast, inWest := b.sharing(east, "east"), b.sharing(west, "west")
		east.submit("early", behindSharedSemaphore)
		east.contains(east.ends("early", workflow.Error).Status.Message, `no row "all/gpus"`)
		b.execute("insert into sync_limit values ('all/gpus', 2)")
		east.submit("a", behindSharedSemaphore)
		inEast.onlyRunning("a")
		west.submit("b", behindSharedSemaphore)
		inWest.onlyRunning("b")

		east.submit("low", behindSharedSemaphore)
		west.submit("high", atPriority(behindSharedSemaphore, 5))
		east.awaitQueued("Waiting for all/Database/gpus lock", "low")
		west.awaitQueued("Waiting for all/Database/gpus lock", "high")
		b.await(lockRows, "east east west west")
		east.drive("a")
		inWest.onlyRunning("b", "high")
		inEast.onlyRunning()

		west.remove("b")
		inEast.onlyRunning("low")
		east.drive("low")
		west.drive("high")
		b.await(lockRows, "")
	})
}

func TestFreeSlotIsHandedOnByNotification(t *testing.T) {
	t.Parallel()
	dbtest.Need(t, dbserver.PostgreSQL)
	east := worldOn(t, sharedPlane)
	west, b := worldOn(t, sharedPlane), east.use(dbtest.Database(t, dbserver.PostgreSQL))
	inEast := b.sharing(east, "east")
	inWest := b.sharing(west, "west", func(c *instance) { c.locks.Arbiter.Tick = time.Hour })
	east.submit("holder", behindSharedMutex)
	inEast.onlyRunning("holder")
	west.submit("waiter", behindSharedMutex)
	west.awaitQueued("Waiting for", "waiter")
	b.await("select count(*) from pg_stat_activity where datname = current_database() and query like 'listen%'", "2")
	east.drive("holder")
	inWest.onlyRunning("waiter")
}

func TestArgosRowsAreRespected(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		c := b.sharing(w, "tiphys")
		b.execute("insert into sync_state (name, workflowkey, controller, held, priority, time) values " +
			"('mtx/all/door', 'x/holder', 'argo', true, 0, '2020-01-01'), ('mtx/all/door', 'x/waiter', 'dead', false, 9, '2020-01-01')")
		w.submit("wf", behindSharedMutex)
		w.awaitQueued("Waiting for", "wf")
		c.onlyRunning()
		b.execute("delete from sync_state where controller = 'argo'")
		c.onlyRunning("wf")
		b.await("select workflowkey from sync_state where held", w.namespace+"/wf")
		w.drive("wf")
		b.await(lockRows, "dead")
	})
}

func TestSlotOutlivesAnOutageAndNotItsWorkflow(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		first := b.sharing(w, "here")
		w.submit("holder", behindSharedMutex)
		first.onlyRunning("holder")
		mend := b.fail()
		w.submit("waiter", behindSharedMutex)
		w.submit("local", behindMutex)
		w.drive("local")
		w.drive("holder")
		w.awaitQueued("Waiting for", "waiter")
		first.onlyRunning()
		first.stop()

		b.await("select workflowkey from sync_state", w.namespace+"/holder")
		mend()
		second := b.sharing(w, "here")
		second.onlyRunning("waiter")
		second.stop()
		third := b.sharing(w, "here")
		w.submit("last", behindSharedMutex)
		w.awaitQueued("Waiting for", "last")
		third.onlyRunning("waiter")
		w.drive("waiter")
		w.drive("last")
		b.await(lockRows, "")
	})
}

func TestStepsTakeTurnsAtASharedLock(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, b *backend) {
		c := b.sharing(w, "here")
		b.execute("insert into sync_limit values ('" + w.namespace + "/gpus', 2)")
		w.submit("wf", loopOf(5)+"\n    synchronization: {semaphores: [{database: {key: gpus}}]}")
		w.awaitPods("wf", 2)
		b.await(lockRows, "here here here here here")
		c.awaitIdle("workflow")
		if holders, pods := b.column(lockHolders), len(w.podsOf("wf")); holders != "here here" || pods != 2 {
			w.Errorf("%d pods run, for the rows of %s", pods, holders)
		}
		w.drive("wf")
		b.await(lockRows, "")
	})
}

func TestNamesakesKeepTheirRows(t *testing.T) {
	t.Parallel()
	dbtest.Need(t, dbserver.PostgreSQL)
	w := worldOn(t, sharedPlane)
	b := w.use(dbtest.Database(t, dbserver.PostgreSQL))
	w.configure(map[string]string{"synchronization": b.database.Connection() + "pollSeconds: 1"})
	c := b.start(sharingAll)
	row := 0
	w.await("a row that is not taken for a stray", func() bool {
		row++
		b.execute(fmt.Sprintf("insert into sync_state values ('mtx/all/other', 'x/%d', '', true, 0, now())", row))
		return slices.ContainsFunc(c.logs.AllEntries(), func(e *logrus.Entry) bool { return strings.Contains(e.Message, "has this name") })
	})
	b.execute("insert into sync_state values ('mtx/all/door', 'x/namesake', '', true, 0, now())")
	w.submit("wf", behindSharedMutex)
	w.awaitQueued("Waiting for", "wf")
	b.await("select count(*) from sync_state where workflowkey = 'x/1'", "0")
	b.await("select workflowkey from sync_state where held and name = 'mtx/all/door'", "x/namesake")
	c.onlyRunning()
}

func TestSharedLockWithNoDatabaseSaysSo(t *testing.T) {
	w := newWorld(t)
	w.start(sharingAll)
	w.submit("wf", behindSharedMutex)
	w.contains(w.ends("wf", workflow.Error).Status.Message, "no key synchronization")
}
