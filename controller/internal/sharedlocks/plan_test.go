package sharedlocks

import (
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/internal/database"
)

func TestWhatBecomesOfARowThatNoWorkflowAccountsFor(t *testing.T) {
	const name = database.MutexPrefix + "team/door"
	lock, _ := lockOf(name)
	for what, test := range map[string]struct {
		controller                       string
		surveyed, held, heldLater, stays bool
	}{
		"a holder from before the start":   {controller: "us", held: true, heldLater: true},
		"a waiter from before the start":   {controller: "us"},
		"a late waiter":                    {controller: "us", surveyed: true},
		"a late holder":                    {controller: "us", surveyed: true, held: true, heldLater: true, stays: true},
		"a late waiter that comes to hold": {controller: "us", surveyed: true, heldLater: true, stays: true},
		"another controller's holder":      {controller: "them", held: true, heldLater: true, stays: true},
	} {
		r := &round{controller: "us", demands: map[string]locks.Demand{lock: {}}, now: time.Now(), surveyed: test.surveyed}
		planFor := func(held bool) *plan {
			row := database.LockRow{Lock: name, Key: "team/w", Controller: test.controller, Held: held}
			return r.plan(&database.LockState{Rows: map[string][]database.LockRow{name: {row}}})
		}
		first := planFor(test.held)
		if len(first.changes.Delete) > 0 || (first.views[lock].Elsewhere.Held == 1) != test.held {
			t.Errorf("%s is not counted during its grace", what)
		}
		r.own, r.now = first.own, r.now.Add(strayGrace)
		if deleted := planFor(test.heldLater).changes.Delete; (len(deleted) == 0) != test.stays {
			t.Errorf("%s: deleted %v", what, deleted)
		}
	}
}
