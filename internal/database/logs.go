package database

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// PodLogs is what the containers of one pod have printed.
type PodLogs struct {
	// UID is the workflow's.
	Namespace, UID, Pod string
	SavedAt             time.Time
	Containers          []storeapi.Log
}

// Logs holds the output of steps. Only the built-in history has it.
type Logs struct {
	db    *DB
	batch batcher[*PodLogs]
}

// Logs returns those of a database that OpenFile has returned.
func (db *DB) Logs() *Logs {
	l := &Logs{db: db}
	l.batch = batcher[*PodLogs]{db: db, write: l.write}
	return l
}

// These fail only for invalid options.
var (
	compressor, _   = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
	decompressor, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
)

// Put stores a pod's logs, in place of those of an earlier pod of that name in its workflow.
func (l *Logs) Put(ctx context.Context, logs PodLogs) error {
	size := 0
	logs.Containers = slices.Clone(logs.Containers)
	for i := range logs.Containers {
		log := &logs.Containers[i]
		log.Data = compressor.EncodeAll(log.Data, nil)
		size += len(log.Data)
	}
	return l.batch.put(ctx, &logs, size)
}

// rowOverhead is about what a row and its indexes take beside its data, so that a quota bounds empty logs too.
const rowOverhead = 512

func (l *Logs) write(ctx context.Context, pods []*PodLogs) error {
	return l.db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
		for _, p := range pods {
			if err := s.exec(ctx, "delete from tiphys_logs where uid = ? and pod = ?", p.UID, p.Pod); err != nil {
				return err
			}
			var rows []any
			for i, log := range p.Containers {
				rows = append(rows, p.UID, p.Pod, log.Container, p.Namespace, i, p.SavedAt, log.Truncated, len(log.Data)+rowOverhead, log.Data)
			}
			const insert = "insert into tiphys_logs (uid, pod, container, namespace, position, savedat, truncated, size, data) values"
			if err := s.insert(ctx, insert, 9, rows, ""); err != nil {
				return err
			}
		}
		return nil
	})
}

// Get returns a pod's logs in the order in which they were given, or none.
func (l *Logs) Get(ctx context.Context, scope storeapi.Scope, uid, pod string) (logs []storeapi.Log, err error) {
	const query = "select container, truncated, data from tiphys_logs " +
		"where uid = ? and pod = ? and +namespace = ? and +savedat >= ? order by position"
	err = l.db.read(ctx, func(ctx context.Context, s session) error {
		return s.each(ctx, query, []any{uid, pod, scope.Namespace, scope.Since}, func(rows *sql.Rows) error {
			var log storeapi.Log
			if err := rows.Scan(&log.Container, &log.Truncated, &log.Data); err != nil {
				return err
			}
			if log.Data, err = decompressor.DecodeAll(log.Data, nil); err != nil {
				return fmt.Errorf("the log of container %s is damaged: %w", log.Container, err)
			}
			logs = append(logs, log)
			return nil
		})
	})
	return logs, err
}

// Unrecorded returns the UIDs of the workflows that saved a log before a time, and have no record in the same file.
func (l *Logs) Unrecorded(ctx context.Context, before time.Time) (uids []string, err error) {
	const query = "select distinct uid from tiphys_logs indexed by tiphys_logs_by_time where savedat < ? " +
		"and not exists (select 1 from " + recordTable + " r where r.clustername = ? and r.uid = tiphys_logs.uid)"
	err = l.db.read(ctx, func(ctx context.Context, s session) error {
		uids, err = column[string](ctx, s, query, before, FileCluster)
		return err
	})
	return uids, err
}

// Delete removes the logs of workflows.
func (l *Logs) Delete(ctx context.Context, uids []string) error {
	for batch := range slices.Chunk(uids, maxBatch) {
		f := new(filter).in("uid", batch)
		err := l.db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
			return s.exec(ctx, "delete from tiphys_logs"+f.String(), f.args...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Trim brings the logs within a quota of bytes, and returns how many it has removed.
// It takes the oldest of the namespace that has most, so that no namespace can push out another's share.
func (l *Logs) Trim(ctx context.Context, quota int64) (removed int, err error) {
	used, total := map[string]int64{}, int64(0)
	err = l.db.read(ctx, func(ctx context.Context, s session) error {
		return s.each(ctx, "select namespace, sum(size) from tiphys_logs group by namespace", nil, func(rows *sql.Rows) error {
			var namespace string
			var size int64
			err := rows.Scan(&namespace, &size)
			used[namespace] = size
			total += size
			return err
		})
	})
	for err == nil && total > quota && len(used) > 0 {
		largest := slices.MaxFunc(slices.Collect(maps.Keys(used)), func(a, b string) int { return cmp.Compare(used[a], used[b]) })
		var count int
		var freed int64
		count, freed, err = l.removeOldest(ctx, largest, total-quota)
		removed += count
		total -= freed
		if used[largest] -= freed; count == 0 {
			delete(used, largest)
		}
	}
	return removed, err
}

// removeOldest removes one batch, or less once that has freed enough.
func (l *Logs) removeOldest(ctx context.Context, namespace string, enough int64) (count int, freed int64, err error) {
	query := fmt.Sprintf("select rowid, size from tiphys_logs where namespace = ? order by savedat limit %d", maxBatch)
	err = l.db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
		var ids []any
		freed = 0
		err := s.each(ctx, query, []any{namespace}, func(rows *sql.Rows) error {
			var id, size int64
			err := rows.Scan(&id, &size)
			if freed < enough {
				ids = append(ids, id)
				freed += size
			}
			return err
		})
		if count = len(ids); count == 0 || err != nil {
			return err
		}
		return s.exec(ctx, "delete from tiphys_logs where rowid in ("+marks(count)+")", ids...)
	})
	return count, freed, err
}

// Shrink gives the room that was freed in the file back to its volume, a little at a time.
func (l *Logs) Shrink(ctx context.Context) error {
	const pages = 1024
	for {
		free, err := first[int](ctx, session{l.db.dialect, l.db.pool}, "pragma freelist_count")
		if free < pages || err != nil {
			return err
		}
		err = l.db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
			// It frees one page for each row that is read.
			return s.each(ctx, fmt.Sprintf("pragma incremental_vacuum(%d)", pages), nil, func(*sql.Rows) error { return nil })
		})
		if err != nil {
			return err
		}
		if left, err := first[int](ctx, session{l.db.dialect, l.db.pool}, "pragma freelist_count"); left >= free || err != nil {
			return err
		}
	}
}
