package validate

import (
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// checkMetrics leaves their tags alone: one that has no value costs the sample, not the workflow.
func (c *checker) checkMetrics(path string, metrics *workflow.Metrics) {
	if metrics == nil {
		return
	}
	for i := range metrics.Prometheus {
		metric, field := &metrics.Prometheus[i], index(path+".metrics.prometheus", i)
		c.checkMetricName(field+".name", metric.Name)
		if metric.Help == "" {
			c.add(field+".help", "is required")
		}
		for j, label := range metric.Labels {
			c.checkMetricName(index(field+".labels", j)+".key", label.Key)
		}
		c.checkMetricValue(field, metric)
	}
}

func (c *checker) checkMetricName(path, name string) {
	switch {
	case name == "":
		c.add(path, "is required")
	case !tmpl.HasTag(name) && (!isWord(name, "_") || '0' <= name[0] && name[0] <= '9'):
		c.add(path, "%q is not a valid name: use letters, digits and '_', and do not start with a digit", name)
	}
}

func (c *checker) checkMetricValue(path string, metric *workflow.Metric) {
	var value string
	switch {
	case count(metric.Gauge != nil, metric.Counter != nil, metric.Histogram != nil) != 1:
		c.add(path, "takes exactly one of gauge, counter and histogram")
		return
	case metric.Counter != nil:
		path, value = path+".counter", metric.Counter.Value
	case metric.Histogram != nil:
		path, value = path+".histogram", metric.Histogram.Value
	default:
		path, value = path+".gauge", metric.Gauge.Value
		c.checkChoice(path, "operation", metric.Gauge.Operation, "Set", "Add", "Sub")
		if realtime := metric.Gauge.Realtime; realtime != nil && *realtime && strings.Contains(value, "resourcesDuration.") {
			c.add(path+".value", "resourcesDuration is only known at the end, so it cannot be realtime")
		}
	}
	if value == "" {
		c.add(path+".value", "is required")
	}
}
