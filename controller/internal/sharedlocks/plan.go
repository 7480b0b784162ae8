package sharedlocks

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/workflow"
)

// strayGrace is how long a row in this controller's name that it knows nothing of counts as another's. Then it is deleted.
// A former leader has left it, whose write of the grant may still be on its way.
const strayGrace = 5 * time.Second

// rowName returns the name of a lock's rows.
func rowName(lock string) string {
	name := workflow.ParseLockName(lock)
	if name.IsMutex() {
		return database.MutexPrefix + name.Namespace + "/" + name.Name
	}
	return database.SemaphorePrefix + name.Namespace + "/" + name.Name
}

// lockOf is the inverse of rowName. It reports false for a name that no lock has.
func lockOf(row string) (string, bool) {
	name := workflow.LockName{Kind: workflow.LockKindDatabase}
	prefix, rest, _ := strings.Cut(row, "/")
	if prefix+"/" == database.MutexPrefix {
		name.Kind = workflow.LockKindDatabaseMutex
	}
	name.Namespace, name.Name, _ = strings.Cut(rest, "/")
	return name.String(), rowName(name.String()) == row
}

// nameProblem says why the database could not store a lock's name, or returns "".
func nameProblem(lock string) string {
	switch row := rowName(lock); {
	case utf8.RuneCountInString(row) > database.MaxLockName:
		return fmt.Sprintf("its name in the database would have more than %d characters", database.MaxLockName)
	case strings.ContainsRune(row, 0):
		return "its name has a NUL, which the database cannot store"
	}
	return ""
}

func rowOf(lock string, party locks.Party, held bool) database.LockRow {
	key := party.Name.String()
	if party.Node != "" {
		key += "/" + party.Node
	}
	return database.LockRow{Lock: rowName(lock), Key: key, Held: held, Priority: party.Priority, Created: time.Unix(party.Created, 0)}
}

// ownRows has the rows of one lock in this controller's name, by key.
type ownRows map[string]ownRow

type ownRow struct {
	// due is the time from which the row is deleted if nobody wants it.
	due time.Time
	// late marks a waiter that came after the survey. It may be a namesake's, so it is deleted only while it waits.
	// A namesake puts it back, but one that is nobody's would stand in line for ever.
	late bool
}

// A plan brings the rows of some locks in line with this controller's demands. Making one changes nothing.
type plan struct {
	changes            database.LockChanges
	views              map[string]locks.View
	confirmed, refused []locks.Claim
	// own has the rows that there will be, and those that are to be deleted, in case the transaction fails.
	own map[string]ownRows
	// wanted has the rows that there should be, by lock and key.
	wanted map[string]map[string]database.LockRow
	// namesake is set if another controller has this one's name.
	namesake bool
}

// A round is the input of a plan, but for the state of the database.
type round struct {
	controller string
	demands    map[string]locks.Demand
	claims     []locks.Claim
	own        map[string]ownRows
	now        time.Time
	// surveyed is set once every stray is known. A new holder in this controller's name is then that of a namesake.
	surveyed bool
}

func (r *round) plan(state *database.LockState) *plan {
	p := &plan{views: map[string]locks.View{}, own: map[string]ownRows{}, wanted: map[string]map[string]database.LockRow{}}
	held := map[string]int{}
	for lock, demand := range r.demands {
		p.wanted[lock] = map[string]database.LockRow{}
		p.want(lock, false, demand.Waiters...)
		p.want(lock, true, demand.Holders...) // even beyond the limit: their pods run, whatever became of their rows
		held[lock] = len(demand.Holders)
	}
	for _, claim := range r.claims {
		for _, lock := range claim.Locks {
			p.want(lock, false, claim.Party)
		}
	}
	for lock := range r.demands {
		p.views[lock] = locks.View{Size: sizeOf(lock, state), Elsewhere: r.survey(p, lock, state)}
	}
	for _, claim := range r.claims {
		isFull := func(lock string) bool {
			view := p.views[lock]
			return held[lock]+view.Elsewhere.Held+view.Elsewhere.Ahead(claim.Rank()) >= view.Size.Slots
		}
		if slices.ContainsFunc(claim.Locks, isFull) {
			p.refused = append(p.refused, claim)
			continue
		}
		p.confirmed = append(p.confirmed, claim)
		for _, lock := range claim.Locks {
			p.want(lock, true, claim.Party)
			held[lock]++
		}
	}
	for lock := range r.demands {
		r.addPuts(p, lock, state)
	}
	return p
}

func (p *plan) want(lock string, held bool, parties ...locks.Party) {
	for _, party := range parties {
		row := rowOf(lock, party, held)
		p.wanted[lock][row.Key] = row
	}
}

func sizeOf(lock string, state *database.LockState) locks.Size {
	name := workflow.ParseLockName(lock)
	switch limit, exists := state.Limits[rowName(lock)]; {
	case name.IsMutex():
		return locks.Size{Known: true, Slots: 1}
	case !exists:
		return locks.Size{Known: true, Problem: fmt.Sprintf("the database's table of limits has no row %q", name.Namespace+"/"+name.Name)}
	default:
		return locks.Size{Known: true, Slots: max(limit, 0)}
	}
}

// survey returns what others have of a lock, and plans the deletion of the rows that this controller has no more use for.
func (r *round) survey(p *plan, lock string, state *database.LockState) (elsewhere locks.Elsewhere) {
	own := ownRows{}
	for key := range p.wanted[lock] {
		own[key] = ownRow{}
	}
	for _, row := range state.Rows[rowName(lock)] {
		_, wanted := p.wanted[lock][row.Key]
		switch seen, known := r.own[lock][row.Key]; {
		case row.Controller != r.controller:
		case wanted:
			continue
		case row.Held && (seen.late || !known && r.surveyed):
			p.namesake = true
		default:
			if !known {
				seen = ownRow{due: r.now.Add(strayGrace), late: r.surveyed}
			}
			if own[row.Key] = seen; !r.now.Before(seen.due) {
				p.changes.Delete = append(p.changes.Delete, row)
				continue
			}
		}
		if row.Held {
			elsewhere.Held++
		} else if state.Active[row.Controller] {
			elsewhere.Waiting = append(elsewhere.Waiting, locks.Rank{Priority: row.Priority, Created: row.Created.Unix()})
		}
	}
	p.own[lock] = own
	slices.SortFunc(elsewhere.Waiting, locks.Rank.Compare)
	return elsewhere
}

func (r *round) addPuts(p *plan, lock string, state *database.LockState) {
	missing := maps.Clone(p.wanted[lock])
	for _, row := range state.Rows[rowName(lock)] {
		want, wanted := missing[row.Key]
		samePlace := row.Priority == want.Priority && row.Created.Unix() == want.Created.Unix()
		if row.Controller == r.controller && wanted && row.Held == want.Held && (row.Held || samePlace) {
			delete(missing, row.Key)
		}
	}
	p.changes.Put = slices.AppendSeq(p.changes.Put, maps.Values(missing))
}
