package controller

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestLongestWaitsShowWhatIsStuck(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	only := func(gauge func() map[string]float64, want ...string) {
		t.Helper()
		w.await(fmt.Sprintf("waits of %v alone", want), func() bool {
			waiting := gauge()
			maps.DeleteFunc(waiting, func(_ string, seconds float64) bool { return seconds == 0 })
			return slices.Equal(slices.Sorted(maps.Keys(waiting)), want)
		})
	}
	w.submit("wf", oneStep, cleansUp)
	only(c.podWaits, "pending")
	only(c.workflowWaits, "running")
	w.run()
	only(c.podWaits)

	c.inject("PUT workflows", unavailable)
	w.must(w.pods.Delete(t.Context(), "wf", *metav1.NewDeleteOptions(0)))
	only(c.podWaits, "terminating")
	w.exit("wf", 0)
	only(c.podWaits, "ended")
	c.inject("PUT workflows", nil)
	only(c.podWaits)
	only(c.workflowWaits)

	only(c.finalizerWaits)
	w.remove("wf")
	only(c.finalizerWaits, workflow.OnDeleteFinalizer)
	w.exit(w.awaitTry(1).Name, 0)
	only(c.finalizerWaits)
}
