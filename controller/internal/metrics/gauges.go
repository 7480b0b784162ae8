package metrics

import (
	"cmp"
	"maps"
	"slices"
	"time"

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
	// Databases says of each, by name, whether it works.
	Databases func() map[string]bool
	Log       logrus.FieldLogger
}

// ActiveWorkflows counts the workflows that the reconciler remembers.
type ActiveWorkflows struct{ All, Suspended, WithRunningPod int }

// Observe registers the gauges that are worked out when scraped, and so cannot drift.
func (m *Metrics) Observe(o Observed) {
	f := m.own
	f.register(newLockMetrics(o.Locks, m.own, m.argo))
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
	f.gaugeFunc("archive_backlog", "Workflows that have ended, and wait for their record.", count(o.Workflows, (*stored.Object).DueForArchive))
	f.tally("database_up", "1 for each database that the leader can use.", "database", nil, o.databasesUp)
	// These show what is stuck, which no count can: a busy controller always has something waiting, but not for long.
	f.tally("longest_pod_wait_seconds", "The longest that a pod with our finalizer has been in each state.",
		"state", nil, o.podWaits)
	f.tally("longest_workflow_wait_seconds", "The longest that a workflow has been in each state.", "state", nil, o.workflowWaits)
	f.tally("longest_finalizer_wait_seconds", "The longest that each finalizer has been on a deleted workflow.",
		"finalizer", nil, o.finalizerWaits)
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

func (o Observed) databasesUp() map[string]float64 {
	values := map[string]float64{}
	for name, up := range o.Databases() {
		if o.Synced() {
			values[name] = oneIf(up)
		}
	}
	return values
}

func (o Observed) workflowsByPhase() map[string]float64 {
	counts := map[string]float64{
		string(workflow.Pending): 0, string(workflow.Running): 0,
		string(workflow.Succeeded): 0, string(workflow.Failed): 0, string(workflow.Error): 0,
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

func (logCounter) Levels() []logrus.Level { return slices.Collect(maps.Keys(logLevels)) }

func (c logCounter) Fire(entry *logrus.Entry) error {
	c.lines.WithLabelValues(logLevels[entry.Level]).Inc()
	return nil
}

// longestWaits holds the longest wait, in seconds, for each of a fixed set of labels.
type longestWaits map[string]float64

func (w longestWaits) note(label string, since time.Time) {
	if longest, wanted := w[label]; wanted {
		w[label] = max(longest, time.Since(since).Seconds())
	}
}

func (o Observed) podWaits() map[string]float64 {
	w := longestWaits{"pending": 0, "ended": 0, "terminating": 0}
	for _, item := range o.Pods.List() {
		switch pod := item.(*corev1.Pod); {
		case !slices.Contains(pod.Finalizers, workflow.PodFinalizer):
		case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
			w.note("ended", lastExit(pod))
		case pod.DeletionTimestamp != nil: // which is when its grace period ends
			w.note("terminating", pod.DeletionTimestamp.Time)
		case pod.Status.Phase == corev1.PodPending:
			w.note("pending", pod.CreationTimestamp.Time)
		}
	}
	return w
}

// lastExit falls back on the pod's creation if no container says when it ended.
func lastExit(pod *corev1.Pod) time.Time {
	last := pod.CreationTimestamp.Time
	for _, status := range pod.Status.ContainerStatuses {
		if end := status.State.Terminated; end != nil && end.FinishedAt.After(last) {
			last = end.FinishedAt.Time
		}
	}
	return last
}

func (o Observed) workflowWaits() map[string]float64 {
	states := map[workflow.Phase]string{"": "new", workflow.Pending: "pending", workflow.Running: "running"}
	w := longestWaits{"new": 0, "pending": 0, "running": 0, "unarchived": 0}
	for _, item := range o.Workflows.List() {
		switch obj := item.(*stored.Object); {
		case obj.DeletionTimestamp != nil:
		case !obj.Completed():
			w.note(states[workflow.Phase(obj.Labels[workflow.LabelPhase])], obj.CreationTimestamp.Time)
		case obj.DueForArchive():
			w.note("unarchived", cmp.Or(obj.Summary.FinishedAt, obj.CreationTimestamp.Time))
		}
	}
	return w
}

func (o Observed) finalizerWaits() map[string]float64 {
	w := longestWaits{
		workflow.ShutdownFinalizer: 0, workflow.OnDeleteFinalizer: 0, workflow.ArtifactGCFinalizer: 0, workflow.ArchiveFinalizer: 0,
	}
	for _, item := range o.Workflows.List() {
		if obj := item.(*stored.Object); obj.DeletionTimestamp != nil {
			for _, finalizer := range obj.Finalizers {
				w.note(finalizer, obj.DeletionTimestamp.Time)
			}
		}
	}
	return w
}

// lockMetrics reads the manager when it is scraped. A lock that is out of use has no series.
type lockMetrics struct {
	manager                  *locks.Manager
	held, pending, postponed *prometheus.Desc
}

func newLockMetrics(manager *locks.Manager, own, argo factory) lockMetrics {
	labels := []string{"type", "storage", "lock_name", "namespace"}
	return lockMetrics{
		manager: manager,
		held:    prometheus.NewDesc(argo.take("locks_held"), "Workflows and nodes that hold a lock.", labels, nil),
		pending: prometheus.NewDesc(argo.take("locks_pending"), "Workflows and nodes that wait for a lock.", labels, nil),
		postponed: prometheus.NewDesc(own.take("workflows_postponed"),
			"Workflows that a limit on parallelism keeps from starting.", nil, nil),
	}
}

func (m lockMetrics) Describe(descs chan<- *prometheus.Desc) {
	descs <- m.held
	descs <- m.pending
	descs <- m.postponed
}

func (m lockMetrics) Collect(series chan<- prometheus.Metric) {
	byLock, workflows := m.manager.Usage()
	series <- prometheus.MustNewConstMetric(m.postponed, prometheus.GaugeValue, float64(workflows.Waiting))
	kinds := map[string]struct{ lockType, storage string }{
		workflow.LockKindMutex: {"mutex", "configmap"}, workflow.LockKindConfigMap: {"semaphore", "configmap"},
		workflow.LockKindDatabaseMutex: {"mutex", "database"}, workflow.LockKindDatabase: {"semaphore", "database"},
	}
	for lock, usage := range byLock {
		name := workflow.ParseLockName(lock)
		kind, known := kinds[name.Kind]
		for desc, value := range map[*prometheus.Desc]int{m.held: usage.Held, m.pending: usage.Waiting} {
			// A name is the user's text, and one that no label can hold must not break the scrape.
			metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value),
				kind.lockType, kind.storage, name.Name, name.Namespace)
			if err == nil && known {
				series <- metric
			}
		}
	}
}
