// Package queue holds the controller's work queues: a typed queue with its
// workers and backoff, and the pod-cleanup queue built on it.
//
// Everything that an event handler may call here only enqueues a key.
package queue

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/tiphys-io/tiphys/internal/base/fair"
)

// A failing key is retried after a delay that doubles between these bounds.
const (
	minBackoff = 20 * time.Millisecond
	maxBackoff = time.Minute
)

type Config struct {
	// Name labels the queue's metrics and log lines.
	Name string
	// Workers is how many keys are worked on at once, unless slow ones keep a flow from its share. See fair.Scheduler.
	Workers int
	Log     logrus.FieldLogger
	// Metrics may be nil.
	Metrics workqueue.MetricsProvider
	// Failing, if set, counts the keys whose last call failed. client-go's count of retries includes timers.
	Failing workqueue.GaugeMetric
	// Backlog, if set, makes the backlog of a queue of that name. In the default one, flows take turns.
	Backlog func(name string) Backlog[any]
}

// Queue hands each key to one worker at a time. New work is never delayed; only failures back off.
type Queue[K comparable] struct {
	config  Config
	keys    Backlog[K]
	flowOf  func(K) fair.Flow
	backoff workqueue.TypedRateLimiter[K]
	// idle counts the workers that wait for a key.
	idle atomic.Int64
}

// ByNamespace makes one flow of all the objects of a namespace.
func ByNamespace(name cache.ObjectName) fair.Flow { return fair.Flow{Namespace: name.Namespace} }

// New returns a queue that shares its workers between the flows of its keys. Event handlers call flowOf, so it must be quick.
func New[K comparable](config Config, flowOf func(K) fair.Flow) *Queue[K] {
	return &Queue[K]{
		config: config, keys: newBacklog(config, flowOf), flowOf: flowOf,
		backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[K](minBackoff, maxBackoff),
	}
}

// Add enqueues a key, unless it is already waiting.
func (q *Queue[K]) Add(key K) { q.keys.Add(key) }

// AddAfter enqueues a key later. Of several delays for one key, only the earliest is kept.
func (q *Queue[K]) AddAfter(key K, delay time.Duration) { q.keys.AddAfter(key, delay) }

// Run calls process for each key until ctx ends, and returns once no call is under way.
// A key whose call fails or panics is retried for as long as it does.
func (q *Queue[K]) Run(ctx context.Context, process func(context.Context, K) error) {
	var workers sync.WaitGroup
	for range q.config.Workers {
		q.startWorker(ctx, &workers, process)
	}
	<-ctx.Done()
	q.keys.ShutDown()
	workers.Wait()
}

// startWorker starts a worker that ends once enough others are idle. The default backlog
// decides how many keys are worked on, so it must always have a worker to give one to.
func (q *Queue[K]) startWorker(ctx context.Context, workers *sync.WaitGroup, process func(context.Context, K) error) {
	q.idle.Add(1)
	workers.Go(func() {
		for {
			key, shutDown := q.keys.Get()
			if shutDown || ctx.Err() != nil {
				return // whoever runs next derives the backlog again from the cluster
			}
			if q.idle.Add(-1) == 0 && q.config.Backlog == nil {
				q.startWorker(ctx, workers, process)
			}
			q.work(ctx, key, process)
			if q.idle.Load() > int64(q.config.Workers) {
				return
			}
			q.idle.Add(1)
		}
	})
}

func (q *Queue[K]) work(ctx context.Context, key K, process func(context.Context, K) error) {
	defer q.keys.Done(key)
	failedBefore := q.backoff.NumRequeues(key) > 0
	switch err := guard(fair.WithFlow(ctx, q.flowOf(key)), key, process); {
	case err == nil:
		if q.config.Failing != nil && failedBefore {
			q.config.Failing.Dec()
		}
		q.backoff.Forget(key)
	case ctx.Err() == nil:
		if q.config.Failing != nil && !failedBefore {
			q.config.Failing.Inc()
		}
		q.config.Log.WithFields(logrus.Fields{"queue": q.config.Name, "key": fmt.Sprint(key)}).WithError(err).Warn("Will retry")
		q.keys.AddAfter(key, q.backoff.When(key))
	}
}

func guard[K comparable](ctx context.Context, key K, process func(context.Context, K) error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return process(ctx, key)
}

// Backlog holds a queue's keys and decides which is next. A key waits at most once,
// and one that is added between its Get and its Done waits until that is over.
type Backlog[K comparable] interface {
	Add(key K)
	AddAfter(key K, delay time.Duration)
	Get() (key K, shutDown bool)
	Done(key K)
	ShutDown()
}

func newBacklog[K comparable](config Config, flowOf func(K) fair.Flow) Backlog[K] {
	if config.Backlog != nil {
		return typedBacklog[K]{config.Backlog(config.Name)}
	}
	return workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{
		Name: config.Name, MetricsProvider: config.Metrics, Queue: newFairBacklog(config, flowOf),
	})
}

// typedBacklog lets one Config.Backlog serve queues whose keys are of types that it cannot name.
type typedBacklog[K comparable] struct{ Backlog[any] }

func (b typedBacklog[K]) Add(key K) { b.Backlog.Add(key) }

func (b typedBacklog[K]) AddAfter(key K, delay time.Duration) { b.Backlog.AddAfter(key, delay) }

func (b typedBacklog[K]) Done(key K) { b.Backlog.Done(key) }

func (b typedBacklog[K]) Get() (K, bool) {
	item, shutDown := b.Backlog.Get()
	key, _ := item.(K)
	return key, shutDown
}
