package controller

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

// durationBuckets run from 10 µs to 100 s, with a boundary at every power of ten.
var durationBuckets = []float64{1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100}

type metrics struct {
	queues       *queueMetrics
	handlerTime  *prometheus.HistogramVec
	podsReleased *prometheus.CounterVec
	podsCreated  *prometheus.CounterVec
	statusWrites *prometheus.CounterVec
	statusBytes  prometheus.Counter
	finished     *prometheus.CounterVec

	lifecycleFailures *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer, informers *informers, memories *memories) *metrics {
	f := factory{promauto.With(registerer)}
	m := &metrics{
		queues: &queueMetrics{
			depth:      f.gauge("queue_depth", "Keys waiting in a queue.", "queue"),
			adds:       f.counter("queue_adds_total", "Keys added to a queue.", "queue"),
			retries:    f.counter("queue_retries_total", "Keys added to a queue after a delay: timers and failures.", "queue"),
			latency:    f.histogram("queue_latency_seconds", "How long a key waited in a queue.", "queue"),
			work:       f.histogram("queue_work_duration_seconds", "How long a worker spent on a key.", "queue"),
			unfinished: f.gauge("queue_unfinished_work_seconds", "Time spent so far on the keys that workers hold.", "queue"),
			longest:    f.gauge("queue_longest_running_seconds", "Time spent so far on the key that has been held longest.", "queue"),
		},
		handlerTime:  f.histogram("event_handler_duration_seconds", "How long an informer's event handler took.", "resource"),
		podsReleased: f.counter("pods_released_total", "Pods whose finalizer was removed, by how they were resolved.", "path"),
		podsCreated:  f.counter("pod_creates_total", "Attempts to create a pod.", "result"),
		statusWrites: f.counter("status_writes_total", "Attempts to write a workflow's status.", "result"),
		statusBytes:  f.counter("status_written_bytes_total", "Bytes of status written.").WithLabelValues(),
		finished:     f.counter("workflows_finished_total", "Workflows that this process saw to their end.", "phase"),
	}
	m.lifecycleFailures = f.counter("lifecycle_failures_total", "Shutdowns and cleanups that went wrong, by the reason of their event.", "reason")
	f.NewGaugeFunc(prometheus.GaugeOpts{Namespace: metricNamespace, Name: "workflows_suspended", Help: "Workflows that are suspended."}, memories.countSuspended)
	for _, path := range []queue.Path{queue.PathRecorded, queue.PathIndex, queue.PathFallback, queue.PathOrphan} {
		m.podsReleased.WithLabelValues(string(path))
	}
	f.count("pods_held", "Pods that still have our finalizer.", informers.pods.GetStore().List, func(item any) bool {
		return slices.Contains(item.(*corev1.Pod).Finalizers, workflow.PodFinalizer)
	})
	f.count("workflows_active", "Workflows that have not completed.", informers.workflows.GetStore().List, func(item any) bool {
		return !item.(*stored.Object).Completed()
	})
	return m
}

// factory makes and registers metrics whose names begin with "tiphys_".
type factory struct{ promauto.Factory }

const metricNamespace = "tiphys"

func (f factory) counter(name, help string, labels ...string) *prometheus.CounterVec {
	return f.NewCounterVec(prometheus.CounterOpts{Namespace: metricNamespace, Name: name, Help: help}, labels)
}

func (f factory) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return f.NewGaugeVec(prometheus.GaugeOpts{Namespace: metricNamespace, Name: name, Help: help}, labels)
}

func (f factory) histogram(name, help string, labels ...string) *prometheus.HistogramVec {
	return f.NewHistogramVec(prometheus.HistogramOpts{Namespace: metricNamespace, Name: name, Help: help, Buckets: durationBuckets}, labels)
}

// count is a gauge of the cached objects that match, counted when scraped so that it cannot drift.
func (f factory) count(name, help string, list func() []any, match func(item any) bool) {
	f.NewGaugeFunc(prometheus.GaugeOpts{Namespace: metricNamespace, Name: name, Help: help}, func() (n float64) {
		for _, item := range list() {
			if match(item) {
				n++
			}
		}
		return n
	})
}

// queueMetrics implements workqueue.MetricsProvider.
type queueMetrics struct {
	depth, unfinished, longest *prometheus.GaugeVec
	adds, retries              *prometheus.CounterVec
	latency, work              *prometheus.HistogramVec
}

func (m *queueMetrics) NewDepthMetric(name string) workqueue.GaugeMetric {
	return m.depth.WithLabelValues(name)
}

func (m *queueMetrics) NewAddsMetric(name string) workqueue.CounterMetric {
	return m.adds.WithLabelValues(name)
}

func (m *queueMetrics) NewRetriesMetric(name string) workqueue.CounterMetric {
	return m.retries.WithLabelValues(name)
}

func (m *queueMetrics) NewLatencyMetric(name string) workqueue.HistogramMetric {
	return m.latency.WithLabelValues(name)
}

func (m *queueMetrics) NewWorkDurationMetric(name string) workqueue.HistogramMetric {
	return m.work.WithLabelValues(name)
}

func (m *queueMetrics) NewUnfinishedWorkSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return m.unfinished.WithLabelValues(name)
}

func (m *queueMetrics) NewLongestRunningProcessorSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return m.longest.WithLabelValues(name)
}
