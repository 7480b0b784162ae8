package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
)

// Queues implements workqueue.MetricsProvider and queue.FailureMetrics. It reports each figure
// of the first twice: under our name with fine buckets, and under Argo's with Argo's.
type Queues struct {
	own, argo     queueVectors
	busy, failing *prometheus.GaugeVec
}

type queueVectors struct {
	depth, unfinished, longest *prometheus.GaugeVec
	adds, retries              *prometheus.CounterVec
	latency, work              *prometheus.HistogramVec
}

func newQueues(own, argo factory) *Queues {
	const (
		depth      = "Keys waiting in a queue."
		adds       = "Keys added to a queue."
		retries    = "Keys added to a queue after a delay: timers and failures."
		latency    = "How long a key waited in a queue."
		work       = "How long a worker spent on a key."
		unfinished = "Time spent so far on the keys that workers hold."
		longest    = "Time spent so far on the key that has been held longest."
	)
	return &Queues{
		own: queueVectors{
			depth:      own.gauge("queue_depth", depth, "queue"),
			adds:       own.counter("queue_adds_total", adds, "queue"),
			retries:    own.counter("queue_retries_total", retries, "queue"),
			latency:    own.histogram("queue_latency_seconds", latency, "queue"),
			work:       own.histogram("queue_work_duration_seconds", work, "queue"),
			unfinished: own.gauge("queue_unfinished_work_seconds", unfinished, "queue"),
			longest:    own.gauge("queue_longest_running_seconds", longest, "queue"),
		},
		argo: queueVectors{
			depth:      argo.gauge("queue_depth_gauge", depth, "queue_name"),
			adds:       argo.counter("queue_adds_count", adds, "queue_name"),
			retries:    argo.counter("queue_retries", retries, "queue_name"),
			latency:    argo.bucketed("queue_latency", latency, []float64{1, 5, 20, 60, 180}, "queue_name"),
			work:       argo.bucketed("queue_duration", work, argoBuckets, "queue_name"),
			unfinished: argo.gauge("queue_unfinished_work", unfinished, "queue_name"),
			longest:    argo.gauge("queue_longest_running", longest, "queue_name"),
		},
		busy:    argo.gauge("workers_busy_count", "Workers that hold a key.", "worker_type"),
		failing: own.gauge("queue_failing", "Keys whose last try failed.", "queue"),
	}
}

func argoQueue(name string) string { return name + "_queue" }

func (m *Queues) NewDepthMetric(name string) workqueue.GaugeMetric {
	return gaugePair{m.own.depth.WithLabelValues(name), m.argo.depth.WithLabelValues(argoQueue(name))}
}

func (m *Queues) NewFailingMetric(name string) workqueue.GaugeMetric {
	return m.failing.WithLabelValues(name)
}

func (m *Queues) NewAddsMetric(name string) workqueue.CounterMetric {
	return counterPair{m.own.adds.WithLabelValues(name), m.argo.adds.WithLabelValues(argoQueue(name))}
}

func (m *Queues) NewRetriesMetric(name string) workqueue.CounterMetric {
	return counterPair{m.own.retries.WithLabelValues(name), m.argo.retries.WithLabelValues(argoQueue(name))}
}

// NewLatencyMetric is observed when a worker takes a key.
func (m *Queues) NewLatencyMetric(name string) workqueue.HistogramMetric {
	busy := m.busy.WithLabelValues(argoQueue(name))
	return workerTimer{m.own.latency.WithLabelValues(name), m.argo.latency.WithLabelValues(argoQueue(name)), busy.Inc}
}

// NewWorkDurationMetric is observed when it is done with the key.
func (m *Queues) NewWorkDurationMetric(name string) workqueue.HistogramMetric {
	busy := m.busy.WithLabelValues(argoQueue(name))
	return workerTimer{m.own.work.WithLabelValues(name), m.argo.work.WithLabelValues(argoQueue(name)), busy.Dec}
}

func (m *Queues) NewUnfinishedWorkSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return gaugePair{m.own.unfinished.WithLabelValues(name), m.argo.unfinished.WithLabelValues(argoQueue(name))}
}

func (m *Queues) NewLongestRunningProcessorSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return gaugePair{m.own.longest.WithLabelValues(name), m.argo.longest.WithLabelValues(argoQueue(name))}
}

type gaugePair struct{ own, argo prometheus.Gauge }

func (g gaugePair) Inc() {
	g.own.Inc()
	g.argo.Inc()
}

func (g gaugePair) Dec() {
	g.own.Dec()
	g.argo.Dec()
}

func (g gaugePair) Set(value float64) {
	g.own.Set(value)
	g.argo.Set(value)
}

type counterPair struct{ own, argo prometheus.Counter }

func (c counterPair) Inc() {
	c.own.Inc()
	c.argo.Inc()
}

type workerTimer struct {
	own, argo prometheus.Observer
	countBusy func()
}

func (t workerTimer) Observe(seconds float64) {
	t.countBusy()
	t.argo.Observe(seconds)
	t.own.Observe(seconds)
}
