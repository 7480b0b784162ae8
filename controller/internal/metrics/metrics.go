// Package metrics defines the controller's Prometheus metrics. Those under Argo's prefix have Argo's names, labels and
// meanings, so that its dashboards and alerts go on working.
package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/custommetrics"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

// argoBuckets are the boundaries of most of Argo's histograms, which a dashboard may name.
var argoBuckets = []float64{0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 60, 180}

// Metrics are those that the rest of the controller updates. New has the help text and the labels of each.
type Metrics struct {
	Queues   *Queues
	Requests *Requests
	// Custom holds the metrics that workflows define.
	Custom *custommetrics.Collector

	HandlerTime                *prometheus.HistogramVec
	ReconcileTime, CreateDelay prometheus.Observer
	Errors, LifecycleFailures  *prometheus.CounterVec

	PodsCreated, PodsReleased, PodPhases *prometheus.CounterVec
	PodsCollected                        prometheus.Counter

	StatusWrites, WorkflowsFinished, WorkflowsDeleted *prometheus.CounterVec
	EndedByGroup                                      *prometheus.CounterVec
	StatusBytes                                       prometheus.Counter

	WorkflowsArchived, RecordsExpired prometheus.Counter
	LogsLost                          *prometheus.CounterVec

	CronTriggered, CronLimited, CronMissed *prometheus.CounterVec

	phases, templatePhases *prometheus.CounterVec
	templateRuntime        *prometheus.HistogramVec
	own, argo              factory
}

// New registers the metrics, unless registerer is nil. customTTL says how long a custom series outlives its last sample.
func New(registerer prometheus.Registerer, customTTL func() time.Duration) *Metrics {
	m := &Metrics{own: newFactory(registerer, "tiphys_"), argo: newFactory(registerer, "argo_workflows_")}
	m.Queues = newQueues(m.own, m.argo)
	m.Requests = newRequests(m.argo)
	m.addOwn(m.own)
	m.addArgos(m.argo)
	m.Custom = custommetrics.New(custommetrics.Config{
		Prefix: m.argo.prefix, Reserved: func(name string) bool { return m.argo.taken[name] },
		TTL: customTTL, Clock: clock.RealClock{},
	})
	m.argo.register(m.Custom)
	return m
}

func (m *Metrics) addOwn(f factory) {
	m.HandlerTime = f.histogram("event_handler_duration_seconds", "How long an informer's event handler took.", "resource")
	m.PodsReleased = f.counter("pods_released_total", "Pods whose finalizer was removed, by how they were resolved.", "path")
	m.PodsCreated = f.counter("pod_creates_total", "Attempts to create a pod.", "result")
	m.PodsCollected = f.counter("pods_collected_total", "Pods that pod GC has deleted.").WithLabelValues()
	m.StatusWrites = f.counter("status_writes_total", "Attempts to write a workflow's status.", "result")
	m.StatusBytes = f.counter("status_written_bytes_total", "Bytes of status written.").WithLabelValues()
	m.WorkflowsFinished = f.counter("workflows_finished_total", "Workflows that this process saw to their end.", "phase")
	m.EndedByGroup = f.counter("concurrency_group_endings_total", "Workflows that their concurrency group replaced or skipped.", "reason")
	m.WorkflowsDeleted = f.counter("workflows_deleted_total", "Completed workflows that the controller has deleted.", "reason")
	m.WorkflowsArchived = f.counter("archive_writes_total", "Records written to the archive.").WithLabelValues()
	m.RecordsExpired = f.counter("archive_expired_total", "Records removed from the archive for their age.").WithLabelValues()
	m.LogsLost = f.counter("history_logs_lost_total", "Logs that the built-in history could not save, or has removed early.", "reason")
	m.CronMissed = f.counter("cron_slots_missed_total", "Slots that were given no workflow.", "name", "namespace")
	m.LifecycleFailures = f.counter("lifecycle_failures_total",
		"Things that went wrong beside a workflow's steps, by the reason of their event.", "reason")
	startAtZero(m.PodsReleased, queue.PathRecorded, queue.PathIndex, queue.PathFallback, queue.PathOrphan)
	startAtZero(m.LogsLost, "unreadable", "quota")
	startAtZero(m.PodsCreated, "ok", "postponed", "refused")
	startAtZero(m.StatusWrites, "ok", "conflict", "error")
	startAtZero(m.WorkflowsFinished, workflow.Succeeded, workflow.Failed, workflow.Error)
	startAtZero(m.EndedByGroup, workflow.ConditionReplaced, workflow.ConditionSkipped)
	startAtZero(m.LifecycleFailures, "DrainFailed", "BudgetFailed", "CleanupFailed", "CleanupAbandoned", "CloneFailed",
		"ForceDeleted", "ArtifactGCFailed", "ArtifactGCAbandoned", "MemoizationFailed", "MetricsError", "DiscardFailed", "WriteDenied",
		"ArchiveFailed", "NodesUnavailable")
}

func (m *Metrics) addArgos(f factory) {
	m.Errors = f.counter("error_count", "Errors of the controller's, by cause.", "cause")
	m.ReconcileTime = f.histogram("operation_duration_seconds", "How long a reconcile of a workflow took.").WithLabelValues()
	m.PodPhases = f.counter("pods_total_count", "Pods that entered each phase.", "phase", "namespace")
	m.CreateDelay = f.bucketed("resource_rate_limiter_latency", "How long resourceRateLimit made a pod wait.",
		[]float64{0, 0.1, 0.5, 1, 5, 10, 30, 60, 180}).WithLabelValues()
	m.CronTriggered = f.counter("cronworkflows_triggered_total", "Workflows that each CronWorkflow has created.",
		"name", "namespace")
	m.CronLimited = f.counter("cronworkflows_concurrencypolicy_triggered",
		"Slots skipped and workflows terminated by a concurrency policy.", "name", "namespace", "concurrency_policy")
	m.phases = f.counter("total_count", "Workflows that entered each phase.", "phase", "namespace")
	m.templatePhases = f.counter("workflowtemplate_triggered_total",
		"Workflows with a workflowTemplateRef that entered each phase.", "name", "namespace", "cluster_scope", "phase")
	m.templateRuntime = f.bucketed("workflowtemplate_runtime", "How many seconds workflows with a workflowTemplateRef ran.",
		[]float64{0, 5, 10, 25, 50, 75, 100, 250, 500, 750, 1000, 2500, 5000, 7500, 10000}, "name", "namespace", "cluster_scope")
	startAtZero(m.Errors, "OperationPanic", "CronWorkflowSubmissionError", "CronWorkflowSpecError")
}

// startAtZero makes series before their first increment, which rate and increase would otherwise miss.
func startAtZero[T ~string](counter *prometheus.CounterVec, labels ...T) {
	for _, label := range labels {
		counter.WithLabelValues(string(label))
	}
}

func (m *Metrics) CountPhase(before, after *workflow.Workflow) {
	phase := after.Status.Phase
	if phase == before.Status.Phase || phase == "" {
		return
	}
	m.phases.WithLabelValues(string(phase), after.Namespace).Inc()
	ref := after.Spec.WorkflowTemplateRef
	if ref == nil || after.Status.StoredSpec == nil { // a name that was never found gets no series
		return
	}
	scope := strconv.FormatBool(ref.ClusterScope)
	if before.Status.Phase == "" {
		m.templatePhases.WithLabelValues(ref.Name, after.Namespace, scope, "New").Inc()
	}
	m.templatePhases.WithLabelValues(ref.Name, after.Namespace, scope, string(phase)).Inc()
	if started := after.Status.StartedAt; phase.Finished() && !started.IsZero() {
		runtime := after.Status.FinishedAt.Sub(started.Time)
		m.templateRuntime.WithLabelValues(ref.Name, after.Namespace, scope).Observe(runtime.Seconds())
	}
}

// durationBuckets run from 10 µs to 100 s, with a boundary at every power of ten.
var durationBuckets = []float64{1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100}

// factory makes and registers metrics whose names share a prefix.
type factory struct {
	promauto.Factory
	// registerer may be nil.
	registerer prometheus.Registerer
	prefix     string
	// taken has the names of the series, which no custom metric may have. It is complete before the controller runs.
	taken map[string]bool
}

func newFactory(registerer prometheus.Registerer, prefix string) factory {
	return factory{promauto.With(registerer), registerer, prefix, map[string]bool{}}
}

// take returns a metric's full name, and notes that it is taken.
func (f factory) take(name string) string {
	for _, series := range custommetrics.HistogramNames(f.prefix + name) {
		f.taken[series] = f.registerer != nil
	}
	return f.prefix + name
}

func (f factory) register(collector prometheus.Collector) {
	if f.registerer != nil {
		f.registerer.MustRegister(collector)
	}
}

func (f factory) counter(name, help string, labels ...string) *prometheus.CounterVec {
	return f.NewCounterVec(prometheus.CounterOpts{Name: f.take(name), Help: help}, labels)
}

func (f factory) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return f.NewGaugeVec(prometheus.GaugeOpts{Name: f.take(name), Help: help}, labels)
}

func (f factory) histogram(name, help string, labels ...string) *prometheus.HistogramVec {
	return f.bucketed(name, help, durationBuckets, labels...)
}

func (f factory) bucketed(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	return f.NewHistogramVec(prometheus.HistogramOpts{Name: f.take(name), Help: help, Buckets: buckets}, labels)
}

func (f factory) gaugeFunc(name, help string, value func() float64) {
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: f.take(name), Help: help}, value)
}

// tally is a gauge with a series for each entry of what values returns, whose key is the value of the label.
func (f factory) tally(name, help, label string, fixed prometheus.Labels, values func() map[string]float64) {
	f.register(tally{prometheus.NewDesc(f.take(name), help, []string{label}, fixed), values})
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

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
