package metrics

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
)

// Observed is what the gauges look at.
type Observed struct {
	Workflows, Pods cache.Store
	Locks           *locks.Manager
	// Synced is true on a leader whose caches are filled.
	Leading, Synced, ConfigStale func() bool
	Active                       func() ActiveWorkflows
	Log                          logrus.FieldLogger
}

// ActiveWorkflows counts the workflows that the reconciler remembers.
type ActiveWorkflows struct{ All, Suspended, WithRunningPod int }

// Observe registers the gauges that are worked out when scraped, and so cannot drift.
func (m *Metrics) Observe(o Observed) {
	f := m.own
	f.register(lockMetrics{o.Locks})
	f.gaugeFunc("workflows_suspended", "Workflows that are suspended.", func() float64 { return float64(o.Active().Suspended) })
	f.gaugeFunc("config_stale", "1 while the configuration in force is not what the config map says.", func() float64 {
		return oneIf(o.ConfigStale())
	})
	f.gaugeFunc("pods_held", "Pods that still have our finalizer.", count(o.Pods, func(pod *corev1.Pod) bool {
		return slices.Contains(pod.Finalizers, workflow.PodFinalizer)
	}))
	f.gaugeFunc("workflows_active", "Workflows that have not completed.", count(o.Workflows, func(obj *stored.Object) bool {
		return !obj.Completed()
	}))
	o.addWaits(f)
	o.addArgos(m.argo)
}

func count[T any](store cache.Store, match func(T) bool) func() float64 {
	return func() (n float64) {
		for _, item := range store.List() {
			n += oneIf(match(item.(T)))
		}
		return n
	}
}

// addArgos reports counts only while the caches are filled: a standby's zeros would mislead.
func (o Observed) addArgos(f factory) {
	f.gaugeFunc("is_leader", "1 on the controller that runs workflows, and 0 on a standby.", func() float64 {
		return oneIf(o.Leading())
	})
	whenSynced := func(values func() map[string]float64) func() map[string]float64 {
		return func() map[string]float64 {
			if !o.Synced() {
				return nil
			}
			return values()
		}
	}
	f.tally("gauge", "Workflows in each phase.", "phase", nil, whenSynced(o.workflowsByPhase))
	f.tally("pods_gauge", "Pods of workflows that are pending or running.", "phase", nil, whenSynced(o.podsByPhase))
	f.tally("workflow_condition", "Workflows under way that have a running pod, or have none.", "status",
		prometheus.Labels{"type": string(workflow.ConditionPodRunning)}, whenSynced(func() map[string]float64 {
			active := o.Active()
			return map[string]float64{"True": float64(active.WithRunningPod), "False": float64(active.All - active.WithRunningPod)}
		}))
	if logger, ok := o.Log.(*logrus.Logger); ok && f.registerer != nil {
		logger.AddHook(logCounter{f.counter("log_messages", "Lines logged, by level.", "level")})
	}
}

func (o Observed) workflowsByPhase() map[string]float64 {
	counts := map[string]float64{}
	phases := []workflow.Phase{workflow.Pending, workflow.Running, workflow.Succeeded, workflow.Failed, workflow.Error}
	for _, phase := range phases {
		counts[string(phase)] = 0
	}
	for _, item := range o.Workflows.List() {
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

func (o Observed) podsByPhase() map[string]float64 {
	counts := map[string]float64{string(corev1.PodPending): 0, string(corev1.PodRunning): 0}
	for _, item := range o.Pods.List() {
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
