package custommetrics

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/tools/cache"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

type bench struct {
	*testing.T
	*Collector
	clock *clocktesting.FakePassiveClock
	ttl   time.Duration
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, clock: clocktesting.NewFakePassiveClock(time.Unix(1000, 0))}
	b.Collector = New(Config{
		Prefix: "x_", Reserved: func(name string) bool { return name == "x_own_count" }, TTL: func() time.Duration { return b.ttl }, Clock: b.clock,
	})
	return b
}

func (b *bench) add(samples ...plan.Sample) {
	b.Helper()
	if err := b.Record(samples); err != nil {
		b.Fatal(err)
	}
}

// shows checks all the series of a scrape.
func (b *bench) shows(want ...string) {
	b.Helper()
	registry, reply := prometheus.NewRegistry(), httptest.NewRecorder()
	registry.MustRegister(b.Collector)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	var got []string
	for line := range strings.Lines(reply.Body.String()) {
		if !strings.HasPrefix(line, "#") {
			got = append(got, strings.TrimSpace(line))
		}
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		b.Errorf("got %q, want %q", got, want)
	}
}

func sample(metric workflow.Metric, value float64, labels []string) plan.Sample {
	for i := 0; i < len(labels); i += 2 {
		metric.Labels = append(metric.Labels, workflow.KeyValue{Key: labels[i], Value: labels[i+1]})
	}
	return plan.Sample{Metric: &metric, Value: value}
}

func count(name string, value float64, labels ...string) plan.Sample {
	return sample(workflow.Metric{Name: name, Help: fmt.Sprint(value), Counter: &workflow.Counter{}}, value, labels)
}

func set(name, operation string, value float64) plan.Sample {
	return sample(workflow.Metric{Name: name, Gauge: &workflow.Gauge{Operation: operation}}, value, nil)
}

func observe(name string, value float64, labels ...string) plan.Sample {
	return sample(workflow.Metric{Name: name, Histogram: &workflow.Histogram{Buckets: []json.Number{"5", "1", "5"}}}, value, labels)
}

func TestEachKindAddsUp(t *testing.T) {
	b := newBench(t)
	b.add(count("c", 1, "a", "1", "b", "2"), count("c", 2, "b", "2", "a", "1"), count("c", 4), count("c", 8, "a", ""), count("c", 1, "a", "\xff\n"))
	b.add(set("g", "", 1), set("g", "Set", 10), set("g", "Add", 5), set("g", "Sub", 2))
	b.add(observe("h", 1), observe("h", 3), observe("h", 9))
	b.shows("x_c 12", `x_c{a="`+"\uFFFD"+`\n"} 1`, `x_c{a="1",b="2"} 3`, "x_g 13",
		`x_h_bucket{le="1"} 1`, `x_h_bucket{le="5"} 2`, `x_h_bucket{le="+Inf"} 3`, "x_h_sum 13", "x_h_count 3")
}

func TestBadSampleIsRefusedAndSpoilsNoScrape(t *testing.T) {
	b := newBench(t)
	b.add(count("c_sum", 1), observe("h", 9))
	for words, bad := range map[string]plan.Sample{
		"may not start":            count("1st", 1),
		"letters":                  count("a-b", 1),
		`"a b" cannot`:             count("n", 1, "a b", "x"),
		`"__name__" cannot`:        count("n", 1, "__name__", "x"),
		`"le" cannot`:              observe("n", 1, "le", "x"),
		"twice":                    count("n", 1, "a", "x", "a", "y"),
		"bytes":                    count("n", 1, "a", strings.Repeat("x", maxIdentity)),
		"cannot grow":              count("c_sum", -1),
		"finite":                   count("c_sum", math.NaN()),
		"made it a counter":        set("c_sum", "", 1),
		"has series named x_c_sum": observe("c", 1),
		"the histogram x_h":        count("h_count", 1),
		"the controller has":       observe("own", 1),
		"not a gauge":              {Metric: &workflow.Metric{Name: "n"}},
	} {
		if err := b.Record([]plan.Sample{bad, count("good", 1)}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want an error that says %s", err, words)
		}
	}
	b.shows("x_c_sum 1", "x_good 14", `x_h_bucket{le="1"} 0`, `x_h_bucket{le="5"} 0`, `x_h_bucket{le="+Inf"} 1`, "x_h_sum 9", "x_h_count 1")
}

func TestClocksRunWhileTheyAreListed(t *testing.T) {
	b := newBench(t)
	list := func(owner string, since ...int64) {
		var samples []plan.Sample
		for _, start := range since {
			samples = append(samples, plan.Sample{Metric: set("age", "", 0).Metric, Since: time.Unix(start, 0)})
		}
		if err := b.SetClocks(cache.ObjectName{Name: owner}, samples); err != nil {
			t.Fatal(err)
		}
	}
	list("a", 990, 980)
	list("b", 995)
	b.shows("x_age 20")
	list("a")
	b.clock.SetTime(time.Unix(1001, 0))
	b.shows("x_age 6")
	list("b")
	b.shows()

	list("a", 990)
	b.add(set("age", "", 42))
	list("a")
	b.shows("x_age 42")
}

func TestSeriesAreBoundedAndExpire(t *testing.T) {
	b := newBench(t)
	for i := range maxSeries {
		b.add(count("c", 1, "run", fmt.Sprint(i)))
	}
	if err := b.Record([]plan.Sample{count("more", 1)}); err == nil || !strings.Contains(err.Error(), "metricsTTL") {
		t.Errorf("one too many gave %v", err)
	}
	b.ttl = time.Minute
	b.clock.SetTime(time.Unix(1061, 0))
	b.add(count("c", 1, "run", "7"))
	b.shows(`x_c{run="7"} 2`)
	b.clock.SetTime(time.Unix(1122, 0))
	b.shows()
	b.add(set("c", "", 3))
	b.shows("x_c 3")
}

func TestLongHelpIsCut(t *testing.T) {
	b, sample := newBench(t), count("c", 1)
	sample.Metric.Help = strings.Repeat("é", 1<<20)
	b.add(sample)
	if got := b.families["x_c"].help; got != strings.Repeat("é", maxHelp) {
		t.Errorf("%d bytes of it are kept", len(got))
	}
}
