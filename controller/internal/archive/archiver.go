// Package archive keeps the record of each workflow that has ended, and its steps' logs, and removes them once they have expired.
//
// The engine gives a workflow a finalizer, which comes off only once its record is stored. So the backlog is in the workflows
// themselves, and survives an outage of the database and a restart. No workflow waits for the archive to run or to end.
package archive

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/databases"
	"github.com/tiphys-io/tiphys/controller/internal/events"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	taskTimeout = 5 * time.Minute
	// recordedFor is how long it is remembered that a record is stored. Forgetting that costs another write of it.
	recordedFor = time.Minute

	// A workflow's end waits for its record at most aheadPatience, and not at all unless the archive answers within aheadLatency.
	aheadPatience = 250 * time.Millisecond
	aheadLatency  = 100 * time.Millisecond
)

type Config struct {
	queue.Config
	Core      corev1client.PodsGetter
	Client    *stored.Client
	Workflows cache.Store
	// Pods is the cache of pods that are not yet released, with indexes.Pods.
	Pods      cache.Indexer
	Databases *databases.Set
	Metrics   *metrics.Metrics
	Events    *events.Recorder
}

// Archiver stores records, on a queue of its own.
type Archiver struct {
	config Config
	tasks  *queue.Queue[task]
	// gone maps the UID of a workflow that has left the watch without a record to its last *stored.Object.
	gone sync.Map
	// recorded maps a UID to the recordID of what was last stored.
	recorded *utilcache.Expiring
}

// task names a workflow in the cache or, with gone set, one that has left it.
type task struct {
	workflow cache.ObjectName
	gone     types.UID
}

func (t task) flow() fair.Flow { return queue.ByNamespace(t.workflow) }
func (t task) String() string  { return "archive workflow " + t.workflow.String() }

func New(config Config) *Archiver {
	return &Archiver{config: config, tasks: queue.New(config.Config, task.flow), recorded: utilcache.NewExpiring()}
}

func (a *Archiver) Run(ctx context.Context) {
	a.tasks.Run(ctx, func(ctx context.Context, t task) error {
		ctx, cancel := context.WithTimeout(ctx, taskTimeout)
		defer cancel()
		if t.gone != "" {
			return a.syncGone(ctx, t)
		}
		return a.sync(ctx, t.workflow)
	})
}

// WorkflowChanged is the event handler for workflows. One of its arguments may be nil.
func (a *Archiver) WorkflowChanged(before, after *stored.Object) {
	if after != nil && after.DueForArchive() {
		a.tasks.Add(task{workflow: cache.MetaObjectToName(after)})
	}
	left := before != nil && (after == nil || after.UID != before.UID)
	if left && (!before.Completed() || before.Summary.Unarchived) && a.config.Databases.Archive() != nil {
		a.gone.Store(before.UID, before)
		a.tasks.Add(task{workflow: cache.MetaObjectToName(before), gone: before.UID})
	}
}

// PodChanged is the event handler for pods that are not yet released, if logs are kept. One of its arguments may be nil.
func (a *Archiver) PodChanged(before, after *corev1.Pod) {
	if before != nil && (after == nil || after.UID != before.UID) {
		a.tasks.Add(task{workflow: indexes.WorkflowOf(before)})
	}
}

// CheckAll queues the whole backlog, for when a database has come up or the settings have changed.
func (a *Archiver) CheckAll() {
	for _, item := range a.config.Workflows.List() {
		a.WorkflowChanged(nil, item.(*stored.Object))
	}
	for uid, obj := range a.gone.Range {
		a.tasks.Add(task{workflow: cache.MetaObjectToName(obj.(*stored.Object)), gone: uid.(types.UID)})
	}
}

// Reading reports whether the nodes of a workflow that has gone are still needed for its record.
func (a *Archiver) Reading(uid types.UID) bool {
	_, parked := a.gone.Load(uid)
	return parked
}

// Ahead stores the record of a version that ends its workflow, and marks that version as archived. That spares the API server a
// second write. It does nothing unless the record can be stored at once, and then the queue sees to it.
//
// No write of a controller may be missing from the version before. Then, if this one is not stored, a later end replaces the record.
func (a *Archiver) Ahead(ctx context.Context, version *stored.Version) {
	obj, archive := version.Object, a.config.Databases.Archive()
	if archive == nil || !obj.Completed() || !slices.Contains(obj.Finalizers, workflow.ArchiveFinalizer) || obj.DeletionTimestamp != nil {
		return
	}
	// The last pods' logs are yet to be saved, and the finalizer keeps those pods from being deleted with their owner.
	if a.config.Databases.KeepsLogs() || !archive.Up() || archive.Latency() > aheadLatency || version.Costly() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, aheadPatience)
	defer cancel()
	if a.put(ctx, archive, version) == nil {
		version.Object = archived(obj, archive)
	}
}

// archived returns a shallow copy of a workflow as it is to be once its record is in an archive, or with nil once it is to have none.
//
// The label stays Pending until Argo's server can show the record, so that no TTL deletes what was meant for its archive.
func archived(obj *stored.Object, archive *databases.Archive) *stored.Object {
	next := obj.WithoutFinalizers(workflow.ArchiveFinalizer)
	if archive != nil && !archive.BuiltIn {
		next.Labels = maps.Clone(obj.Labels)
		lazymap.Set(&next.Labels, workflow.LabelArchiving, workflow.ArchivingArchived)
	}
	return next
}

func (a *Archiver) sync(ctx context.Context, name cache.ObjectName) error {
	obj, archive := stored.Cached(a.config.Workflows, name), a.config.Databases.Archive()
	if obj == nil || !obj.DueForArchive() {
		return nil
	}
	forced := workflow.IsForceDeleted(obj.Meta())
	if !slices.Contains(obj.Finalizers, workflow.ArchiveFinalizer) && (archive == nil || archive.BuiltIn || forced) {
		return nil
	}
	if archive == nil || forced { // syncGone does what it can for the record
		return a.config.Client.PatchMetadata(ctx, obj, archived(obj, nil))
	}
	err := a.record(ctx, archive, obj)
	if errors.Is(err, offload.ErrOutdated) {
		return nil // an event is on its way
	}
	if err != nil {
		return errors.Join(err, a.deleteRunningPods(ctx, obj))
	}
	if a.config.Databases.KeepsLogs() && len(indexes.PodsOf(a.config.Pods, name, obj.UID)) > 0 {
		return nil // a pod is released once its logs are saved, and that leads back here
	}
	// If the cache was behind, this is refused. Whatever ends the workflow next then replaces the record.
	return a.config.Client.PatchMetadata(ctx, obj, archived(obj, archive))
}

// recordID tells one record of a workflow from another.
type recordID struct {
	archive *databases.Archive
	status  uint32
}

func (a *Archiver) isRecorded(archive *databases.Archive, obj *stored.Object) bool {
	last, _ := a.recorded.Get(obj.UID)
	return last == recordID{archive, crc32.ChecksumIEEE(obj.Status)}
}

// record stores the record of a version, unless it has just been.
func (a *Archiver) record(ctx context.Context, archive *databases.Archive, obj *stored.Object) error {
	if a.isRecorded(archive, obj) {
		return nil
	}
	version, err := a.load(ctx, obj)
	if err == nil {
		err = a.put(ctx, archive, version)
	}
	if errors.Is(err, stored.ErrTooLarge) || archive.Refused(err) {
		a.config.Events.Warn(&workflow.Workflow{ObjectMeta: obj.ObjectMeta}, "ArchiveFailed", fmt.Sprintf("%.1000s", err))
	}
	if err != nil {
		return fmt.Errorf("storing the record: %w", err)
	}
	a.recorded.Set(obj.UID, recordID{archive, crc32.ChecksumIEEE(obj.Status)}, recordedFor)
	return nil
}

func (a *Archiver) put(ctx context.Context, archive *databases.Archive, version *stored.Version) error {
	record, err := recordOf(version, archive.MaxSize())
	if err == nil {
		err = archive.Put(ctx, record)
	}
	if err == nil {
		a.config.Metrics.WorkflowsArchived.Inc()
	}
	return err
}
