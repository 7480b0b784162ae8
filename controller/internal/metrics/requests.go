package metrics

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tiphys-io/tiphys/internal/base/fair"
)

// Requests count and time the calls to the API server, under Argo's names.
type Requests struct {
	count    *prometheus.CounterVec
	duration *prometheus.HistogramVec
	waited   prometheus.Observer
}

func newRequests(f factory) *Requests {
	return &Requests{
		count: f.counter("k8s_request_total", "Calls to the API server.", "kind", "verb", "status_code"),
		duration: f.bucketed("k8s_request_duration", "How long the API server took to answer.",
			argoBuckets, "kind", "verb", "status_code"),
		waited: f.bucketed("client_rate_limiter_latency", "How long a call waited for its rate limit.",
			[]float64{0.01, 0.1, 0.5, 1, 5, 10, 30, 60, 180}).WithLabelValues(),
	}
}

// Measure is the apicall.Interceptor that counts and times the calls.
func (m *Requests) Measure(next http.RoundTripper, request *http.Request) (*http.Response, error) {
	start := time.Now()
	response, err := next.RoundTrip(request)
	if err == nil {
		kind, verb := classify(request)
		code := strconv.Itoa(response.StatusCode)
		m.count.WithLabelValues(kind, verb, code).Inc()
		m.duration.WithLabelValues(kind, verb, code).Observe(time.Since(start).Seconds())
	}
	return response, err
}

// classify reads a path of the form /api/VERSION or /apis/GROUP/VERSION, then [/namespaces/NS]/KIND[/NAME[/PART]].
func classify(request *http.Request) (kind, verb string) {
	var parts []string
	if _, path, ok := strings.Cut(request.URL.Path, "/api/"); ok {
		parts = strings.Split(path, "/")[1:]
	}
	if before, path, ok := strings.Cut(request.URL.Path, "/apis/"); ok && !strings.Contains(before+"/", "/api/") {
		parts = strings.Split(path, "/")
		parts = parts[min(2, len(parts)):]
	}
	if len(parts) > 2 && parts[0] == "namespaces" {
		parts = parts[2:]
	}
	if len(parts) == 0 {
		return "Unknown", "Get"
	}
	kind = parts[0]
	if len(parts) > 2 {
		kind += "/" + parts[2]
	}
	return kind, verbOf(request, len(parts) > 1)
}

var writeVerbs = map[string]string{http.MethodPost: "Create", http.MethodPut: "Update", http.MethodPatch: "Patch"}

func verbOf(request *http.Request, named bool) string {
	switch method := request.Method; {
	case writeVerbs[method] != "":
		return writeVerbs[method]
	case method == http.MethodDelete && named:
		return "Delete"
	case method == http.MethodDelete:
		return "DeleteCollection"
	case named:
		return "Get"
	case request.URL.Query().Get("watch") == "true":
		return "Watch"
	}
	return "List"
}

// Limiter returns a rate limiter at which flows take turns, and whose waits are timed.
func (m *Requests) Limiter(qps float64, burst int) flowcontrol.RateLimiter {
	bucket := flowcontrol.NewTokenBucketRateLimiter(float32(qps), burst)
	return timedLimiter{bucket, fair.NewLimiter(bucket.Wait), m.waited}
}

type timedLimiter struct {
	flowcontrol.RateLimiter
	shared *fair.Limiter
	waited prometheus.Observer
}

func (l timedLimiter) Wait(ctx context.Context) error {
	defer prometheus.NewTimer(l.waited).ObserveDuration()
	return l.shared.Wait(ctx)
}
