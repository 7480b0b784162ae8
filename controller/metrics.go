package controller

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

// durationBuckets run from 10 µs to 100 s, with a boundary at every power of ten.
var durationBuckets = []float64{1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100}

type metrics struct {
	// own makes metrics under our prefix, and argo those that mean what Argo's of that name do.
	own, argo factory
	argoMetrics

	queues       *queueMetrics
	handlerTime  *prometheus.HistogramVec
	podsReleased *prometheus.CounterVec
	podsCreated  *prometheus.CounterVec
	statusWrites *prometheus.CounterVec
	statusBytes  prometheus.Counter
	finished     *prometheus.CounterVec

	lifecycleFailures *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	f, argo := newFactory(registerer, "tiphys"), newFactory(registerer, "argo_workflows")
	m := &metrics{
		own: f, argo: argo, argoMetrics: newArgoMetrics(argo), queues: newQueueMetrics(f, argo),
		handlerTime:  f.histogram("event_handler_duration_seconds", "How long an informer's event handler took.", "resource"),
		podsReleased: f.counter("pods_released_total", "Pods whose finalizer was removed, by how they were resolved.", "path"),
		podsCreated:  f.counter("pod_creates_total", "Attempts to create a pod.", "result"),
		statusWrites: f.counter("status_writes_total", "Attempts to write a workflow's status.", "result"),
		statusBytes:  f.counter("status_written_bytes_total", "Bytes of status written.").WithLabelValues(),
		finished:     f.counter("workflows_finished_total", "Workflows that this process saw to their end.", "phase"),
	}
	m.lifecycleFailures = f.counter("lifecycle_failures_total", "Things that went wrong beside a workflow's steps, by the reason of their event.", "reason")
	startAtZero(m.podsReleased, queue.PathRecorded, queue.PathIndex, queue.PathFallback, queue.PathOrphan)
	startAtZero(m.podsCreated, "ok", "postponed", "refused")
	startAtZero(m.statusWrites, "ok", "conflict", "error")
	startAtZero(m.finished, workflow.Succeeded, workflow.Failed, workflow.Error)
	startAtZero(m.lifecycleFailures, "DrainFailed", "BudgetFailed", "CleanupFailed", "CleanupAbandoned", "CloneFailed", "ForceDeleted",
		"ArtifactGCFailed", "ArtifactGCAbandoned", "MemoizationFailed", "MetricsError", "DiscardFailed", "WriteDenied")
	return m
}

// startAtZero makes series before their first increment, which rate and increase would otherwise miss.
func startAtZero[T ~string](counter *prometheus.CounterVec, labels ...T) {
	for _, label := range labels {
		counter.WithLabelValues(string(label))
	}
}

// addGauges registers the gauges that are worked out when scraped, and so cannot drift.
func (c *Controller) addGauges() error {
	f := c.metrics.own
	f.gaugeFunc("workflows_suspended", "Workflows that are suspended.", func() float64 {
		return c.reconciler.memories.count(func(m *memory) bool { return m.suspended.Load() })
	})
	f.gaugeFunc("config_stale", "1 while the configuration in force is not what the config map says.", func() float64 {
		return oneIf(c.settings.stale.Load())
	})
	f.count("pods_held", "Pods that still have our finalizer.", c.informers.pods.GetStore().List, func(item any) bool {
		return slices.Contains(item.(*corev1.Pod).Finalizers, workflow.PodFinalizer)
	})
	f.count("workflows_active", "Workflows that have not completed.", c.informers.workflows.GetStore().List, func(item any) bool {
		return !item.(*stored.Object).Completed()
	})
	c.addWaitGauges()
	c.addArgoGauges()
	return nil
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// factory makes and registers metrics whose names share a prefix.
type factory struct {
	promauto.Factory
	// registerer may be nil.
	registerer prometheus.Registerer
	prefix     string
}

func newFactory(registerer prometheus.Registerer, prefix string) factory {
	return factory{promauto.With(registerer), registerer, prefix}
}

func (f factory) register(collector prometheus.Collector) {
	if f.registerer != nil {
		f.registerer.MustRegister(collector)
	}
}

func (f factory) counter(name, help string, labels ...string) *prometheus.CounterVec {
	return f.NewCounterVec(prometheus.CounterOpts{Namespace: f.prefix, Name: name, Help: help}, labels)
}

func (f factory) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return f.NewGaugeVec(prometheus.GaugeOpts{Namespace: f.prefix, Name: name, Help: help}, labels)
}

func (f factory) histogram(name, help string, labels ...string) *prometheus.HistogramVec {
	return f.bucketed(name, help, durationBuckets, labels...)
}

func (f factory) bucketed(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	return f.NewHistogramVec(prometheus.HistogramOpts{Namespace: f.prefix, Name: name, Help: help, Buckets: buckets}, labels)
}

func (f factory) gaugeFunc(name, help string, value func() float64) {
	f.NewGaugeFunc(prometheus.GaugeOpts{Namespace: f.prefix, Name: name, Help: help}, value)
}

// count is a gauge of the cached objects that match.
func (f factory) count(name, help string, list func() []any, match func(item any) bool) {
	f.gaugeFunc(name, help, func() (n float64) {
		for _, item := range list() {
			n += oneIf(match(item))
		}
		return n
	})
}

// tally is a gauge with a series for each entry of what values returns, whose key is the value of the label.
func (f factory) tally(name, help, label string, fixed prometheus.Labels, values func() map[string]float64) {
	f.register(tally{prometheus.NewDesc(f.prefix+"_"+name, help, []string{label}, fixed), values})
}

type tally struct {
	desc   *prometheus.Desc
	values func() map[string]float64
}

func (t tally) Describe(descs chan<- *prometheus.Desc) { descs <- t.desc }

func (t tally) Collect(series chan<- prometheus.Metric) {
	for label, value := range t.values() {
		series <- prometheus.MustNewConstMetric(t.desc, prometheus.GaugeValue, value, label)
	}
}
