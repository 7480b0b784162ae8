package controller

import (
	"database/sql"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/internal/testing/dbtest"
	"github.com/tiphys-io/tiphys/workflow"
)

// A backend is the database of a world's controllers.
type backend struct {
	world *world
	// database and network are nil for the built-in history.
	database *dbserver.Database
	network  *dbserver.Proxy
	// direct goes past any outage.
	direct *sql.DB
	file   string
}

// onServers runs a test with a database on each kind of server.
func onServers(t *testing.T, test func(*world, *backend)) {
	t.Helper()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		w := worldOn(t, sharedPlane)
		test(w, w.use(dbtest.Database(t, kind)))
	})
}

// onEveryDatabase also runs it with the built-in history.
func onEveryDatabase(t *testing.T, test func(*world, *backend)) {
	t.Helper()
	t.Run("sqlite", func(t *testing.T) {
		w := newWorld(t)
		test(w, w.useHistory())
	})
	onServers(t, test)
}

func (w *world) use(database *dbserver.Database) *backend {
	w.Helper()
	direct, err := database.Open()
	w.must(err)
	w.Cleanup(func() { w.must(direct.Close()) })
	b := &backend{world: w, database: database, network: dbtest.Proxy(w.T, database), direct: direct}
	w.storeSecret(database)
	return b
}

func (w *world) storeSecret(database *dbserver.Database) {
	w.Helper()
	secrets, secret := w.core.Secrets(w.namespace), database.Secret(w.namespace)
	_, err := secrets.Create(w.Context(), secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(w.Context(), secret, metav1.UpdateOptions{})
	}
	w.must(err)
}

func (w *world) useHistory() *backend {
	w.Helper()
	b := &backend{world: w, file: filepath.Join(w.TempDir(), "history.db")}
	var err error
	b.direct, err = sql.Open("sqlite", b.file+"?_txlock=immediate&_pragma=busy_timeout(10000)")
	w.must(err)
	w.Cleanup(func() { w.must(b.direct.Close()) })
	return b
}

// archiving returns the config map that turns the archive on, with more lines for its key.
func (b *backend) archiving(lines ...string) map[string]string {
	if b.database == nil {
		return map[string]string{}
	}
	return map[string]string{"persistence": b.database.Connection() + "archive: true\n" + strings.Join(lines, "\n")}
}

// options give a controller the built-in history, with no logs, if that is the backend.
func (b *backend) options(o *Options) {
	o.History.File, o.History.Volatile, o.History.LogSize = b.file, true, 0
}

// start returns once the controller has found its databases.
func (b *backend) start(changes ...func(*Options)) *instance {
	b.world.Helper()
	return b.world.start(append([]func(*Options){b.options}, changes...)...).awaitDatabases(true)
}

func (c *instance) awaitDatabases(up bool) *instance {
	c.world.Helper()
	c.world.await("the metric of the databases", func() bool {
		count := len(c.databases.Up())
		return count > 0 && (c.metric("database_up", "") == count) == up
	})
	return c
}

// fail lets nothing be written until mend is called. A file is locked by another process.
func (b *backend) fail() (mend func()) {
	if b.network != nil {
		b.network.Cut()
		return b.network.Mend
	}
	lock, err := b.direct.BeginTx(b.world.Context(), nil)
	b.world.must(err)
	return func() { b.world.must(lock.Rollback()) }
}

func (b *backend) execute(statement string) {
	b.world.Helper()
	_, err := b.direct.ExecContext(b.world.Context(), statement)
	b.world.must(err)
}

// column returns the sorted values of a query, with spaces.
func (b *backend) column(query string) string {
	b.world.Helper()
	rows, err := b.direct.QueryContext(b.world.Context(), query)
	b.world.must(err)
	defer func() { b.world.must(rows.Close()) }()
	var values []string
	for rows.Next() {
		var value string
		b.world.must(rows.Scan(&value))
		values = append(values, value)
	}
	b.world.must(rows.Err())
	slices.Sort(values)
	return strings.Join(values, " ")
}

func (b *backend) await(query, want string) {
	b.world.Helper()
	b.world.await(query+" to give "+want, func() bool { return b.column(query) == want })
}

const (
	recordNames = "select name from argo_archived_workflows"
	recordEnds  = "select concat(name, '=', phase) from argo_archived_workflows"
)

// record reads the one record of a name as the CLI would.
func (c *instance) record(name string) *workflow.Workflow {
	w := c.world
	w.Helper()
	var page storeapi.WorkflowPage
	w.await("the record of "+name, func() bool {
		page, _ = c.History().Workflows(w.Context(), nil, storeapi.WorkflowQuery{Name: name, Limit: 10})
		return len(page.Items) == 1
	})
	var listed, whole workflow.Workflow
	w.must(json.Unmarshal(page.Items[0], &listed))
	text, err := c.History().Workflow(w.Context(), storeapi.Scope{Namespace: w.namespace}, string(listed.UID))
	w.must(err)
	w.must(json.Unmarshal(text, &whole))
	return &whole
}
