package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
)

// Queues implements workqueue.MetricsProvider. It reports each figure twice:
// under our name with fine buckets, and under Argo's with Argo's.
type Queues struct {
	Failing *prometheus.GaugeVec

	// Each of these returns the series of one queue.
	depth, unfinished, longest func(queue string) gaugePair
	adds, retries              func(queue string) counterPair
	latency, work              func(queue string) workerTimer
}

func newQueues(own, argo factory) *Queues {
	gauge := func(name, argoName, help string) func(string) gaugePair {
		ours, argos := own.gauge(name, help, "queue"), argo.gauge(argoName, help, "queue_name")
		return func(q string) gaugePair {
			return gaugePair{ours.WithLabelValues(q), argos.WithLabelValues(argoQueue(q))}
		}
	}
	counter := func(name, argoName, help string) func(string) counterPair {
		ours, argos := own.counter(name, help, "queue"), argo.counter(argoName, help, "queue_name")
		return func(q string) counterPair {
			return counterPair{ours.WithLabelValues(q), argos.WithLabelValues(argoQueue(q))}
		}
	}
	// The latency is observed when a worker takes a key, and the duration when it is done with it. So they count the busy too.
	busy := argo.gauge("workers_busy_count", "Workers that hold a key.", "worker_type")
	timer := func(name, argoName, help string, buckets []float64, busier float64) func(string) workerTimer {
		ours, argos := own.histogram(name, help, "queue"), argo.bucketed(argoName, help, buckets, "queue_name")
		return func(q string) workerTimer {
			return workerTimer{ours.WithLabelValues(q), argos.WithLabelValues(argoQueue(q)), busy.WithLabelValues(argoQueue(q)), busier}
		}
	}
	return &Queues{
		Failing: own.gauge("queue_failing", "Keys whose last try failed.", "queue"),
		depth:   gauge("queue_depth", "queue_depth_gauge", "Keys waiting in a queue."),
		adds:    counter("queue_adds_total", "queue_adds_count", "Keys added to a queue."),
		retries: counter("queue_retries_total", "queue_retries", "Keys added to a queue after a delay: timers and failures."),
		latency: timer("queue_latency_seconds", "queue_latency", "How long a key waited in a queue.",
			[]float64{1, 5, 20, 60, 180}, +1),
		work: timer("queue_work_duration_seconds", "queue_duration", "How long a worker spent on a key.", argoBuckets, -1),
		unfinished: gauge("queue_unfinished_work_seconds", "queue_unfinished_work",
			"Time spent so far on the keys that workers hold."),
		longest: gauge("queue_longest_running_seconds", "queue_longest_running",
			"Time spent so far on the key that has been held longest."),
	}
}

func argoQueue(name string) string { return name + "_queue" }

func (m *Queues) NewDepthMetric(name string) workqueue.GaugeMetric            { return m.depth(name) }
func (m *Queues) NewAddsMetric(name string) workqueue.CounterMetric           { return m.adds(name) }
func (m *Queues) NewRetriesMetric(name string) workqueue.CounterMetric        { return m.retries(name) }
func (m *Queues) NewLatencyMetric(name string) workqueue.HistogramMetric      { return m.latency(name) }
func (m *Queues) NewWorkDurationMetric(name string) workqueue.HistogramMetric { return m.work(name) }

func (m *Queues) NewUnfinishedWorkSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return m.unfinished(name)
}

func (m *Queues) NewLongestRunningProcessorSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return m.longest(name)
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
	busy      prometheus.Gauge
	busier    float64
}

func (t workerTimer) Observe(seconds float64) {
	t.busy.Add(t.busier)
	t.argo.Observe(seconds)
	t.own.Observe(seconds)
}
