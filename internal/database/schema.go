package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// Argo's controller trusts these numbers, and does nothing at or above them. So they are never raised.
const (
	ArchiveVersion = 68
	LocksVersion   = 10
	// oldestArchiveVersion is that of Argo 3.4 and 3.5.
	oldestArchiveVersion = 59
	// noVersion is what Argo stores before its first step.
	noVersion = -1
)

type table struct {
	name, columns string
	indexes       []index
}

type index struct {
	name, columns string
	unique        bool
}

func (t table) create(ctx context.Context, s session) error {
	if err := s.exec(ctx, "create table if not exists "+t.name+" ("+t.columns+")"); err != nil {
		return fmt.Errorf("creating table %s: %w", t.name, err)
	}
	for _, index := range t.indexes {
		if err := index.create(ctx, s, t.name); err != nil {
			return fmt.Errorf("creating index %s: %w", index.name, err)
		}
	}
	return nil
}

func (i index) create(ctx context.Context, s session, table string) error {
	statement := "create index "
	if i.unique {
		statement = "create unique index "
	}
	if _, isMySQL := s.dialect.(mySQL); !isMySQL {
		statement += "if not exists "
	} else if exists, err := i.existsInMySQL(ctx, s, table); exists || err != nil {
		return err
	}
	return s.exec(ctx, statement+i.name+" on "+table+" ("+i.columns+")")
}

func (i index) recreate(ctx context.Context, s session, table string) error {
	drop, exists, err := "drop index if exists "+i.name, true, error(nil)
	if _, isMySQL := s.dialect.(mySQL); isMySQL {
		drop = "drop index " + i.name + " on " + table
		exists, err = i.existsInMySQL(ctx, s, table)
	}
	if exists && err == nil {
		err = s.exec(ctx, drop)
	}
	if err != nil {
		return err
	}
	return i.create(ctx, s, table)
}

func (i index) existsInMySQL(ctx context.Context, s session, table string) (bool, error) {
	count, err := first[int](ctx, s, `select count(*) from information_schema.statistics
		where table_schema = database() and table_name = ? and index_name = ?`, table, i.name)
	return count > 0, err
}

// hasColumn is also false if the table does not exist.
func hasColumn(ctx context.Context, s session, table, name string) (bool, error) {
	query := "select count(*) from information_schema.columns where table_schema = database() and table_name = ? and column_name = ?"
	if _, isMySQL := s.dialect.(mySQL); !isMySQL {
		query = "select count(*) from pg_attribute where attrelid = to_regclass(?) and attname = ?"
	}
	count, err := first[int](ctx, s, query, table, name)
	return count > 0, err
}

// A history is the table in which Argo keeps a schema's version.
type history string

func (h history) read(ctx context.Context, s session) (int, error) {
	if exists, err := hasColumn(ctx, s, string(h), "schema_version"); !exists {
		return noVersion, err
	}
	version, err := first[int](ctx, s, "select schema_version from "+string(h))
	if errors.Is(err, ErrNotFound) {
		return noVersion, nil
	}
	return version, err
}

func (h history) write(ctx context.Context, s session, version int) error {
	own := table{name: string(h), columns: "schema_version int not null, primary key (schema_version)"}
	if err := own.create(ctx, s); err != nil {
		return err
	}
	count, err := first[int](ctx, s, "select count(*) from "+own.name)
	switch {
	case err != nil:
		return err
	case count == 0:
		return s.exec(ctx, "insert into "+own.name+" (schema_version) values (?)", version)
	}
	return s.exec(ctx, "update "+own.name+" set schema_version = ? where schema_version < ?", version, version)
}

// migrate changes a schema while no other Tiphys does. It has no time limit, since a step may rewrite a large table.
//
// MySQL commits each change by itself. So every step can be repeated, and a version is stored only after its step.
func (db *DB) migrate(ctx context.Context, steps func(context.Context, session) error) error {
	if _, isMySQL := db.dialect.(mySQL); !isMySQL {
		return db.transact(ctx, sql.LevelReadCommitted, func(ctx context.Context, s session) error {
			if err := s.exec(ctx, "select pg_advisory_xact_lock(hashtext('tiphys_schema'))"); err != nil {
				return err
			}
			return steps(ctx, s)
		})
	}
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	s := session{db.dialect, conn}
	const lock = "md5(concat('tiphys_schema.', database()))" // one server has one set of names, of limited length
	if taken, err := first[bool](ctx, s, "select get_lock("+lock+", 10)"); !taken {
		return errors.Join(err, errors.New("another controller is changing the schema"))
	}
	return errors.Join(steps(ctx, s), s.exec(ctx, "do release_lock("+lock+")"))
}

// createMissing spares a user who may not create tables the refusal, as long as they all exist.
func createMissing(ctx context.Context, s session, tables ...table) error {
	for _, t := range tables {
		firstColumn, _, _ := strings.Cut(t.columns, " ")
		exists, err := hasColumn(ctx, s, t.name, firstColumn)
		if err == nil && !exists {
			err = t.create(ctx, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
