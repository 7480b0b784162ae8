package custommetrics

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

const (
	// maxIdentity bounds a series' name and labels together, and maxBuckets a histogram.
	maxIdentity = 2 << 10
	maxBuckets  = 100
	// maxHelp is how many characters of a help text are kept. Every scrape repeats it.
	maxHelp = 1000
)

var validName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

type kind string

const (
	gauge     kind = "gauge"
	counter   kind = "counter"
	histogram kind = "histogram"
)

// names are those that a family of this kind takes up in a scrape.
func (k kind) names(name string) []string {
	if k == histogram {
		return HistogramNames(name)
	}
	return []string{name}
}

// HistogramNames are the names that a histogram takes up in a scrape.
func HistogramNames(name string) []string {
	return []string{name, name + "_bucket", name + "_count", name + "_sum"}
}

// description is a series that a scrape could hold.
type description struct {
	// key is the name and the labels.
	name, key string
	kind      kind
	labels    prometheus.Labels
	buckets   map[float64]uint64
}

func describe(prefix string, sample plan.Sample) (d description, err error) {
	metric := sample.Metric
	if !validName.MatchString(metric.Name) {
		return d, errors.New("a name may have letters, digits and underscores, and may not start with a digit")
	}
	switch {
	case metric.Gauge != nil:
		d.kind = gauge
	case !sample.Since.IsZero():
		return d, errors.New("only a gauge can be realtime")
	case metric.Counter != nil:
		d.kind = counter
	case metric.Histogram != nil:
		d.kind = histogram
		if d.buckets, err = bucketsOf(metric.Histogram); err != nil {
			return d, err
		}
	default:
		return d, errors.New("it is not a gauge, a counter or a histogram")
	}
	if d.labels, err = labelsOf(metric, d.kind); err != nil {
		return d, err
	}
	d.name = prefix + metric.Name
	parts := []string{d.name}
	for _, label := range slices.Sorted(maps.Keys(d.labels)) {
		parts = append(parts, label+"="+strconv.Quote(d.labels[label]))
	}
	d.key = strings.Join(parts, " ")
	if len(d.key) > maxIdentity {
		return d, fmt.Errorf("its name and labels take more than %d bytes", maxIdentity)
	}
	return d, nil
}

func labelsOf(metric *workflow.Metric, k kind) (prometheus.Labels, error) {
	labels := make(prometheus.Labels, len(metric.Labels))
	for _, label := range metric.Labels {
		if !validName.MatchString(label.Key) || strings.HasPrefix(label.Key, "__") || k == histogram && label.Key == "le" {
			return nil, fmt.Errorf("%.100q cannot be the name of a label", label.Key)
		}
		if _, twice := labels[label.Key]; twice {
			return nil, fmt.Errorf("it has the label %.100q twice", label.Key)
		}
		labels[label.Key] = text(label.Value)
	}
	// To Prometheus an empty label is no label, so the two must be one series.
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	return labels, nil
}

func bucketsOf(h *workflow.Histogram) (map[float64]uint64, error) {
	if len(h.Buckets) > maxBuckets {
		return nil, fmt.Errorf("it has more than %d buckets", maxBuckets)
	}
	buckets := make(map[float64]uint64, len(h.Buckets))
	for _, number := range h.Buckets {
		bound, err := number.Float64()
		if err != nil {
			return nil, fmt.Errorf("the bucket %.100q is not a number", number)
		}
		buckets[bound] = 0
	}
	return buckets, nil
}

func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
