package listing

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

const (
	labelTable  = rig.RecordTable + "_labels"
	clusterName = "default"
	chunkSize   = 5000
)

// definitions lists how to drop each key and index of the two tables, and how to make it again. The foreign key comes first.
const definitions = `
	select format('alter table %s drop constraint %I', conrelid::regclass, conname), contype = 'f' as last,
		format('alter table %s add constraint %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
	from pg_constraint where conrelid in ($1::regclass, $2::regclass) and contype in ('p', 'f')
	union all
	select format('drop index %s', indexrelid::regclass), false, pg_get_indexdef(indexrelid)
	from pg_index where indrelid in ($1::regclass, $2::regclass) and not indisprimary
	order by last desc`

// fill loads the records into the controller's empty tables. For speed, their keys and indexes are made again afterwards.
func (a archive) fill(ctx context.Context, db *rig.Database, progress func(string)) error {
	var drops, creates, lasts []string
	err := withConnection(ctx, db, func(conn *pgx.Conn) error {
		var drop, create string
		var last bool
		rows, _ := conn.Query(ctx, definitions, rig.RecordTable, labelTable) // ForEachRow returns the error
		_, err := pgx.ForEachRow(rows, []any{&drop, &last, &create}, func() error {
			drops = append(drops, drop)
			if last {
				lasts = append(lasts, create+" not valid")
			} else {
				creates = append(creates, create)
			}
			return nil
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("read the schema: %w", err)
	}
	if err := execute(ctx, db, drops...); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for from := 0; from < a.size && groupCtx.Err() == nil; from += chunkSize {
		progress(fmt.Sprintf("%d/%d records", from, a.size))
		group.Go(func() error {
			return withConnection(groupCtx, db, func(conn *pgx.Conn) error { return a.copyChunk(groupCtx, conn, from) })
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("load the records: %w", err)
	}
	progress("indexing")
	if err := execute(ctx, db, append(creates, lasts...)...); err != nil {
		return err
	}
	progress("vacuuming") // as autovacuum would have, and must not while the clock runs
	return execute(ctx, db, "vacuum analyze "+rig.RecordTable+", "+labelTable)
}

func (a archive) copyChunk(ctx context.Context, conn *pgx.Conn, from int) error {
	var records, labels [][]any
	for number := from; number < min(from+chunkSize, a.size); number++ {
		r := a.record(number)
		document, err := r.document()
		if err != nil {
			return err
		}
		row := []any{clusterName, "", r.uid, r.name, r.namespace, string(r.phase), document, r.started, r.finished(), r.started}
		records = append(records, row)
		for name, value := range r.labels() {
			labels = append(labels, []any{clusterName, r.uid, name, value})
		}
	}
	columns := []string{
		"clustername", "instanceid", "uid", "name", "namespace", "phase", "workflow", "startedat", "finishedat", "creationtimestamp",
	}
	if _, err := conn.CopyFrom(ctx, pgx.Identifier{rig.RecordTable}, columns, pgx.CopyFromRows(records)); err != nil {
		return err
	}
	_, err := conn.CopyFrom(ctx, pgx.Identifier{labelTable}, []string{"clustername", "uid", "name", "value"}, pgx.CopyFromRows(labels))
	return err
}

func execute(ctx context.Context, db *rig.Database, statements ...string) error {
	return withConnection(ctx, db, func(conn *pgx.Conn) error {
		for _, statement := range append([]string{"set maintenance_work_mem = '1GB'"}, statements...) {
			if _, err := conn.Exec(ctx, statement); err != nil {
				return fmt.Errorf("%s: %w", statement, err)
			}
		}
		return nil
	})
}

func withConnection(ctx context.Context, db *rig.Database, use func(*pgx.Conn) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	err = conn.Raw(func(raw any) error { return use(raw.(*stdlib.Conn).Conn()) })
	return errors.Join(err, conn.Close())
}
