package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tiphys-io/tiphys/controller/internal/custommetrics"
)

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
