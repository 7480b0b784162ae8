package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/databases"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/internal/database"
)

const (
	// expiryBatch keeps each delete short, however much has expired.
	expiryBatch = 500
	// The time between two sweeps is a tenth of the shortest TTL, within these bounds.
	minSweepInterval = time.Second
	maxSweepInterval = time.Minute
)

// Expiry removes the records that have had their time, with their logs and their artifacts in the built-in store.
type Expiry struct {
	Databases *databases.Set
	Workflows cache.Store
	// Store is nil if the controller hosts none.
	Store   Store
	Metrics *metrics.Metrics
	Clock   clock.Clock
	Log     logrus.FieldLogger
}

// Run sweeps until ctx ends. The cache of workflows must be filled.
func (e *Expiry) Run(ctx context.Context) {
	for last := (time.Time{}); ; {
		unchecked := slices.ContainsFunc(e.Databases.Archives(), func(a *databases.Archive) bool { return !a.Up() && !a.Down() })
		if now := e.Clock.Now(); now.Sub(last) >= e.interval() && !unchecked {
			last = now
			if err := e.Sweep(ctx); err != nil && ctx.Err() == nil {
				e.Log.WithError(err).Warn("Cannot remove all expired records; will retry")
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-e.Clock.After(minSweepInterval):
		}
	}
}

func (e *Expiry) interval() time.Duration {
	interval := maxSweepInterval
	for _, archive := range e.Databases.Archives() {
		if archive.TTL > 0 {
			interval = min(interval, archive.TTL/10)
		}
	}
	return interval
}

// Sweep removes all that is due now.
func (e *Expiry) Sweep(ctx context.Context) error {
	var errs []error
	for _, archive := range e.Databases.Archives() {
		if archive.TTL > 0 && !archive.Down() {
			errs = append(errs, e.expire(ctx, archive))
		}
	}
	if e.Databases.Logs != nil {
		errs = append(errs, e.expireLogs(ctx))
	}
	return errors.Join(errs...)
}

// expire goes on past a record whose artifacts cannot be deleted, and keeps it for the next sweep.
func (e *Expiry) expire(ctx context.Context, archive *databases.Archive) (failure error) {
	before := e.Clock.Now().Add(-archive.TTL)
	for kept := 0; ; {
		batch, err := archive.Expired(ctx, before, kept, expiryBatch)
		if len(batch) == 0 || err != nil {
			return errors.Join(failure, err)
		}
		inUse := usedByWorkflows(e.Workflows)
		if e.Store != nil { // else a run shares nothing that goes with its record
			if err := inUse.addHeirs(ctx, archive, batch); err != nil {
				return errors.Join(failure, err)
			}
		}
		var uids []string
		for _, expired := range batch {
			if inUse.has(expired) {
				kept++
			} else if err := e.deleteArtifacts(ctx, archive, expired); err != nil {
				kept++
				failure = fmt.Errorf("the artifacts of %s/%s: %w", expired.Namespace, expired.Name, err)
			} else {
				uids = append(uids, expired.UID)
			}
		}
		if logs := e.Databases.Logs; logs != nil {
			err = logs.Delete(ctx, uids)
		}
		if err == nil {
			err = archive.Delete(ctx, before, uids)
		}
		if err != nil {
			return errors.Join(failure, err)
		}
		e.Metrics.RecordsExpired.Add(float64(len(uids)))
	}
}

func (e *Expiry) deleteArtifacts(ctx context.Context, archive *databases.Archive, expired database.Expired) error {
	if e.Store == nil {
		return nil
	}
	wf, err := archive.Decoded(ctx, expired.Namespace, expired.UID)
	if wf == nil {
		return err // if nothing says which artifacts are the run's alone, they stay
	}
	wf.Namespace, wf.UID = expired.Namespace, types.UID(expired.UID)
	return deleteGenerated(ctx, e.Store, wf)
}

// expireLogs removes those that no record in the built-in history takes along, and keeps all within their quota.
func (e *Expiry) expireLogs(ctx context.Context) error {
	logs, history := e.Databases.Logs, e.Databases.History
	if history.TTL > 0 {
		uids, err := logs.Unrecorded(ctx, e.Clock.Now().Add(-history.TTL))
		if len(uids) > 0 && err == nil {
			err = logs.Delete(ctx, slices.DeleteFunc(uids, usedByWorkflows(e.Workflows).uids.Has))
		}
		if err != nil {
			return err
		}
	}
	if history.LogQuota > 0 {
		removed, err := logs.Trim(ctx, history.LogQuota)
		e.Metrics.LogsLost.WithLabelValues("quota").Add(float64(removed))
		if err != nil {
			return err
		}
	}
	return logs.Shrink(ctx)
}
