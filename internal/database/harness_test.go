package database

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/internal/testing/dbtest"
)

func TestMain(m *testing.M) {
	code := m.Run()
	dbtest.Stop()
	os.Exit(code)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, works func() error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		last = works()
		return last == nil, nil
	})
	if err != nil {
		t.Fatalf("%s: %v", what, last)
	}
}

// settingsOf names a database under both keys.
func settingsOf(t *testing.T, database *dbserver.Database) *config.Config {
	t.Helper()
	parsed, _, err := config.Parse(map[string]string{"persistence": database.Connection(), "synchronization": database.Connection()})
	must(t, err)
	return parsed
}

func connect(t *testing.T, database *dbserver.Database) *DB {
	t.Helper()
	db, err := Open(&settingsOf(t, database).Persistence.Connection, func(_ context.Context, key corev1.SecretKeySelector) ([]byte, error) {
		return append(database.Secret("").Data[key.Key], '\n'), nil // as `kubectl create secret --from-file` leaves it
	})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

const nodesTable = "argo_workflows"

func prepared(t *testing.T, db *DB) *DB {
	t.Helper()
	must(t, db.PreparePersistence(t.Context(), nodesTable))
	must(t, db.Ping(t.Context()))
	return db
}

func openFile(t *testing.T, file string) *DB {
	t.Helper()
	db, err := OpenFile(file, false)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func newFile(t *testing.T) *DB {
	t.Helper()
	return prepared(t, openFile(t, filepath.Join(t.TempDir(), "a dir?", "history.db")))
}

// onAll runs a test on an empty archive in each kind of database.
func onAll(t *testing.T, test func(*testing.T, *DB)) {
	t.Helper()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, newFile(t))
	})
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) { test(t, prepared(t, connect(t, dbtest.Database(t, kind)))) })
}

var (
	noon = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
	ours = Owner{Cluster: FileCluster}
)

// record started some minutes after noon, and took one.
func record(namespace, name string, minutes int, labels map[string]string) *Record {
	start := noon.Add(time.Duration(minutes) * time.Minute)
	return &Record{
		UID: "uid-" + name, Namespace: namespace, Name: name, Phase: "Succeeded", Labels: labels,
		CreatedAt: start, StartedAt: start, FinishedAt: start.Add(time.Minute),
		JSON: fmt.Appendf(nil, `{"metadata": {"name": %q}, "status": {"progress": "1/1"}}`, name),
	}
}

func put(t *testing.T, archive *Archive, records ...*Record) {
	t.Helper()
	for _, r := range records {
		must(t, archive.Put(t.Context(), r))
	}
}

func execute(t *testing.T, db *DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.pool.ExecContext(t.Context(), statement)
		must(t, err)
	}
}

func number(t *testing.T, db *DB, query string) (value int) {
	t.Helper()
	must(t, db.pool.QueryRowContext(t.Context(), query).Scan(&value))
	return value
}
