package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"modernc.org/sqlite"
)

// FileFormat is the version of the history's file, which it keeps as its user_version.
const FileFormat = 1

// FileCluster is the cluster of all its records.
const FileCluster = "default"

// ErrFormat means that a file is not a history that this release can read, and must be left as it is.
var ErrFormat = errors.New("not a history in a known format")

type sqLite struct{ dir string }

// OpenFile returns the built-in history in a file, which one process has to itself.
// Unless it is durable, a crash of the machine may lose or damage what it holds.
func OpenFile(file string, durable bool) (*DB, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	synchronous := "synchronous(off)"
	if durable {
		synchronous = "synchronous(full)"
	}
	options := url.Values{"_txlock": {"immediate"}, "_pragma": {
		"busy_timeout(10000)", "auto_vacuum(incremental)", "journal_mode(wal)", "journal_size_limit(16777216)", synchronous,
		"foreign_keys(on)", "temp_store(memory)", // the controller's image has no directory to write in
	}}
	location := url.URL{Scheme: "file", Path: file, RawQuery: options.Encode()}
	pool, err := sql.Open("sqlite", location.String())
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(defaultMaxIdle)
	pool.SetMaxIdleConns(defaultMaxIdle)
	db := newDB(pool, sqLite{dir: filepath.Dir(file)})
	db.writing = make(chan struct{}, 1)
	return db, nil
}

func (sqLite) bind(statement string) string         { return statement }
func (sqLite) timestamp(at time.Time) any           { return at.Format(time.DateTime) }
func (sqLite) begin(context.Context, *sql.Tx) error { return nil }

func (sqLite) extract(column string, path ...string) string {
	return column + " -> '$." + strings.Join(path, ".") + "'"
}

func (sqLite) maxValue(ctx context.Context, pool *sql.DB) (int64, error) {
	return 512 << 20, pool.PingContext(ctx)
}

func (sqLite) classify(err error) (refusal, conflict bool) {
	answer, answered := errors.AsType[*sqlite.Error](err)
	const busy = 5
	return answered, answered && answer.Code()&0xff == busy
}

// logTable has the tail of one container's output in each row, as a zstd frame of size bytes.
var logTable = table{
	name: "tiphys_logs",
	columns: `uid text not null, pod text not null, container text not null, namespace text not null, position integer not null,
		savedat timestamp not null, truncated boolean not null, size integer not null, data blob not null,
		primary key (uid, pod, container)`,
	indexes: []index{
		{name: "tiphys_logs_by_namespace", columns: "namespace, savedat, size"},
		{name: "tiphys_logs_by_time", columns: "savedat, uid"},
	},
}

// prepareFile makes the tables of a new file, and refuses a file of any other format.
func (db *DB) prepareFile(ctx context.Context, file sqLite) error {
	if err := os.MkdirAll(file.dir, 0o770); err != nil {
		return err
	}
	version, err := first[int](ctx, session{db.dialect, db.pool}, "pragma user_version")
	const notADatabase = 26
	if answer, ok := errors.AsType[*sqlite.Error](err); ok && answer.Code() == notADatabase {
		return fmt.Errorf("%w: %w", ErrFormat, err)
	}
	switch {
	case err != nil || version == FileFormat:
		return err
	case version != 0:
		return fmt.Errorf("%w: its format is %d, and this release of Tiphys reads only %d", ErrFormat, version, FileFormat)
	}
	return db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
		for _, table := range append(archiveTables(db.dialect), logTable) {
			if err := table.create(ctx, s); err != nil {
				return err
			}
		}
		return s.exec(ctx, fmt.Sprintf("pragma user_version = %d", FileFormat))
	})
}
