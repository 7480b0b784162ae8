package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiphys-io/tiphys/controller/internal/custommetrics"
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
			for _, name := range custommetrics.HistogramNames(parts[1]) {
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
