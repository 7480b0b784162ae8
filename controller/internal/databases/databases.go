// Package databases opens the databases that the config map names and the built-in history, prepares their
// schemas and watches over them. It makes no workflow wait: whoever needs a database that is away tries again.
package databases

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/workflow"
)

// History configures the built-in history.
type History struct {
	// File is its SQLite database. It is "" for no history.
	File string
	// Volatile does not wait for the disk.
	Volatile bool
	// TTL is how long a record is kept after its workflow's end. Zero means for ever.
	TTL time.Duration
	// LogSize is how much of the end of each container's log is kept, and LogQuota how much all logs may take, in bytes.
	// A LogSize of zero keeps no logs, and a LogQuota of zero is no limit.
	LogSize, LogQuota int64
}

// Archive is the records in one database, and the rules for them.
type Archive struct {
	*database.Archive
	*Health

	// Selector is nil if no more records are added.
	Selector labels.Selector
	// TTL is zero to keep records for ever.
	TTL time.Duration
	// BuiltIn is false for the archive that Argo's server reads.
	BuiltIn bool
}

// Decoded returns a record with its nodes expanded. It is nil if the record has gone, or is no workflow.
func (a *Archive) Decoded(ctx context.Context, namespace, uid string) (*workflow.Workflow, error) {
	record, err := a.Get(ctx, namespace, uid)
	if err != nil && !errors.Is(err, database.ErrNotFound) {
		return nil, err
	}
	if wf := new(workflow.Workflow); json.Unmarshal(record, wf) == nil && wf.Status.Expand() == nil {
		return wf, nil
	}
	return nil, nil
}

// Set has the databases in force. It is safe for concurrent use.
type Set struct {
	// Logs is nil if there is no built-in history.
	Logs    *database.Logs
	History History

	config  Config
	builtIn *Archive
	current atomic.Pointer[configured]
	// recovered are called whenever a database has come up.
	recovered []func()
}

type Config struct {
	Settings *settings.Source
	Secrets  database.Secrets
	// Fence keeps a former leader from committing.
	Fence         func() error
	AlwaysOffload bool
	Log           logrus.FieldLogger
}

// configured is what one reading of the config map has opened. It is never changed.
type configured struct {
	settings *config.Config
	// These are nil without the key persistence.
	archive *Archive
	nodes   *stored.NodeTable
	// These are nil without the key synchronization.
	locks       *database.Locks
	locksHealth *Health
}

// New opens the built-in history, if there is one. The other databases come with Configure.
func New(config Config, history History) (*Set, error) {
	s := &Set{config: config, History: history}
	s.current.Store(&configured{})
	if history.File == "" {
		return s, nil
	}
	db, err := database.OpenFile(history.File, !history.Volatile)
	if err != nil {
		return nil, fmt.Errorf("the history %s: %w", history.File, err)
	}
	prepare := func(ctx context.Context) error { return db.PreparePersistence(ctx, "") }
	// Any other error is reported once the controller leads. It must start on a full volume, so that room can be made.
	if err := prepare(context.Background()); errors.Is(err, database.ErrFormat) {
		return nil, errors.Join(fmt.Errorf("the history %s: %w", history.File, err), db.Close())
	}
	s.Logs = db.Logs()
	s.builtIn = &Archive{
		Archive: db.Archive(database.Owner{Cluster: database.FileCluster}), Health: newHealth("history", db, prepare),
		Selector: labels.Everything(), TTL: history.TTL, BuiltIn: true,
	}
	return s, nil
}

// Check refuses settings with which no database could be opened. It makes no connection.
func Check(settings *config.Config) error {
	check := func(key string, connection *config.Connection) error {
		db, err := database.Open(connection, nil)
		if err != nil {
			return fmt.Errorf("key %q: %w", key, err)
		}
		return db.Close()
	}
	var errs []error
	if p := settings.Persistence; p != nil {
		errs = append(errs, check("persistence", &p.Connection))
	}
	if s := settings.Synchronization; s != nil {
		errs = append(errs, check("synchronization", &s.Connection))
	}
	return errors.Join(errs...)
}

// Configure follows the settings in force, which have passed Check. No two calls may overlap.
func (s *Set) Configure() {
	last := s.current.Load()
	next := *last
	next.settings = s.config.Settings.Get()
	before := cmp.Or(last.settings, &config.Config{})
	if p := next.settings.Persistence; !reflect.DeepEqual(p, before.Persistence) {
		next.archive, next.nodes = nil, nil
		if p != nil {
			next.archive, next.nodes = s.openPersistence(p)
		}
		if last.archive != nil {
			defer last.archive.retire()
		}
	}
	if locks := next.settings.Synchronization; !reflect.DeepEqual(locks, before.Synchronization) {
		next.locks, next.locksHealth = nil, nil
		if locks != nil {
			db := s.open(&locks.Connection)
			next.locks = db.Locks(locks)
			next.locksHealth = newHealth("synchronization", db, unlessSkipped(&locks.Connection, next.locks.Prepare))
		}
		if last.locksHealth != nil {
			defer last.locksHealth.retire()
		}
	}
	s.current.Store(&next)
}

func (s *Set) open(connection *config.Connection) *database.DB {
	db, err := database.Open(connection, s.config.Secrets)
	utilruntime.Must(err) // Check has opened it before
	db.Fence = s.config.Fence
	return db
}

func unlessSkipped(connection *config.Connection, prepare func(context.Context) error) func(context.Context) error {
	if connection.SkipMigration {
		return func(context.Context) error { return nil }
	}
	return prepare
}

func (s *Set) openPersistence(p *config.Persistence) (*Archive, *stored.NodeTable) {
	db, table, source := s.open(&p.Connection), p.Server().TableName, s.config.Settings
	owner := database.Owner{Cluster: p.ClusterName, Instance: source.Get().InstanceID, Namespace: source.ManagedNamespace()}
	prepare := func(ctx context.Context) error { return db.PreparePersistence(ctx, table) }
	archive := &Archive{
		Archive: db.Archive(owner), Health: newHealth("persistence", db, unlessSkipped(&p.Connection, prepare)),
	}
	if p.Archive { // else the records are still shown, but neither added nor removed
		archive.Selector, archive.TTL = p.Selector, time.Duration(p.ArchiveTTL)
	}
	// Each instance has a config map of its own, also among clusters that have been given one name.
	writer := sha256.Sum256([]byte(source.UID()))
	return archive, &stored.NodeTable{
		Nodes: db.Nodes(table, owner), Writes: p.Offload, Always: p.Offload && s.config.AlwaysOffload,
		Writer: fmt.Sprintf("%x", writer[:4]), Up: archive.Up, Down: archive.Down,
	}
}

// Archive returns the one that takes new records, or nil.
func (s *Set) Archive() *Archive {
	if archive := s.current.Load().archive; archive != nil && archive.Selector != nil {
		return archive
	}
	return s.builtIn
}

// Archives returns all that have records to show. The built-in one keeps those from before the config map named another.
func (s *Set) Archives() []*Archive {
	return slices.DeleteFunc([]*Archive{s.current.Load().archive, s.builtIn}, func(a *Archive) bool { return a == nil })
}

// KeepsLogs reports whether the logs of steps are saved.
func (s *Set) KeepsLogs() bool { return s.Logs != nil && s.History.LogSize > 0 }

// NodeTable returns nil without the key persistence.
func (s *Set) NodeTable() *stored.NodeTable { return s.current.Load().nodes }

// Locks returns nil without the key synchronization. It gives a new database a moment to be prepared.
func (s *Set) Locks(ctx context.Context) *database.Locks {
	current := s.current.Load()
	if current.locks != nil {
		current.locksHealth.awaitFirstCheck(ctx)
	}
	return current.locks
}

// OnRecovery adds a listener for whenever a database has come up. It must come before Run, and the listener must not block.
func (s *Set) OnRecovery(listener func()) { s.recovered = append(s.recovered, listener) }

// slots return each of the databases that there can be, or nil.
func (s *Set) slots() []func() *Health {
	healthOf := func(archive *Archive) *Health { return cmp.Or(archive, &Archive{}).Health }
	return []func() *Health{
		func() *Health { return healthOf(s.builtIn) },
		func() *Health { return healthOf(s.current.Load().archive) },
		func() *Health { return s.current.Load().locksHealth },
	}
}

// Up says of each database, by name, whether it works.
func (s *Set) Up() map[string]bool {
	up := map[string]bool{}
	for _, slot := range s.slots() {
		if health := slot(); health != nil {
			up[health.name] = health.Up()
		}
	}
	return up
}

// Run prepares the databases and watches over them until ctx ends. It is for the leader alone.
func (s *Set) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, slot := range s.slots() {
		running.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				if health := slot(); health != nil && health.check(ctx, s.config.Log) {
					for _, listener := range s.recovered {
						listener()
					}
				}
			}, checkInterval)
		})
	}
}

// Close ends every connection.
func (s *Set) Close() {
	for _, slot := range s.slots() {
		if health := slot(); health != nil {
			_ = health.db.Close() // all that was committed is safe
		}
	}
}
