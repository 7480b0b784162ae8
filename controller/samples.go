package controller

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/custom"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// nameKeeper is a Registerer that notes the names in use, which no custom metric may have.
// All are registered before the controller runs.
type nameKeeper struct {
	prometheus.Registerer
	taken map[string]bool
}

func (k nameKeeper) Register(collector prometheus.Collector) error {
	descs := make(chan *prometheus.Desc)
	go func() {
		defer close(descs)
		collector.Describe(descs)
	}()
	for desc := range descs {
		// A Desc shows its name only as the first quoted word of its text, and its kind not at all.
		if parts := strings.SplitN(desc.String(), `"`, 3); len(parts) == 3 {
			for _, name := range custom.HistogramNames(parts[1]) {
				k.taken[name] = true
			}
		}
	}
	return k.Registerer.Register(collector)
}

func (k nameKeeper) MustRegister(collectors ...prometheus.Collector) {
	for _, collector := range collectors {
		if err := k.Register(collector); err != nil {
			panic(err)
		}
	}
}

func (c *Controller) newCustomMetrics() *custom.Collector {
	f := c.metrics.argo
	names, _ := f.registerer.(nameKeeper)
	collector := custom.New(custom.Config{
		Prefix: f.prefix + "_", Reserved: func(name string) bool { return names.taken[name] },
		TTL: func() time.Duration { return c.settings.get().MetricsTTL }, Clock: clock.RealClock{},
	})
	f.register(collector)
	return collector
}

// recordSamples counts the samples of a result that has just been stored.
func (p *pass) recordSamples(result *engine.Result) {
	p.refusedMetric(result.Workflow, p.custom.Record(result.Samples))
}

// setClocks keeps the realtime gauges that a result lists, and stops the workflow's others.
func (p *pass) setClocks(result *engine.Result) {
	if len(result.Samples) > 0 || p.memory.hasClocks {
		p.memory.hasClocks = len(result.Samples) > 0
		p.refusedMetric(result.Workflow, p.custom.SetClocks(p.name, result.Samples))
	}
}

// refusedMetric tells of a workflow's first refusal alone: a loop, or each pass, would repeat it.
func (p *pass) refusedMetric(wf *workflow.Workflow, err error) {
	if err != nil && !p.memory.refusedMetric {
		p.memory.refusedMetric = true
		p.warn(wf, string(workflow.ConditionMetricsError), err.Error())
	}
}
