package controller

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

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
