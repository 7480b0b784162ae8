package controller

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// waits returns the longest wait in each state, for "pod", "workflow" or "finalizer".
func (c *instance) waits(of string) map[string]float64 {
	families, err := c.registry.Gather()
	c.world.must(err)
	seconds := map[string]float64{}
	for _, family := range families {
		if family.GetName() == "tiphys_longest_"+of+"_wait_seconds" {
			for _, m := range family.GetMetric() {
				seconds[m.GetLabel()[0].GetValue()] = m.GetGauge().GetValue()
			}
		}
	}
	if len(seconds) == 0 {
		c.world.Fatalf("there is no gauge of the waits of a %s", of)
	}
	return seconds
}

func TestLongestWaitsShowWhatIsStuck(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	only := func(gauge string, want ...string) {
		t.Helper()
		w.await(fmt.Sprintf("waits of %v alone", want), func() bool {
			waiting := c.waits(gauge)
			maps.DeleteFunc(waiting, func(_ string, seconds float64) bool { return seconds == 0 })
			return slices.Equal(slices.Sorted(maps.Keys(waiting)), want)
		})
	}
	w.submit("wf", oneStep, cleansUp)
	only("pod", "pending")
	only("workflow", "running")
	w.run()
	only("pod")

	c.inject("PUT workflows", unavailable)
	w.must(w.pods.Delete(t.Context(), "wf", *metav1.NewDeleteOptions(0)))
	only("pod", "terminating")
	w.exit("wf", 0)
	only("pod", "ended")
	c.inject("PUT workflows", nil)
	only("pod")
	only("workflow")

	only("finalizer")
	w.remove("wf")
	only("finalizer", workflow.OnDeleteFinalizer)
	w.exit(w.awaitTry(1).Name, 0)
	only("finalizer")
}
