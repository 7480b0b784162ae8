package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/workflow"
)

// The first two have Argo's names and labels.
var (
	lockLabels       = []string{"type", "storage", "lock_name", "namespace"}
	locksHeldDesc    = prometheus.NewDesc("argo_workflows_locks_held", "Workflows and nodes that hold a lock.", lockLabels, nil)
	locksPendingDesc = prometheus.NewDesc("argo_workflows_locks_pending", "Workflows and nodes that wait for a lock.",
		lockLabels, nil)
	postponedCountDesc = prometheus.NewDesc("tiphys_workflows_postponed",
		"Workflows that a limit on parallelism keeps from starting.", nil, nil)
)

// lockMetrics reads the manager when it is scraped. A lock that is out of use has no series.
type lockMetrics struct{ manager *locks.Manager }

func (lockMetrics) Describe(descs chan<- *prometheus.Desc) {
	descs <- locksHeldDesc
	descs <- locksPendingDesc
	descs <- postponedCountDesc
}

func (m lockMetrics) Collect(series chan<- prometheus.Metric) {
	byLock, workflows := m.manager.Usage()
	series <- prometheus.MustNewConstMetric(postponedCountDesc, prometheus.GaugeValue, float64(workflows.Waiting))
	types := map[string]string{workflow.LockKindMutex: "mutex", workflow.LockKindConfigMap: "semaphore"}
	for lock, usage := range byLock {
		name := workflow.ParseLockName(lock)
		kind := types[name.Kind]
		for desc, value := range map[*prometheus.Desc]int{locksHeldDesc: usage.Held, locksPendingDesc: usage.Waiting} {
			// A name is the user's text, and one that no label can hold must not break the scrape.
			metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value),
				kind, "configmap", name.Name, name.Namespace)
			if err == nil && kind != "" {
				series <- metric
			}
		}
	}
}
