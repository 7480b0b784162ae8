package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/workflow"
)

// startDatabase starts the trial's own PostgreSQL, which tearDown stops.
func (t *trial) startDatabase(ctx context.Context) (err error) {
	if t.server, err = dbserver.Start(ctx, dbserver.PostgreSQL); err != nil {
		return err
	}
	t.database, err = t.client.CreateDatabase(ctx, t.server)
	return err
}

func (t *trial) stopDatabase() (err error) {
	if t.database != nil {
		err = t.database.Close()
	}
	if t.server != nil {
		err = errors.Join(err, t.server.Stop())
	}
	return err
}

// manyArchived is many, with a clock that runs until the database has every record.
func (t *trial) manyArchived(ctx context.Context, size int) error {
	b := t.tracker.expect("many", size, shape{steps: 1})
	start := time.Now()
	if err := t.timed(report.Complete, start, t.complete(ctx, b)); err != nil {
		return t.timed(report.Archived, start, err)
	}
	t.setPercentiles(b.latencies, report.LatencyP50, report.LatencyP90, report.LatencyP99)
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return t.timed(report.Archived, start, t.awaitRecords(groupCtx)) })
	group.Go(func() error { return t.timed(report.MarkedArchived, start, t.tracker.await(groupCtx, b.allMarked)) })
	group.Go(func() error { return t.timeRelease(groupCtx, b, start, 0) })
	return group.Wait()
}

// awaitRecords asks the database itself, since the label is the controller's own word.
func (t *trial) awaitRecords(ctx context.Context) error {
	var count int
	var err error
	if cause := rig.Await(ctx, func() bool {
		err = t.database.QueryRowContext(ctx, "select count(*) from "+rig.RecordTable).Scan(&count)
		return err != nil && ctx.Err() == nil || count >= len(t.tracker.jobs) // No more are added.
	}); cause != nil {
		return cause
	}
	return err
}

// verifyRecords requires one whole record of each workflow, with its labels, and no other.
func (t *trial) verifyRecords(ctx context.Context) error {
	var all, whole int
	err := t.database.QueryRowContext(ctx, `select count(*), count(distinct name) filter (where phase = $1
			and workflow #>> '{status,nodes}' like '%"Pod"%' and workflow #>> '{metadata,name}' = name
			and exists (select from `+rig.RecordTable+`_labels l where (l.clustername, l.uid, l.name) = (w.clustername, w.uid, $2)))
		from `+rig.RecordTable+" w", string(workflow.Succeeded), workflow.LabelPhase).Scan(&all, &whole)
	if want := len(t.tracker.jobs); err == nil && (all != want || whole != want) {
		return fmt.Errorf("the archive has %d records of %d workflows, and %d are whole", all, want, whole)
	}
	return err
}
