// Package noderows deletes the rows of offloaded nodes that no workflow needs.
//
// A row does not say whose it is, and instances may share the table. So a row is deleted only if its workflow is or was
// in this controller's cache, or if its name says that this controller wrote it.
package noderows

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/database"
)

// Argo's server writes a row before the workflow that names it, and may come to name an old one again. Its rows get this many graces.
const gracesForArgo = 20

type Config struct {
	Client    *stored.Client
	Workflows cache.Store
	// OtherInstances selects the workflows that are not this controller's.
	OtherInstances func() string
	// Reading reports whether the nodes of a deleted workflow have yet to be read.
	Reading func(types.UID) bool
	Log     logrus.FieldLogger
}

// Collector sweeps the table, which is small: it has a few rows for each large workflow.
type Collector struct {
	// Grace is the time between two sweeps, and so the least for which a row stays, for readers of an older version.
	Grace time.Duration

	config Config
	// unnamed has the number of sweeps in a row that have found each row unused.
	unnamed map[database.NodesKey]int

	mu sync.Mutex
	// ours has the UIDs of the workflows that had rows while they were in the cache.
	ours sets.Set[types.UID]
}

func New(config Config) *Collector {
	return &Collector{Grace: 15 * time.Second, config: config, ours: sets.New[types.UID]()}
}

// WorkflowChanged is the event handler for workflows. One of its arguments may be nil.
func (c *Collector) WorkflowChanged(before, after *stored.Object) {
	if before != nil && (after == nil || after.UID != before.UID) && c.config.Client.Table() != nil && before.Row() != "" {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.ours.Insert(before.UID)
	}
}

// Run sweeps until ctx ends. The cache of workflows must be filled.
func (c *Collector) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if table := c.config.Client.Table(); table != nil && table.Up() {
			if err := c.sweep(ctx, table); err != nil && ctx.Err() == nil {
				c.config.Log.WithError(err).Warn("Cannot delete unused rows of offloaded nodes; will retry")
			}
		}
	}, c.Grace)
}

func (c *Collector) sweep(ctx context.Context, table *stored.NodeTable) error {
	c.mu.Lock()
	ours := c.ours.Clone()
	c.mu.Unlock()
	// The rows are read first and the workflows after, so that none was written for a later version than is seen.
	keys, err := table.Keys(ctx)
	if err != nil {
		return err
	}
	rows := map[types.UID][]database.NodesKey{}
	for _, key := range keys {
		rows[types.UID(key.UID)] = append(rows[types.UID(key.UID)], key)
	}
	cached := c.cachedAmong(rows)
	s := &sweep{Collector: c, table: table, found: map[database.NodesKey]int{}, elsewhere: map[string]sets.Set[types.UID]{}}
	var errs []error
	var garbage []database.NodesKey
	for uid, keys := range rows {
		var unused []database.NodesKey
		var err error
		if obj := cached[uid]; obj != nil {
			unused, err = s.superseded(ctx, obj, keys)
		} else if ours.Has(uid) || slices.ContainsFunc(keys, func(key database.NodesKey) bool { return table.Wrote(key.Version) }) {
			unused, err = s.orphaned(ctx, uid, keys)
		}
		garbage, errs = append(garbage, unused...), append(errs, err)
	}
	c.unnamed = s.found

	c.mu.Lock()
	for uid := range ours {
		if rows[uid] == nil {
			c.ours.Delete(uid)
		}
	}
	c.ours.Insert(slices.Collect(maps.Keys(cached))...)
	c.mu.Unlock()
	return errors.Join(append(errs, table.Delete(ctx, garbage))...)
}

func (c *Collector) cachedAmong(rows map[types.UID][]database.NodesKey) map[types.UID]*stored.Object {
	cached := map[types.UID]*stored.Object{}
	if len(rows) == 0 {
		return cached
	}
	for _, item := range c.config.Workflows.List() {
		if obj := item.(*stored.Object); rows[obj.UID] != nil {
			cached[obj.UID] = obj
		}
	}
	return cached
}

// sweep is one look at the table.
type sweep struct {
	*Collector
	table *stored.NodeTable
	// found becomes the collector's unnamed.
	found map[database.NodesKey]int
	// elsewhere has the workflows of other instances, for each namespace that has been read.
	elsewhere map[string]sets.Set[types.UID]
}

// due notes that rows are unused, and returns those that have been for long enough.
func (s *sweep) due(keys []database.NodesKey) (due []database.NodesKey) {
	for _, key := range keys {
		s.found[key] = s.unnamed[key] + 1
		if s.found[key] > gracesForArgo || s.found[key] > 1 && s.table.Wrote(key.Version) {
			due = append(due, key)
		}
	}
	return due
}

// superseded returns the rows that a live workflow does not name, and that no write of ours can come to name.
func (s *sweep) superseded(ctx context.Context, obj *stored.Object, keys []database.NodesKey) ([]database.NodesKey, error) {
	row := obj.Row()
	due := s.due(slices.DeleteFunc(keys, func(key database.NodesKey) bool { return key.Version == row }))
	if len(due) == 0 {
		return nil, nil
	}
	live, err := s.config.Client.GetWhole(ctx, cache.MetaObjectToName(obj))
	if apierrors.IsNotFound(err) || err == nil && live.UID != obj.UID {
		return nil, nil // they are orphans at the next sweep
	}
	if err != nil {
		return nil, fmt.Errorf("reading workflow %s: %w", cache.MetaObjectToName(obj), err)
	}
	row = live.Row()
	return slices.DeleteFunc(due, func(key database.NodesKey) bool { return key.Version == row || s.table.WroteFor(key.Version, live) }), nil
}

// orphaned returns the rows of a workflow that has left the cache, unless it has only been given to another instance.
func (s *sweep) orphaned(ctx context.Context, uid types.UID, keys []database.NodesKey) ([]database.NodesKey, error) {
	if s.config.Reading(uid) {
		return nil, nil
	}
	// All go together, or those of Argo's would be left with nothing to say whose they are.
	if len(s.due(keys)) < len(keys) {
		return nil, nil
	}
	namespace := keys[0].Namespace
	if s.elsewhere[namespace] == nil {
		uids, err := s.config.Client.UIDs(ctx, namespace, s.config.OtherInstances())
		if err != nil {
			return nil, fmt.Errorf("listing the workflows of other instances: %w", err)
		}
		s.elsewhere[namespace] = uids
	}
	if s.elsewhere[namespace].Has(uid) {
		return nil, nil
	}
	return keys, nil
}
