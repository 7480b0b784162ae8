package meter

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// BodySizes is the API server's histogram of request bodies.
const BodySizes = "apiserver_request_body_size_bytes"

// Metrics is one scrape of a Prometheus endpoint. The zero value is an empty scrape.
type Metrics map[string]*dto.MetricFamily

// Parse reads Prometheus' text format.
func Parse(text []byte) (Metrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("parse metrics: %w", err)
	}
	return families, nil
}

// Sum adds up the series of a counter or a gauge. It is zero if there are none.
func (m Metrics) Sum(name string) float64 {
	var total float64
	for _, series := range m[name].GetMetric() {
		total += series.GetCounter().GetValue() + series.GetGauge().GetValue()
	}
	return total
}

// Writes counts an API server's write requests to all resources but some, refused ones
// included, by "VERB resource". Subresources belong to kubelets and schedulers
// and are left out.
func (m Metrics) Writes(except []string) map[string]float64 {
	writes := map[string]float64{}
	for _, series := range m["apiserver_request_total"].GetMetric() {
		resource, verb := label(series, "resource"), label(series, "verb")
		if slices.Contains(except, resource) || label(series, "subresource") != "" {
			continue
		}
		switch verb {
		case "POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION":
			writes[verb+" "+resource] += series.GetCounter().GetValue()
		}
	}
	return writes
}

// BodyBytes sums the request bodies that an API server has read for all resources but
// some. The server does not tell subresources apart here.
func (m Metrics) BodyBytes(except []string) float64 {
	var total float64
	for _, series := range m[BodySizes].GetMetric() {
		// Older servers append the group to the resource.
		resource, _, _ := strings.Cut(label(series, "resource"), ".")
		if !slices.Contains(except, resource) {
			total += series.GetHistogram().GetSampleSum()
		}
	}
	return total
}

// QuantileBound returns the upper bound of the bucket that contains quantile q of
// the observations made since an earlier scrape, over all of a histogram's
// series. If that is the overflow bucket, it returns the last bound and sets
// beyond. It returns zero if nothing was observed.
func (m Metrics) QuantileBound(name string, q float64, since Metrics) (bound float64, beyond bool) {
	buckets, total := m.buckets(name)
	earlier, earlierTotal := since.buckets(name)
	if total == earlierTotal {
		return 0, false
	}
	for _, bound = range slices.Sorted(maps.Keys(buckets)) {
		if buckets[bound]-earlier[bound] >= q*(total-earlierTotal) {
			return bound, false
		}
	}
	return bound, true
}

// buckets returns the cumulative count at each finite bound, and the total.
func (m Metrics) buckets(name string) (map[float64]float64, float64) {
	buckets, total := map[float64]float64{}, 0.0
	for _, series := range m[name].GetMetric() {
		total += float64(series.GetHistogram().GetSampleCount())
		for _, bucket := range series.GetHistogram().GetBucket() {
			if !math.IsInf(bucket.GetUpperBound(), 1) {
				buckets[bucket.GetUpperBound()] += float64(bucket.GetCumulativeCount())
			}
		}
	}
	return buckets, total
}

func label(series *dto.Metric, name string) string {
	for _, pair := range series.GetLabel() {
		if pair.GetName() == name {
			return pair.GetValue()
		}
	}
	return ""
}
