package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
)

// etcd keeps every version of an object until it is compacted, in a file that it maps into memory. An API server
// compacts by age alone, and five minutes of a long workflow's versions are gigabytes. So we also compact by size.
const (
	smallHistory = 16 << 20
	largeHistory = 1 << 30
	historyAge   = storagebackend.DefaultCompactInterval
	historyCheck = 250 * time.Millisecond
)

// CompactRevision returns the oldest revision that can still be read. It makes Etcd an etcd3.Compactor.
func (e *Etcd) CompactRevision() int64 { return max(0, e.server.Server.KV().FirstRev()) }

func (e *Etcd) revision() int64 { return e.server.Server.KV().Rev() }

// trimHistory compacts until ctx ends. A period lasts until the database has grown by limit bytes, or for historyAge.
// At its end, the periods before it are dropped.
func (e *Etcd) trimHistory(ctx context.Context, limit int64) {
	ticker := time.NewTicker(historyCheck)
	defer ticker.Stop()
	backend := e.server.Server.Backend()
	began, revision, smallest := time.Now(), e.revision(), backend.SizeInUse()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		size := backend.SizeInUse()
		smallest = min(smallest, size) // The last compaction frees its pages a little later.
		if size-smallest < limit && time.Since(began) < historyAge {
			continue
		}
		if err := e.compact(ctx, revision); err != nil && ctx.Err() == nil {
			logrus.WithField("component", "etcd").WithError(err).Warn("Cannot drop old versions")
		}
		began, revision, smallest = time.Now(), e.revision(), backend.SizeInUse()
	}
}

// compact drops what was replaced before a revision.
func (e *Etcd) compact(ctx context.Context, revision int64) error {
	if revision <= e.CompactRevision() {
		return nil
	}
	e.server.Server.ForceSnapshot() // A start reads into memory all that was logged since the last one.
	_, err := e.client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}

// shrink returns the space of old versions to the disk, and lets an etcd that has reached its quota take writes again.
// It must precede the first client. It costs a copy of what is live, and a start has just read the whole file.
func (e *Etcd) shrink(ctx context.Context) error {
	if e.server.Server.Backend().Size() < 4*smallHistory {
		return nil
	}
	if err := e.compact(ctx, e.revision()); err != nil {
		return fmt.Errorf("drop old versions: %w", err)
	}
	if err := e.server.Server.Defragment(); err != nil {
		return fmt.Errorf("defragment: %w", err)
	}
	_, err := e.client.AlarmDisarm(ctx, &clientv3.AlarmMember{})
	return err
}
