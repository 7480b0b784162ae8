package databases

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/tiphys-io/tiphys/internal/database"
)

const (
	checkInterval = time.Second
	pingTimeout   = 10 * time.Second
	// firstCheckPatience is long enough to create a schema.
	firstCheckPatience = 5 * time.Second
)

// Health is whether a database answers, and has its tables.
type Health struct {
	name    string
	db      *database.DB
	prepare func(context.Context) error

	// Neither is set before the first check.
	up, down atomic.Bool
	// checked is closed after the first check, or firstCheckPatience after somebody first waited for that.
	checked     chan struct{}
	markChecked func()
	// complaints keeps a long outage from filling the log.
	complaints *rate.Sometimes
}

func newHealth(name string, db *database.DB, prepare func(context.Context) error) *Health {
	h := &Health{name: name, db: db, prepare: prepare, checked: make(chan struct{}), complaints: newComplaints()}
	h.markChecked = sync.OnceFunc(func() { close(h.checked) })
	return h
}

func newComplaints() *rate.Sometimes { return &rate.Sometimes{Interval: time.Minute} }

// Up is false until the leader has found that the database works.
func (h *Health) Up() bool { return h.up.Load() }

// Down is true once the leader has found that it does not.
func (h *Health) Down() bool { return h.down.Load() }

// check reports whether the database has just come up. It is prepared anew each time, since it may have come back empty.
func (h *Health) check(ctx context.Context, log logrus.FieldLogger) (recovered bool) {
	defer h.markChecked()
	limited, cancel := context.WithTimeout(ctx, pingTimeout)
	err := h.db.Ping(limited)
	cancel()
	if err == nil && !h.Up() {
		err = h.prepare(ctx)
	}
	wasUp := h.up.Swap(err == nil)
	h.down.Store(err != nil)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		h.complaints.Do(func() {
			log.WithField("database", h.name).WithError(err).Error("The database cannot be used; only what needs it waits")
		})
	case !wasUp:
		h.complaints = newComplaints()
		log.WithField("database", h.name).Info("The database is ready")
	}
	return err == nil && !wasUp
}

func (h *Health) awaitFirstCheck(ctx context.Context) {
	select {
	case <-h.checked:
	case <-ctx.Done():
	case <-time.After(firstCheckPatience):
		h.markChecked()
	}
}

// retire closes a database that the config map no longer names, once the calls under way have ended.
func (h *Health) retire() { go func() { _ = h.db.Close() }() }
