package database

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/config"
)

// The name of a lock's rows begins with one of these, and goes on with its name in the table of limits.
const (
	MutexPrefix     = "mtx/"
	SemaphorePrefix = "sem/"
)

// MaxLockName is the width of the columns for a lock's name and for a holder's.
const MaxLockName = 256

const locksHistory history = "sync_schema_history"

// Locks is Argo's tables of the mutexes and semaphores that controllers share.
type Locks struct {
	db       *DB
	settings *config.Synchronization
}

// Locks returns the tables as one controller sees them.
func (db *DB) Locks(settings *config.Synchronization) *Locks {
	return &Locks{db: db, settings: settings}
}

// Settings returns what the tables were opened with.
func (l *Locks) Settings() *config.Synchronization { return l.settings }

// Refused is DB.Refused.
func (l *Locks) Refused(err error) bool { return l.db.Refused(err) }

// Prepare creates the tables that are missing. Tiphys does not use the last: its rows exclude nobody.
func (l *Locks) Prepare(ctx context.Context) error {
	const name, controller, at = "name varchar(256) not null", "controller varchar(64) not null", "time timestamp null"
	tables := []table{
		{l.settings.LimitTable, name + ", sizelimit int, primary key (name)", []index{{"ilimit_name", "name", true}}},
		{l.settings.ControllerTable, controller + ", " + at + ", primary key (controller)", []index{{"icontroller_name", "controller", true}}},
		{
			l.settings.StateTable,
			name + ", workflowkey varchar(256) not null, " + controller + ", held boolean, priority int, " + at +
				", primary key (name, workflowkey, controller)",
			[]index{
				{"istate_name", "name", false}, {"istate_workflowkey", "workflowkey", false},
				{"istate_controller", "controller", false}, {"istate_held", "held", false},
			},
		},
		{l.settings.LockTable, name + ", " + controller + ", " + at + ", primary key (name)", []index{{"ilock_name", "name", true}}},
	}
	return l.db.migrate(ctx, func(ctx context.Context, s session) error {
		version, err := locksHistory.read(ctx, s)
		if err != nil {
			return err
		}
		if version >= LocksVersion {
			return createMissing(ctx, s, tables...)
		}
		for _, table := range tables {
			if err := table.create(ctx, s); err != nil {
				return err
			}
		}
		return locksHistory.write(ctx, s, LocksVersion)
	})
}

// LockRow is a holder of a lock, or a waiter.
type LockRow struct {
	// Key names the workflow or its node.
	Lock, Key, Controller string
	Held                  bool
	Priority              int32
	// Created is when the workflow was.
	Created time.Time
}

// LockState is what the tables say of some locks.
type LockState struct {
	// Limits and Rows are by lock. A semaphore may have no limit, and a mutex has none.
	Limits map[string]int
	Rows   map[string][]LockRow
	// Active has the controllers whose waiters count.
	Active map[string]bool
}

// LockChanges are to this controller's own rows. Put adds or replaces them.
type LockChanges struct{ Put, Delete []LockRow }

// Update reads locks, and makes the changes that decide returns for them. It may call decide several times, and the last counts.
//
// A change is made by a serializable transaction, as Argo makes its own. Most readings call for none, so the first is outside one.
func (l *Locks) Update(ctx context.Context, locks []string, decide func(*LockState) LockChanges) error {
	var state *LockState
	err := l.db.read(ctx, func(ctx context.Context, s session) (err error) {
		state, err = l.read(ctx, s, locks)
		return err
	})
	if err != nil {
		return err
	}
	if changes := decide(state); len(changes.Put)+len(changes.Delete) == 0 {
		return nil
	}
	return l.db.write(ctx, sql.LevelSerializable, func(ctx context.Context, s session) (err error) {
		if state.Rows, err = l.readRows(ctx, s, locks); err != nil {
			return err
		}
		return l.apply(ctx, s, decide(state))
	})
}

func (l *Locks) read(ctx context.Context, s session, locks []string) (*LockState, error) {
	state := &LockState{Limits: map[string]int{}, Active: map[string]bool{}}
	var semaphores []string
	for _, lock := range locks {
		if name, ok := strings.CutPrefix(lock, SemaphorePrefix); ok {
			semaphores = append(semaphores, name)
		}
	}
	if len(semaphores) > 0 {
		f := where("sizelimit is not null").in("name", semaphores)
		err := s.each(ctx, "select name, sizelimit from "+l.settings.LimitTable+f.String(), f.args, func(rows *sql.Rows) error {
			var name string
			var limit int
			err := rows.Scan(&name, &limit)
			state.Limits[SemaphorePrefix+name] = limit
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	since := time.Now().Add(-time.Duration(l.settings.InactiveSeconds) * time.Second)
	active, err := column[string](ctx, s, "select controller from "+l.settings.ControllerTable+" where time > ?", since)
	if err != nil {
		return nil, err
	}
	for _, controller := range active {
		state.Active[controller] = true
	}
	state.Rows, err = l.readRows(ctx, s, locks)
	return state, err
}

func (l *Locks) readRows(ctx context.Context, s session, locks []string) (map[string][]LockRow, error) {
	byLock := map[string][]LockRow{}
	f := new(filter).in("name", locks)
	query := "select name, workflowkey, controller, coalesce(held, false), coalesce(priority, 0), time from " + l.settings.StateTable
	err := s.each(ctx, query+f.String(), f.args, func(rows *sql.Rows) error {
		var row LockRow
		var created sql.NullTime
		err := rows.Scan(&row.Lock, &row.Key, &row.Controller, &row.Held, &row.Priority, &created)
		row.Created = created.Time
		byLock[row.Lock] = append(byLock[row.Lock], row)
		return err
	})
	return byLock, err
}

// channel carries the names of the locks that may have a slot for somebody else, each after the controller's name and a line break.
const channel = "tiphys_locks"

func (l *Locks) apply(ctx context.Context, s session, changes LockChanges) error {
	controller := l.settings.ControllerName
	keysByLock := map[string][]string{}
	for _, row := range slices.Concat(changes.Delete, changes.Put) {
		keysByLock[row.Lock] = append(keysByLock[row.Lock], row.Key)
	}
	for lock, keys := range keysByLock {
		for batch := range slices.Chunk(keys, maxArguments/2) {
			f := where("name = ? and controller = ?", lock, controller).in("workflowkey", batch)
			if err := s.exec(ctx, "delete from "+l.settings.StateTable+f.String(), f.args...); err != nil {
				return err
			}
		}
	}
	var rows []any
	for _, row := range changes.Put {
		rows = append(rows, row.Lock, row.Key, controller, row.Held, row.Priority, row.Created)
	}
	insert := "insert into " + l.settings.StateTable + " (name, workflowkey, controller, held, priority, time) values"
	if err := s.insert(ctx, insert, 6, rows, ""); err != nil {
		return err
	}
	if _, notifies := s.dialect.(*postgreSQL); !notifies {
		return nil
	}
	told := map[string]bool{}
	for _, row := range changes.Delete {
		if told[row.Lock] {
			continue
		}
		told[row.Lock] = true
		if err := s.exec(ctx, "select pg_notify(?, ?)", channel, controller+"\n"+row.Lock); err != nil {
			return err
		}
	}
	return nil
}

// Own returns the locks in which this controller has a row.
func (l *Locks) Own(ctx context.Context) (locks []string, err error) {
	err = l.db.read(ctx, func(ctx context.Context, s session) error {
		locks, err = column[string](ctx, s, "select distinct name from "+l.settings.StateTable+" where controller = ?", l.settings.ControllerName)
		return err
	})
	return locks, err
}

// Heartbeat keeps this controller's waiters in their places.
func (l *Locks) Heartbeat(ctx context.Context) error {
	onDuplicate := " on conflict (controller) do update set time = excluded.time"
	if _, isMySQL := l.db.dialect.(mySQL); isMySQL {
		onDuplicate = " on duplicate key update time = values(time)"
	}
	row := []any{l.settings.ControllerName, time.Now()}
	return l.db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
		return s.insert(ctx, "insert into "+l.settings.ControllerTable+" (controller, time) values", len(row), row, onDuplicate)
	})
}

// Listen calls ready, and then freed with each lock that another Tiphys has left, until ctx ends or the connection breaks.
// It returns errors.ErrUnsupported if the database cannot notify.
func (l *Locks) Listen(ctx context.Context, ready func(), freed func(lock string)) error {
	server, notifies := l.db.dialect.(*postgreSQL)
	if !notifies {
		return errors.ErrUnsupported
	}
	return server.listen(ctx, channel, ready, func(payload string) {
		if controller, lock, _ := strings.Cut(payload, "\n"); controller != l.settings.ControllerName {
			freed(lock)
		}
	})
}
