// Package custommetrics holds the metrics that workflows define.
//
// One bad series would make the registry refuse a whole scrape, so each sample
// is checked as it arrives, and refused with a reason.
package custommetrics

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

// maxSeries bounds the memory that a label such as a workflow's name can take.
const maxSeries = 50_000

type Config struct {
	// Prefix goes in front of each name.
	Prefix string
	// Reserved reports whether the controller has series of that name, prefix included.
	Reserved func(name string) bool
	// TTL says how long a series outlives its last sample. Zero means for ever.
	TTL   func() time.Duration
	Clock clock.PassiveClock
}

// Collector implements prometheus.Collector.
type Collector struct {
	config Config

	mu sync.Mutex
	// families has each family under every name that its series have in a scrape.
	families map[string]*family
	series   map[string]*series
	// running holds the series in which each workflow has a clock.
	running map[cache.ObjectName][]*series
}

type family struct {
	name, help string
	kind       kind
	size       int
}

type series struct {
	key    string
	family *family
	desc   *prometheus.Desc
	// sampledAt is zero if the series has only had clocks.
	sampledAt time.Time
	// value is a histogram's sum.
	value   float64
	count   uint64
	buckets map[float64]uint64
	// clocks outrank value. The one that has run longest is shown.
	clocks map[cache.ObjectName]time.Time
}

func New(config Config) *Collector {
	return &Collector{
		config: config, families: map[string]*family{}, series: map[string]*series{}, running: map[cache.ObjectName][]*series{},
	}
}

// Record counts each sample that has a value, and returns the first refusal.
func (c *Collector) Record(samples []plan.Sample) (refusal error) {
	if len(samples) == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sample := range samples {
		if !sample.Since.IsZero() {
			continue
		}
		if err := c.record(sample); err != nil {
			refusal = cmp.Or(refusal, refused(sample, err))
		}
	}
	return refusal
}

func refused(sample plan.Sample, err error) error {
	return fmt.Errorf("metric %.100q: %w", sample.Metric.Name, err)
}

func (c *Collector) record(sample plan.Sample) error {
	metric := sample.Metric
	value := sample.Value
	switch {
	case math.IsNaN(value) || math.IsInf(value, 0):
		return fmt.Errorf("%v is not a finite number", value)
	case metric.Counter != nil && value < 0:
		return fmt.Errorf("a counter cannot grow by %v", value)
	}
	s, err := c.find(sample)
	if err != nil {
		return err
	}
	s.sampledAt = c.config.Clock.Now()
	switch {
	case s.family.kind != gauge || metric.Gauge.Operation == "Add":
		s.value += value
	case metric.Gauge.Operation == "Sub":
		s.value -= value
	default:
		s.value = value
	}
	s.count++
	for bound := range s.buckets {
		if value <= bound {
			s.buckets[bound]++
		}
	}
	return nil
}

// SetClocks makes the samples that have a start all of a workflow's realtime gauges, and returns the first refusal.
func (c *Collector) SetClocks(owner cache.ObjectName, samples []plan.Sample) (refusal error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.running[owner]
	delete(c.running, owner)
	for _, s := range before {
		delete(s.clocks, owner)
	}
	for _, sample := range samples {
		if sample.Since.IsZero() {
			continue
		}
		s, err := c.find(sample)
		if err != nil {
			refusal = cmp.Or(refusal, refused(sample, err))
			continue
		}
		since, has := s.clocks[owner]
		if !has {
			c.running[owner] = append(c.running[owner], s)
		}
		if !has || sample.Since.Before(since) {
			lazymap.Set(&s.clocks, owner, sample.Since)
		}
	}
	for _, s := range before {
		if len(s.clocks) == 0 && s.sampledAt.IsZero() {
			c.drop(s)
		}
	}
	return refusal
}

// find returns the sample's series, which it adds if need be.
func (c *Collector) find(sample plan.Sample) (*series, error) {
	d, err := describe(c.config.Prefix, sample)
	if err != nil {
		return nil, err
	}
	f := c.families[d.name]
	if f != nil && f.name == d.name && f.kind != d.kind {
		return nil, fmt.Errorf("it is a %s, and another workflow has made it a %s", d.kind, f.kind)
	}
	if s := c.series[d.key]; s != nil {
		return s, nil
	}
	if len(c.series) >= maxSeries {
		return nil, fmt.Errorf("there are %d custom series already; use fewer label values, or set metricsConfig.metricsTTL",
			maxSeries)
	}
	if f == nil || f.name != d.name {
		if f, err = c.addFamily(d, sample.Metric.Help); err != nil {
			return nil, err
		}
	}
	s := &series{key: d.key, family: f, desc: prometheus.NewDesc(f.name, f.help, nil, d.labels), buckets: d.buckets}
	c.series[s.key] = s
	f.size++
	return s, nil
}

func (c *Collector) addFamily(d description, help string) (*family, error) {
	names := d.kind.names(d.name)
	if slices.ContainsFunc(names, c.config.Reserved) {
		return nil, errors.New("the controller has a metric of that name")
	}
	f := &family{name: d.name, help: text(fmt.Sprintf("%.*s", maxHelp, help)), kind: d.kind}
	for _, name := range names {
		if other := c.families[name]; other != nil {
			return nil, fmt.Errorf("the %s %s has series named %s", other.kind, other.name, name)
		}
	}
	for _, name := range names {
		c.families[name] = f
	}
	return f, nil
}

func (c *Collector) drop(s *series) {
	delete(c.series, s.key)
	s.family.size--
	if s.family.size == 0 {
		for _, name := range s.family.kind.names(s.family.name) {
			delete(c.families, name)
		}
	}
}

// Describe says nothing, as the metrics are not known in advance.
func (c *Collector) Describe(chan<- *prometheus.Desc) {}

func (c *Collector) Collect(out chan<- prometheus.Metric) {
	for _, metric := range c.snapshot() {
		out <- metric
	}
}

// snapshot also drops what has expired.
func (c *Collector) snapshot() []prometheus.Metric {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.config.Clock.Now()
	ttl := c.config.TTL()
	metrics := make([]prometheus.Metric, 0, len(c.series))
	for _, s := range c.series {
		if len(s.clocks) == 0 && ttl > 0 && now.Sub(s.sampledAt) > ttl {
			c.drop(s)
		} else if metric, err := s.metric(now); err == nil {
			metrics = append(metrics, metric)
		}
	}
	return metrics
}

func (s *series) metric(now time.Time) (prometheus.Metric, error) {
	switch {
	case s.family.kind == histogram:
		return prometheus.NewConstHistogram(s.desc, s.count, s.value, maps.Clone(s.buckets))
	case s.family.kind == counter:
		return prometheus.NewConstMetric(s.desc, prometheus.CounterValue, s.value)
	case len(s.clocks) == 0:
		return prometheus.NewConstMetric(s.desc, prometheus.GaugeValue, s.value)
	}
	var longest time.Duration
	for _, since := range s.clocks {
		longest = max(longest, now.Sub(since))
	}
	return prometheus.NewConstMetric(s.desc, prometheus.GaugeValue, longest.Seconds())
}
