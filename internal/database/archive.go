package database

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

// Record is a finished workflow.
type Record struct {
	UID, Namespace, Name, Phase      string
	CreatedAt, StartedAt, FinishedAt time.Time
	Labels                           map[string]string
	// JSON is the whole object.
	JSON []byte
}

// Owner says which rows of a shared database are one controller's.
type Owner struct {
	Cluster, Instance string
	// Namespace is "" for all.
	Namespace string
}

// Archive holds the records of finished workflows. Every kind of database has the same tables for it.
type Archive struct {
	db    *DB
	owner Owner
	batch batcher[*Record]
	// hasCreation is set once the table is known to have that column, which skipMigration may keep from it.
	hasCreation atomic.Bool
}

// Archive returns the records of one owner.
func (db *DB) Archive(owner Owner) *Archive {
	a := &Archive{db: db, owner: owner}
	a.batch = batcher[*Record]{db: db, write: a.write}
	_, isFile := db.dialect.(sqLite)
	a.hasCreation.Store(isFile)
	return a
}

// MaxSize is the length of the longest JSON that a record can have.
func (a *Archive) MaxSize() int { return a.db.MaxValue() }

// Refused is DB.Refused.
func (a *Archive) Refused(err error) bool { return a.db.Refused(err) }

// Latency is how long a Put takes at present.
func (a *Archive) Latency() time.Duration { return a.batch.latency() }

// Put stores a record, in place of any with its UID.
func (a *Archive) Put(ctx context.Context, record *Record) error {
	return a.batch.put(ctx, record, len(record.JSON))
}

func (a *Archive) write(ctx context.Context, records []*Record) error {
	latest := map[string]*Record{}
	for _, record := range records {
		latest[record.UID] = record
	}
	uids := slices.Sorted(maps.Keys(latest))
	return a.db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
		if !a.hasCreation.Load() {
			has, err := hasColumn(ctx, s, recordTable, "creationtimestamp")
			if err != nil {
				return err
			}
			a.hasCreation.Store(has)
		}
		columns, width := "clustername, instanceid, uid, name, namespace, phase, workflow, startedat, finishedat", 9
		if a.hasCreation.Load() {
			columns, width = columns+", creationtimestamp", width+1
		}
		var rows, labels []any
		for _, uid := range uids {
			r := latest[uid]
			row := []any{
				a.owner.Cluster, a.owner.Instance, uid, r.Name, r.Namespace, fmt.Sprintf("%.25s", r.Phase),
				a.encode(r.JSON), r.StartedAt, r.FinishedAt, r.CreatedAt,
			}
			rows = append(rows, row[:width]...)
			for name, value := range r.Labels {
				labels = append(labels, a.owner.Cluster, uid, name, value)
			}
		}
		replaced := where("clustername = ?", a.owner.Cluster).in("uid", uids)
		if err := s.exec(ctx, "delete from "+recordTable+replaced.String(), replaced.args...); err != nil {
			return err
		}
		if err := s.insert(ctx, "insert into "+recordTable+" ("+columns+") values", width, rows, ""); err != nil {
			return err
		}
		onDuplicate := ""
		if _, isMySQL := s.dialect.(mySQL); isMySQL { // its key takes two names that differ in case for one
			onDuplicate = " on duplicate key update name = name"
		}
		return s.insert(ctx, "insert into "+labelTable+" (clustername, uid, name, value) values", 4, labels, onDuplicate)
	})
}

func (a *Archive) encode(text []byte) string {
	if _, isPostgreSQL := a.db.dialect.(*postgreSQL); isPostgreSQL {
		text = hideNULs(text)
	}
	return string(text)
}

func (a *Archive) decode(text []byte) []byte {
	if _, isPostgreSQL := a.db.dialect.(*postgreSQL); isPostgreSQL {
		return restoreNULs(text)
	}
	return text
}

func (a *Archive) own() *filter {
	f := where("clustername = ? and instanceid = ?", a.owner.Cluster, a.owner.Instance)
	if a.owner.Namespace != "" {
		f.and("namespace = ?", a.owner.Namespace)
	}
	return f
}

// Get returns the JSON of a record, or ErrNotFound.
func (a *Archive) Get(ctx context.Context, namespace, uid string) (text []byte, err error) {
	f := a.own().and("uid = ? and namespace = ?", uid, namespace)
	err = a.db.read(ctx, func(ctx context.Context, s session) error {
		text, err = first[[]byte](ctx, s, "select workflow from "+recordTable+f.String(), f.args...)
		return err
	})
	return a.decode(text), err
}

// Expired is a record that has been kept for long enough.
type Expired struct{ UID, Namespace, Name string }

// Expired returns the records that finished before a time, the oldest first, but for the first skip of them.
func (a *Archive) Expired(ctx context.Context, before time.Time, skip, limit int) (expired []Expired, err error) {
	f := a.own().and("finishedat < ?", before)
	query := fmt.Sprintf("select uid, namespace, name from %s%s order by finishedat, uid limit %d offset %d", recordTable, f, limit, skip)
	err = a.db.read(ctx, func(ctx context.Context, s session) error {
		return s.each(ctx, query, f.args, func(rows *sql.Rows) error {
			var e Expired
			err := rows.Scan(&e.UID, &e.Namespace, &e.Name)
			expired = append(expired, e)
			return err
		})
	})
	return expired, err
}

// Delete removes records, unless they have since been replaced by ones that finished after that time.
func (a *Archive) Delete(ctx context.Context, before time.Time, uids []string) error {
	if len(uids) == 0 {
		return nil
	}
	f := a.own().and("finishedat < ?", before).in("uid", uids)
	return a.db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
		return s.exec(ctx, "delete from "+recordTable+f.String(), f.args...)
	})
}
