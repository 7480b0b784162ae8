package queue

import (
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/tiphys-io/tiphys/internal/base/fair"
)

const (
	// patience is how long the keys of one flow may keep all workers from another.
	patience = 100 * time.Millisecond
	// gaugeInterval is how often the gauges of unfinished work are set.
	gaugeInterval = 500 * time.Millisecond
)

// fairBacklog is a client-go work queue, with its metrics, in which flows take turns.
// Get returns a key only once the scheduler has a slot for it, however many workers ask.
type fairBacklog[K comparable] struct {
	workers   int
	flowOf    func(K) fair.Flow
	scheduler *fair.Scheduler[K]
	// due has room for all the keys that can have a slot.
	due      chan turn[K]
	open     sync.Once
	closed   chan struct{}
	shutDown func()
	meters   meters

	mu sync.Mutex
	// waiting has the time at which each key was added. One that is also in working goes to the scheduler when it is done.
	waiting map[K]time.Time
	working map[K]turn[K]
}

// turn is a key that has a slot.
type turn[K comparable] struct {
	key   K
	done  func()
	began time.Time
}

func newFairBacklog[K comparable](config Config, flowOf func(K) fair.Flow) *fairBacklog[K] {
	b := &fairBacklog[K]{
		workers: config.Workers, flowOf: flowOf, meters: newMeters(config),
		due: make(chan turn[K], fair.MaxStretch*config.Workers), closed: make(chan struct{}),
		waiting: map[K]time.Time{}, working: map[K]turn[K]{},
	}
	b.shutDown = sync.OnceFunc(func() { close(b.closed) })
	// It has no slots until the first Get, or keys that wait for the start would count as slow work.
	b.scheduler = fair.NewScheduler(0, patience, func(key K, done func()) { b.due <- turn[K]{key: key, done: done} })
	return b
}

func (b *fairBacklog[K]) Add(key K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, waiting := b.waiting[key]; waiting || b.ShuttingDown() {
		return
	}
	b.waiting[key] = time.Now()
	b.meters.adds.Inc()
	b.meters.depth.Inc()
	if _, working := b.working[key]; !working {
		b.scheduler.Add(b.flowOf(key), key)
	}
}

func (b *fairBacklog[K]) Get() (key K, shutDown bool) {
	b.open.Do(func() {
		b.scheduler.Resize(b.workers)
		go b.setGauges()
	})
	select {
	case <-b.closed:
		return key, true
	case t := <-b.due:
		b.mu.Lock()
		defer b.mu.Unlock()
		t.began = time.Now()
		b.meters.depth.Dec()
		b.meters.latency.Observe(t.began.Sub(b.waiting[t.key]).Seconds())
		delete(b.waiting, t.key)
		b.working[t.key] = t
		return t.key, false
	}
}

func (b *fairBacklog[K]) Done(key K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.working[key]
	delete(b.working, key)
	b.meters.work.Observe(time.Since(t.began).Seconds())
	t.done()
	if _, waiting := b.waiting[key]; waiting {
		b.scheduler.Add(b.flowOf(key), key)
	}
}

func (b *fairBacklog[K]) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting)
}

func (b *fairBacklog[K]) ShutDown() { b.shutDown() }

// ShutDownWithDrain does not wait, since Queue.Run waits for its workers.
func (b *fairBacklog[K]) ShutDownWithDrain() { b.shutDown() }

func (b *fairBacklog[K]) ShuttingDown() bool {
	select {
	case <-b.closed:
		return true
	default:
		return false
	}
}

func (b *fairBacklog[K]) setGauges() {
	ticker := time.NewTicker(gaugeInterval)
	defer ticker.Stop()
	for {
		select {
		case <-b.closed:
			return
		case <-ticker.C:
		}
		var total, longest time.Duration
		b.mu.Lock()
		for _, t := range b.working {
			age := time.Since(t.began)
			total += age
			longest = max(longest, age)
		}
		b.mu.Unlock()
		b.meters.unfinished.Set(total.Seconds())
		b.meters.longest.Set(longest.Seconds())
	}
}

// meters are the metrics of one queue.
type meters struct {
	adds                workqueue.CounterMetric
	depth               workqueue.GaugeMetric
	latency, work       workqueue.HistogramMetric
	unfinished, longest workqueue.SettableGaugeMetric
}

func newMeters(config Config) meters {
	provider, name := config.Metrics, config.Name
	if provider == nil {
		var none noMetric
		return meters{none, none, none, none, none, none}
	}
	return meters{
		adds: provider.NewAddsMetric(name), depth: provider.NewDepthMetric(name),
		latency: provider.NewLatencyMetric(name), work: provider.NewWorkDurationMetric(name),
		unfinished: provider.NewUnfinishedWorkSecondsMetric(name), longest: provider.NewLongestRunningProcessorSecondsMetric(name),
	}
}

type noMetric struct{}

func (noMetric) Inc()            {}
func (noMetric) Dec()            {}
func (noMetric) Set(float64)     {}
func (noMetric) Observe(float64) {}
