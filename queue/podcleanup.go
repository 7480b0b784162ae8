package queue

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/workflow"
)

// Path says how a pod came to be released.
type Path string

const (
	// PathRecorded is the usual way: its workflow has stored its outcome.
	PathRecorded Path = "recorded"
	// PathIndex found it in the index, when its workflow was deleted.
	PathIndex Path = "index"
	// PathFallback found it in the status.nodes of a deleted workflow, when the index lacked it.
	PathFallback Path = "fallback"
	// PathOrphan found that its workflow is gone, being deleted or finished.
	PathOrphan Path = "orphan"
)

// Owners reads the metadata of workflows. Both methods return nil for one that does not exist.
type Owners interface {
	Cached(name cache.ObjectName) *metav1.ObjectMeta
	Live(ctx context.Context, name cache.ObjectName) (*metav1.ObjectMeta, error)
}

// DeletedWorkflow is the last known state of a workflow. A worker, not the
// event handler, calls Nodes, which may have megabytes to read and decompress.
type DeletedWorkflow interface {
	Meta() *metav1.ObjectMeta
	Nodes(ctx context.Context) (workflow.Nodes, error)
}

type parkedWorkflow struct {
	DeletedWorkflow
	// indexRead is set once the pods in the index have been dealt with, although the nodes may still be out of reach.
	indexRead atomic.Bool
}

type PodCleanupConfig struct {
	Config
	// Client should have no rate limit of its own.
	Client corev1client.CoreV1Interface
	// Pods is the cache of pods that are not yet released, with indexes.Pods.
	Pods   cache.Indexer
	Owners Owners
	// RateLimit is waited for before each API call, and is shared with nothing else.
	RateLimit *rate.Limiter
	// Exec runs a kill command in a container.
	Exec func(ctx context.Context, pod *corev1.Pod, container string, command []string) error
	// Collected, if set, reports whether a workflow's pods are to be marked for pod GC as they are released.
	Collected func(name cache.ObjectName, uid types.UID) bool
	// Delay, if set, returns how long a pod must keep its finalizer for now, so that its name stays taken.
	Delay func(owner types.UID, pod string) time.Duration
	// SaveLogs, if set, is called with each cached pod before its release, which waits for it to succeed.
	SaveLogs func(context.Context, *corev1.Pod) error
	// Released, if set, is told of each pod whose finalizer has come off.
	Released func(Path)
}

// PodCleanup takes our finalizer off pods, on workers and a rate limit of its own.
// It does so because an outcome is stored or an owner is gone, never because time has passed.
type PodCleanup struct {
	config  PodCleanupConfig
	tasks   *Queue[task]
	limiter *fair.Limiter
	windows *windows
	// parked maps the UID of a deleted workflow to its *parkedWorkflow, until a worker has read it.
	parked sync.Map
	// gone holds the UIDs of workflows known not to exist, to spare a live read for each pod event.
	gone *utilcache.Expiring
	// queued holds the UIDs of pods whose release is queued or done, to spare a
	// second patch while the cache still shows the finalizer. Forgetting one is harmless.
	queued *utilcache.Expiring
	// killing holds the UIDs of pods whose kill commands a stop is running.
	killing sync.Map
	// queueing makes markQueued atomic. No event handler takes it.
	queueing sync.Mutex
}

// expiry is a time, not a count, so that memory follows the recent work and does not fill up over hours.
const expiry = time.Minute

// task is the queue's key.
type task struct {
	kind taskKind
	// workflow and owner identify the workflow, past or present.
	workflow cache.ObjectName
	owner    types.UID
	release
}

type taskKind uint8

const (
	checkOwner taskKind = iota
	resolveDeleted
	releasePod
	stopPod
)

func (t task) flow() fair.Flow { return fair.Flow(t.workflow) }

func (t task) String() string {
	switch t.kind {
	case releasePod:
		return fmt.Sprintf("release pod %s/%s, found by path %s", t.workflow.Namespace, t.pod, t.path)
	case stopPod:
		return fmt.Sprintf("stop pod %s/%s", t.workflow.Namespace, t.pod)
	default:
		return fmt.Sprintf("find the pods of workflow %s", t.workflow)
	}
}

func NewPodCleanup(config PodCleanupConfig) *PodCleanup {
	return &PodCleanup{
		config: config, tasks: New(config.Config, task.flow), limiter: fair.NewLimiter(config.RateLimit.Wait), windows: newWindows(),
		gone: utilcache.NewExpiring(), queued: utilcache.NewExpiring(),
	}
}

func (c *PodCleanup) Run(ctx context.Context) { c.tasks.Run(ctx, c.process) }

// Release queues a pod whose outcome is stored. If it is still running, it is stopped too.
func (c *PodCleanup) Release(pod *corev1.Pod) { c.enqueue(pod, PathRecorded, planStop(pod)) }

// Remove queues the deletion and the release of a pod whose name is wanted for another.
func (c *PodCleanup) Remove(pod *corev1.Pod) { c.enqueue(pod, PathRecorded, remove) }

// Stop queues a pod that is to end, and whose outcome is still to be stored.
func (c *PodCleanup) Stop(pod *corev1.Pod) {
	// One whose containers have ended needs the note of the time all the same, in case its kubelet says no more.
	stop := expire
	if pod.Spec.NodeName == "" {
		stop = remove
	}
	if c.markQueued(stopKey(pod.UID)) {
		c.add(stopPod, pod, PathRecorded, stop)
	}
}

// stopKey is the key, in queued, of a pod's stop.
func stopKey(uid types.UID) types.UID { return uid + "/stop" }

// WorkflowDeleted queues the release of all the pods of a workflow that has left the watch, unless it proves to exist still.
func (c *PodCleanup) WorkflowDeleted(final DeletedWorkflow) {
	meta := final.Meta()
	c.parked.Store(meta.UID, &parkedWorkflow{DeletedWorkflow: final})
	c.tasks.Add(task{kind: resolveDeleted, workflow: cache.MetaObjectToName(meta), owner: meta.UID})
}

// Resolving reports whether the nodes of a deleted workflow have yet to be read.
func (c *PodCleanup) Resolving(uid types.UID) bool {
	_, parked := c.parked.Load(uid)
	return parked
}

// CheckOwner queues a look at whether a workflow still has a use for its pods.
func (c *PodCleanup) CheckOwner(name cache.ObjectName, uid types.UID) {
	c.tasks.Add(task{kind: checkOwner, workflow: name, owner: uid})
}

func (c *PodCleanup) process(ctx context.Context, t task) error {
	switch t.kind {
	case resolveDeleted:
		return c.resolveDeleted(ctx, t)
	case checkOwner:
		return c.checkOwner(ctx, t)
	case stopPod:
		return c.stopPod(ctx, t)
	default:
		return c.releasePod(ctx, t)
	}
}

func (c *PodCleanup) enqueue(pod *corev1.Pod, path Path, stop stopMethod) {
	if workflow.IsAgentPod(pod) { // its plugins would run for ever, and the next one needs its name
		stop = remove
		if deleted := pod.DeletionTimestamp; deleted != nil && deleted.Time.Before(time.Now()) {
			stop = purge
		}
	}
	if c.markQueued(pod.UID) {
		c.add(releasePod, pod, path, stop)
	}
}

func (c *PodCleanup) add(kind taskKind, pod *corev1.Pod, path Path, stop stopMethod) {
	c.tasks.Add(task{
		kind: kind, workflow: indexes.WorkflowOf(pod), owner: workflow.OwnerUID(pod),
		release: release{pod: pod.Name, uid: pod.UID, path: path, stop: stop},
	})
}

// markQueued reports false if the key is marked already.
func (c *PodCleanup) markQueued(uid types.UID) bool {
	c.queueing.Lock()
	defer c.queueing.Unlock()
	if _, taken := c.queued.Get(uid); taken {
		return false
	}
	c.queued.Set(uid, nil, expiry)
	return true
}
