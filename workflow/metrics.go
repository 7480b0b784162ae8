package workflow

import "encoding/json"

// Metrics are the custom metrics of a workflow or a template.
type Metrics struct {
	Prometheus []Metric `json:"prometheus"`
}

// Metric is one custom metric.
type Metric struct {
	Name      string     `json:"name"`
	Help      string     `json:"help"`
	Labels    []KeyValue `json:"labels,omitempty"`
	When      string     `json:"when,omitempty"`
	Gauge     *Gauge     `json:"gauge,omitempty"`
	Counter   *Counter   `json:"counter,omitempty"`
	Histogram *Histogram `json:"histogram,omitempty"`
}

// Gauge is a custom metric that is set, raised or lowered.
type Gauge struct {
	Value     string `json:"value"`
	Realtime  *bool  `json:"realtime,omitempty"`
	Operation string `json:"operation,omitempty"`
}

// Counter is a custom metric that grows by Value.
type Counter struct {
	Value string `json:"value"`
}

// Histogram is a custom metric that observes Value.
type Histogram struct {
	Value   string        `json:"value"`
	Buckets []json.Number `json:"buckets"`
}
