package meter

import (
	"fmt"
	"maps"
	"testing"
)

func parse(t *testing.T, text string) Metrics {
	t.Helper()
	m, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestWritesLeaveOutReadsSubresourcesAndTheExceptions(t *testing.T) {
	got := parse(t, `# TYPE apiserver_request_total counter
apiserver_request_total{code="201",resource="pods",subresource="",verb="POST"} 5
apiserver_request_total{code="409",resource="pods",subresource="",verb="POST"} 2
apiserver_request_total{code="200",resource="pods",subresource="status",verb="PUT"} 5
apiserver_request_total{code="200",resource="pods",subresource="",verb="GET"} 9
apiserver_request_total{code="200",resource="leases",subresource="",verb="PUT"} 3
`).Writes([]string{"leases"})
	if want := map[string]float64{"POST pods": 7}; !maps.Equal(got, want) {
		t.Errorf("writes = %v, want %v", got, want)
	}
}

func TestQuantileBoundCoversOnlyNewObservations(t *testing.T) {
	histogram := func(fast, slow, all int) Metrics {
		return parse(t, fmt.Sprintf(`# TYPE h histogram
h_bucket{le="0.001"} %d
h_bucket{le="0.01"} %d
h_bucket{le="+Inf"} %d
h_count %[3]d
`, fast, slow, all))
	}
	earlier := histogram(0, 50, 50)
	for _, tc := range []struct {
		now    Metrics
		bound  float64
		beyond bool
	}{
		{earlier, 0, false},
		{histogram(100, 150, 150), 0.001, false},
		{histogram(90, 150, 150), 0.01, false},
		{histogram(90, 140, 150), 0.01, true},
	} {
		if bound, beyond := tc.now.QuantileBound("h", 0.99, earlier); bound != tc.bound || beyond != tc.beyond {
			t.Errorf("p99 = %v, %v, want %v, %v", bound, beyond, tc.bound, tc.beyond)
		}
	}
}
