// Package database owns all of Tiphys's SQL: Argo's tables of archived workflows, offloaded nodes and locks on PostgreSQL
// and MySQL, and the built-in history on SQLite. It knows nothing of the API server, and decides nothing about a workflow.
//
// A database may be away at any time. Opening one makes no connection, and each call either works or is worth another try.
package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// callTimeout frees a caller from a database that never answers.
	callTimeout = time.Minute
	// conflictTries is how often a transaction is begun, while others make it fail.
	conflictTries = 12
	conflictDelay = 5 * time.Millisecond
	// idleTimeout is how long a server lets a transaction of ours lie idle, so that a frozen controller keeps no row locked.
	idleTimeout = 30 * time.Second
)

// ErrNotFound is the answer to a read of one row that does not exist.
var ErrNotFound = errors.New("not found")

// A dialect is what differs between the kinds of database, outside their schemas.
type dialect interface {
	// bind turns a statement's question marks into the driver's placeholders.
	bind(statement string) string
	timestamp(time.Time) any
	// extract returns the expression for the JSON at a path in a column.
	extract(column string, path ...string) string
	// begin is called at the start of each transaction.
	begin(ctx context.Context, tx *sql.Tx) error
	// maxValue is the length of the longest JSON that one statement can store.
	maxValue(ctx context.Context, pool *sql.DB) (int64, error)
	// classify says whether an error is the server's own refusal, and whether only another transaction was in the way.
	classify(err error) (refusal, conflict bool)
}

// DB is a pool of connections to one database. It is safe for concurrent use.
type DB struct {
	// Fence, if set, is asked before each commit. Its error ends the transaction.
	Fence func() error

	pool     *sql.DB
	dialect  dialect
	maxValue atomic.Int64
	// writing, if set, lets one transaction run at a time.
	writing chan struct{}
}

// usualMaxValue is below the default limit of every kind of database.
const usualMaxValue = 8 << 20

func newDB(pool *sql.DB, dialect dialect) *DB {
	db := &DB{pool: pool, dialect: dialect}
	db.maxValue.Store(usualMaxValue)
	return db
}

// Close waits for the calls under way.
func (db *DB) Close() error { return db.pool.Close() }

// Ping reports whether the database answers, and learns its limit on a value.
func (db *DB) Ping(ctx context.Context) error {
	limit, err := db.dialect.maxValue(ctx, db.pool)
	if err == nil {
		db.maxValue.Store(limit)
	}
	return err
}

// MaxValue is the length of the longest record or map of nodes that the database takes.
func (db *DB) MaxValue() int { return int(db.maxValue.Load()) }

// Refused reports whether an error is the database's answer to a statement, rather than a sign that it is away.
func (db *DB) Refused(err error) bool {
	refusal, conflict := db.dialect.classify(err)
	return refusal && !conflict
}

// A session runs statements: in a transaction, on one connection, or on any.
type session struct {
	dialect dialect
	on      interface {
		ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error)
	}
}

func (s session) arguments(args []any) []any {
	converted := make([]any, len(args))
	for i, arg := range args {
		converted[i] = arg
		if at, isTime := arg.(time.Time); isTime {
			converted[i] = s.dialect.timestamp(storable(at))
		}
	}
	return converted
}

// storable returns the nearest time that every kind of database stores as it is. MySQL has the narrowest range.
func storable(at time.Time) time.Time {
	const day = 24 * 60 * 60
	return time.Unix(min(max(at.Unix(), day), 1<<31-day), 0).UTC()
}

func (s session) exec(ctx context.Context, statement string, args ...any) error {
	_, err := s.on.ExecContext(ctx, s.dialect.bind(statement), s.arguments(args)...)
	return err
}

// each calls scan for every row of a query.
func (s session) each(ctx context.Context, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := s.on.QueryContext(ctx, s.dialect.bind(query), s.arguments(args)...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err has the same error
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// column returns the values of a query that has one column.
func column[T any](ctx context.Context, s session, query string, args ...any) (values []T, err error) {
	err = s.each(ctx, query, args, func(rows *sql.Rows) error {
		var value T
		err := rows.Scan(&value)
		values = append(values, value)
		return err
	})
	return values, err
}

// first returns the first value of a query that has one column, or ErrNotFound.
func first[T any](ctx context.Context, s session, query string, args ...any) (value T, err error) {
	values, err := column[T](ctx, s, query, args...)
	switch {
	case err != nil:
		return value, err
	case len(values) == 0:
		return value, ErrNotFound
	}
	return values[0], nil
}

// maxArguments is below every driver's limit on one statement.
const maxArguments = 8192

// insert completes a statement that ends in "values" with rows of that width. The suffix follows them.
func (s session) insert(ctx context.Context, statement string, width int, values []any, suffix string) error {
	row := "(" + marks(width) + ")"
	for len(values) > 0 {
		count := min(len(values), maxArguments) / width
		if err := s.exec(ctx, statement+" "+row+strings.Repeat(","+row, count-1)+suffix, values[:count*width]...); err != nil {
			return err
		}
		values = values[count*width:]
	}
	return nil
}

func marks(count int) string { return "?" + strings.Repeat(",?", count-1) }

// A filter is the conditions of a where clause, with their arguments.
type filter struct {
	conditions []string
	args       []any
}

func where(condition string, args ...any) *filter { return new(filter).and(condition, args...) }

func (f *filter) and(condition string, args ...any) *filter {
	f.conditions = append(f.conditions, condition)
	f.args = append(f.args, args...)
	return f
}

// in needs at least one value.
func (f *filter) in(column string, values []string) *filter {
	for _, value := range values {
		f.args = append(f.args, value)
	}
	return f.and(column + " in (" + marks(len(values)) + ")")
}

func (f *filter) String() string { return " where " + strings.Join(f.conditions, " and ") }

// read runs queries outside a transaction.
func (db *DB) read(ctx context.Context, queries func(context.Context, session) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return queries(ctx, session{db.dialect, db.pool})
}

// write runs statements in a transaction, and again if another was in its way.
func (db *DB) write(ctx context.Context, level sql.IsolationLevel, statements func(context.Context, session) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if db.writing != nil {
		select {
		case db.writing <- struct{}{}:
			defer func() { <-db.writing }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for try := 1; ; try++ {
		err := db.transact(ctx, level, statements)
		if _, conflict := db.dialect.classify(err); !conflict || try == conflictTries {
			return err
		}
		select {
		case <-time.After(rand.N(time.Duration(try) * conflictDelay)):
		case <-ctx.Done():
			return err
		}
	}
}

func (db *DB) transact(ctx context.Context, level sql.IsolationLevel, statements func(context.Context, session) error) error {
	tx, err := db.pool.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // after a commit it does nothing
	if err := db.dialect.begin(ctx, tx); err != nil {
		return err
	}
	if err := statements(ctx, session{db.dialect, tx}); err != nil {
		return err
	}
	if db.Fence != nil {
		if err := db.Fence(); err != nil {
			return fmt.Errorf("not committed: %w", err)
		}
	}
	return tx.Commit()
}
