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
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/util/workqueue"
)

// A failing key is retried after a delay that doubles between these bounds.
const (
	minBackoff = 20 * time.Millisecond
	maxBackoff = time.Minute
)

type Config struct {
	// Name labels the queue's metrics and log lines.
	Name    string
	Workers int
	Log     logrus.FieldLogger
	// Metrics may be nil.
	Metrics workqueue.MetricsProvider
	// Failing, if set, counts the keys whose last call failed. client-go's count of retries includes timers.
	Failing workqueue.GaugeMetric
	// Backlog, if set, makes the backlog of a queue of that name. The default is client-go's: first in, first out.
	Backlog func(name string) Backlog[any]
}

// Queue hands each key to one worker at a time. New work is never delayed; only failures back off.
type Queue[K comparable] struct {
	config  Config
	keys    Backlog[K]
	backoff workqueue.TypedRateLimiter[K]
}

func New[K comparable](config Config) *Queue[K] {
	return &Queue[K]{
		config: config, keys: newBacklog[K](config),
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
		workers.Go(func() {
			for q.work(ctx, process) {
			}
		})
	}
	<-ctx.Done()
	q.keys.ShutDown()
	workers.Wait()
}

func (q *Queue[K]) work(ctx context.Context, process func(context.Context, K) error) bool {
	key, shutDown := q.keys.Get()
	if shutDown {
		return false
	}
	defer q.keys.Done(key)
	if ctx.Err() != nil {
		return false // whoever runs next derives the backlog again from the cluster
	}
	failedBefore := q.backoff.NumRequeues(key) > 0
	switch err := guard(ctx, key, process); {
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
	return true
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

func newBacklog[K comparable](config Config) Backlog[K] {
	if config.Backlog != nil {
		return typedBacklog[K]{config.Backlog(config.Name)}
	}
	return workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{
		Name: config.Name, MetricsProvider: config.Metrics,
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
