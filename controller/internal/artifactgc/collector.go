// Package artifactgc deletes the output artifacts of workflows that have completed
// or been deleted, and then removes the finalizer that the engine added for it.
//
// It asks the built-in store directly. Any other repository is reached only from a
// pod in the workflow's namespace. All its state is in the workflow and in those pods.
package artifactgc

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
)

const (
	reconcileTimeout = 10 * time.Minute
	// editDelay keeps a failure whose words vary from being written, and so seen, and so tried, without a pause.
	editDelay = time.Second
)

// Store is the built-in store.
type Store interface {
	// DeleteArtifact removes the files of one artifact of a workflow, if there are any. It never removes a package.
	DeleteArtifact(ctx context.Context, namespace string, deletion storeapi.Deletion) error
}

type Config struct {
	queue.Config

	Core   corev1client.PodsGetter
	Client *stored.Client
	// Workflows is the informer's cache.
	Workflows cache.Store
	// Store is nil if the controller hosts none.
	Store    Store
	Settings func() platform.Settings
	Clock    clock.PassiveClock
	// Warn tells of a failure, once it is stored.
	Warn func(wf *workflow.Workflow, reason, message string)
}

type Collector struct {
	config  Config
	names   *queue.Queue[cache.ObjectName]
	watches watches
}

// New returns a collector that has not yet contacted the API server.
func New(config Config) *Collector {
	c := &Collector{config: config, names: queue.New(config.Config, queue.ByNamespace)}
	c.watches = watches{core: config.Core, names: c.names, cancels: map[cache.ObjectName]context.CancelFunc{}}
	return c
}

func hasFinalizer(obj *stored.Object) bool {
	return obj != nil && slices.Contains(obj.Finalizers, workflow.ArtifactGCFinalizer)
}

func over(obj *stored.Object) bool {
	return hasFinalizer(obj) && (obj.Completed() || obj.DeletionTimestamp != nil)
}

// WorkflowChanged is the event handler. Either side may be nil.
func (c *Collector) WorkflowChanged(before, after *stored.Object) {
	switch was, is := over(before), over(after); {
	case was && is && before.Completed() == after.Completed() && before.DeletionTimestamp.Equal(after.DeletionTimestamp) &&
		len(before.Finalizers) == len(after.Finalizers):
		c.names.AddAfter(cache.MetaObjectToName(after), editDelay)
	case is:
		c.names.Add(cache.MetaObjectToName(after))
	case was:
		c.names.Add(cache.MetaObjectToName(before))
	}
}

// Run works until ctx ends. The cache of workflows must be filled.
func (c *Collector) Run(ctx context.Context) {
	defer c.watches.running.Wait()
	c.names.Run(ctx, c.sync)
}

func (c *Collector) sync(life context.Context, name cache.ObjectName) error {
	c.watches.stop(name)
	if !hasFinalizer(stored.Cached(c.config.Workflows, name)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(life, reconcileTimeout)
	defer cancel()
	obj, err := c.config.Client.GetWhole(ctx, name) // the cache has only a stub
	if apierrors.IsNotFound(err) || err == nil && !hasFinalizer(obj) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading the workflow: %w", err)
	}
	obj.ManagedFields = nil // an update that leaves them out keeps them
	pods := c.config.Core.Pods(name.Namespace)
	r := &reconciliation{Collector: c, name: name, object: obj, pods: pods, now: c.config.Clock.Now()}
	err = r.run(ctx)
	c.watches.start(life, name, r.awaited)
	return err
}

// rewatchDelay follows a watch that broke.
const rewatchDelay = 5 * time.Second

// awaited is a pod whose end or removal calls for another reconcile.
type awaited struct {
	name string
	// since is a recent resource version, as of which the reconcile knew the pod.
	since string
	ended func(*corev1.Pod) bool
}

// watches follow single pods. The pods that matter here have left the controller's
// cache or never enter it, and a cluster that collects nothing pays for no watch.
type watches struct {
	core    corev1client.PodsGetter
	names   *queue.Queue[cache.ObjectName]
	running sync.WaitGroup

	mu      sync.Mutex
	cancels map[cache.ObjectName]context.CancelFunc
}

func named(pod string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", pod).String()}
}

// start enqueues the workflow when one of the pods ends or goes.
func (w *watches) start(ctx context.Context, workflow cache.ObjectName, pods []awaited) {
	if len(pods) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancels[workflow] = cancel
	for _, pod := range pods {
		w.running.Go(func() {
			if w.follow(ctx, workflow.Namespace, pod) {
				w.names.Add(workflow)
			} else if ctx.Err() == nil {
				w.names.AddAfter(workflow, rewatchDelay)
			}
		})
	}
}

func (w *watches) stop(workflow cache.ObjectName) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cancel := w.cancels[workflow]; cancel != nil {
		cancel()
		delete(w.cancels, workflow)
	}
}

// follow reports whether it saw the pod end or go.
func (w *watches) follow(ctx context.Context, namespace string, pod awaited) bool {
	options := named(pod.name)
	options.ResourceVersion = pod.since
	watcher, err := w.core.Pods(namespace).Watch(ctx, options)
	if err != nil {
		return false // the next reconcile meets the cause too, and reports it
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		current, isPod := event.Object.(*corev1.Pod)
		if !isPod || event.Type == watch.Deleted || pod.ended(current) {
			return isPod
		}
	}
	return false
}
