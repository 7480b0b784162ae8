package database

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/internal/testing/dbtest"
)

func TestControllersPrepareOneDatabaseAtOnce(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		database := dbtest.Database(t, kind)
		db, settings := connect(t, database), settingsOf(t, database).Synchronization
		var controllers sync.WaitGroup
		for range 3 {
			controllers.Go(func() {
				if err := errors.Join(db.PreparePersistence(t.Context(), nodesTable), db.Locks(settings).Prepare(t.Context())); err != nil {
					t.Error(err)
				}
			})
		}
		controllers.Wait()
		for table, want := range map[string]int{"schema_history": 68, "sync_schema_history": 10} {
			if got := number(t, db, "select sum(schema_version) from "+table); got != want {
				t.Errorf("%s has %d, want %d", table, got, want)
			}
		}
	})
}

// rewind gives a database the schema of Argo 3.5, with a record that no jsonb could hold.
func rewind(t *testing.T, db *DB) {
	t.Helper()
	execute(t, db, "alter table "+recordTable+" drop column creationtimestamp", "update schema_history set schema_version = 59")
	if _, isPostgreSQL := db.dialect.(*postgreSQL); isPostgreSQL {
		execute(t, db, "alter table "+recordTable+" alter column workflow type json")
	}
	const insert = "insert into " + recordTable + " (uid, name, phase, namespace, workflow, startedat, finishedat, clustername, instanceid) " +
		"values ('old', 'old', 'Failed', 'n', ?, ?, ?, 'default', '')"
	must(t, session{db.dialect, db.pool}.exec(t.Context(), insert, `{"metadata": {"name": "a\u0000b\\u0000"}}`, noon, noon))
}

func TestOldSchemaIsCarriedOn(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		db := prepared(t, connect(t, dbtest.Database(t, kind)))
		rewind(t, db)
		put(t, db.Archive(ours), record("n", "unmigrated", 1, nil)) // as under skipMigration

		archive := prepared(t, db).Archive(ours)
		put(t, archive, record("n", "new", 2, nil))
		if got := names(t, archive, Query{}); got != "new unmigrated a\x00b\\u0000" {
			t.Errorf("records: %q", got)
		}
		if dated := number(t, db, "select count(*) from "+recordTable+" where creationtimestamp = startedat"); dated != 3 {
			t.Errorf("%d records have their time of creation", dated)
		}
		if version := number(t, db, "select schema_version from schema_history"); version != 68 {
			t.Errorf("the version is %d", version)
		}

		execute(t, db, "update schema_history set schema_version = 70")
		if version := number(t, prepared(t, db), "select schema_version from schema_history"); version != 70 {
			t.Errorf("a later Argo's version became %d", version)
		}
		execute(t, db, "update schema_history set schema_version = 50")
		if err := db.PreparePersistence(t.Context(), nodesTable); err == nil || !strings.Contains(err.Error(), "schema_history is 50") {
			t.Errorf("a version that is too old: %v", err)
		}
	})
}

func TestFileOfAnotherFormatIsLeftAlone(t *testing.T) {
	t.Parallel()
	later, text := filepath.Join(t.TempDir(), "later.db"), filepath.Join(t.TempDir(), "text.db")
	execute(t, prepared(t, openFile(t, later)), "pragma user_version = 2")
	content := strings.Repeat("not a database\n", 100)
	must(t, os.WriteFile(text, []byte(content), 0o600))
	for _, file := range []string{later, text} {
		if err := openFile(t, file).PreparePersistence(t.Context(), ""); !errors.Is(err, ErrFormat) {
			t.Errorf("%s: %v", filepath.Base(file), err)
		}
	}
	if after, err := os.ReadFile(text); string(after) != content || err != nil {
		t.Errorf("the file was changed: %v", err)
	}
}

// The file is never made again: each release must read it.
func TestFormat1Opens(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata")))
	db := prepared(t, openFile(t, filepath.Join(dir, "format-1.db")))
	stored, err := db.Archive(ours).Get(t.Context(), "team", "uid-kept")
	must(t, err)
	if !json.Valid(stored) || names(t, db.Archive(ours), Query{Namespaces: []string{"team"}}) != "kept" {
		t.Errorf("the record is %s", stored)
	}
	logs, err := db.Logs().Get(t.Context(), storeapi.Scope{Namespace: "team"}, "uid-kept", "pod")
	must(t, err)
	if len(logs) != 1 || fmt.Sprintf("%s %t %s", logs[0].Container, logs[0].Truncated, logs[0].Data) != "main true the end\n" {
		t.Errorf("the logs are %+v", logs)
	}
}
