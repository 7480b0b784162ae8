package controller

import (
	"cmp"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
)

// argoBuckets are the boundaries of most of Argo's histograms, which a dashboard may name.
var argoBuckets = []float64{0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 60, 180}

// argoMetrics have Argo's names, labels and meanings, so that its dashboards and alerts go on working.
type argoMetrics struct {
	errors          *prometheus.CounterVec
	passTime        prometheus.Observer
	phases          *prometheus.CounterVec
	podPhases       *prometheus.CounterVec
	templatePhases  *prometheus.CounterVec
	templateRuntime *prometheus.HistogramVec
	createDelay     prometheus.Observer
	requests        *requestMetrics
}

func newArgoMetrics(f factory) argoMetrics {
	m := argoMetrics{
		errors:    f.counter("error_count", "Errors of the controller's, by cause.", "cause"),
		passTime:  f.histogram("operation_duration_seconds", "How long a pass over a workflow took.").WithLabelValues(),
		phases:    f.counter("total_count", "Workflows that entered each phase.", "phase", "namespace"),
		podPhases: f.counter("pods_total_count", "Pods that entered each phase.", "phase", "namespace"),
		templatePhases: f.counter("workflowtemplate_triggered_total", "Workflows with a workflowTemplateRef that entered each phase.",
			"name", "namespace", "cluster_scope", "phase"),
		templateRuntime: f.bucketed("workflowtemplate_runtime", "How many seconds workflows with a workflowTemplateRef ran.",
			[]float64{0, 5, 10, 25, 50, 75, 100, 250, 500, 750, 1000, 2500, 5000, 7500, 10000}, "name", "namespace", "cluster_scope"),
		createDelay: f.bucketed("resource_rate_limiter_latency", "How long resourceRateLimit made a pod wait.",
			[]float64{0, 0.1, 0.5, 1, 5, 10, 30, 60, 180}).WithLabelValues(),
		requests: newRequestMetrics(f),
	}
	for _, cause := range []string{"OperationPanic", "CronWorkflowSubmissionError", "CronWorkflowSpecError"} {
		m.errors.WithLabelValues(cause)
	}
	return m
}

// committed counts a workflow's change of phase.
func (m *argoMetrics) committed(before, after *workflow.Workflow) {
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
		m.templateRuntime.WithLabelValues(ref.Name, after.Namespace, scope).Observe(after.Status.FinishedAt.Sub(started.Time).Seconds())
	}
}

// addArgoGauges reports counts only while the caches are filled: a standby's zeros would mislead.
func (c *Controller) addArgoGauges() {
	f := c.metrics.argo
	f.gaugeFunc("is_leader", "1 on the controller that runs workflows, and 0 on a standby.", func() float64 { return oneIf(c.leading.Load()) })
	whenSynced := func(values func() map[string]float64) func() map[string]float64 {
		return func() map[string]float64 {
			if !c.synced.Load() {
				return nil
			}
			return values()
		}
	}
	f.tally("gauge", "Workflows in each phase.", "phase", nil, whenSynced(c.workflowsByPhase))
	f.tally("pods_gauge", "Pods of workflows that are pending or running.", "phase", nil, whenSynced(c.podsByPhase))
	f.tally("workflow_condition", "Workflows under way that have a running pod, or have none.", "status",
		prometheus.Labels{"type": string(workflow.ConditionPodRunning)}, whenSynced(func() map[string]float64 {
			memories := c.reconciler.memories
			return map[string]float64{
				"True":  memories.count(func(m *memory) bool { return m.podRunning.Load() }),
				"False": memories.count(func(m *memory) bool { return !m.podRunning.Load() }),
			}
		}))
	if logger, ok := c.options.Log.(*logrus.Logger); ok && f.registerer != nil {
		logger.AddHook(logCounter{f.counter("log_messages", "Lines logged, by level.", "level")})
	}
}

func (c *Controller) workflowsByPhase() map[string]float64 {
	counts := map[string]float64{}
	for _, phase := range []workflow.Phase{workflow.Pending, workflow.Running, workflow.Succeeded, workflow.Failed, workflow.Error} {
		counts[string(phase)] = 0
	}
	for _, item := range c.informers.workflows.GetStore().List() {
		obj := item.(*stored.Object)
		phase := cmp.Or(obj.Labels[workflow.LabelPhase], string(workflow.Pending))
		if obj.Summary != nil {
			phase = string(obj.Summary.Phase)
		}
		if _, known := counts[phase]; known {
			counts[phase]++
		}
	}
	return counts
}

func (c *Controller) podsByPhase() map[string]float64 {
	counts := map[string]float64{string(corev1.PodPending): 0, string(corev1.PodRunning): 0}
	for _, item := range c.informers.pods.GetStore().List() {
		if phase := item.(*corev1.Pod).Status.Phase; phase == corev1.PodPending || phase == corev1.PodRunning {
			counts[string(phase)]++
		}
	}
	return counts
}

// logCounter implements logrus.Hook.
type logCounter struct{ lines *prometheus.CounterVec }

var logLevels = map[logrus.Level]string{logrus.ErrorLevel: "error", logrus.WarnLevel: "warn", logrus.InfoLevel: "info"}

func (logCounter) Levels() []logrus.Level {
	return []logrus.Level{logrus.ErrorLevel, logrus.WarnLevel, logrus.InfoLevel}
}

func (c logCounter) Fire(entry *logrus.Entry) error {
	c.lines.WithLabelValues(logLevels[entry.Level]).Inc()
	return nil
}
