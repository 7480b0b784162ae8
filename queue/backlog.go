package queue

import (
	"time"

	"k8s.io/client-go/util/workqueue"
)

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
