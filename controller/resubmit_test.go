package controller

import (
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

func TestSecondMemoizedResubmitByArgosCLIReusesWhatTheFirstReused(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", threeSteps)
	w.endStep("a", 0)
	w.endStep("b", 0)
	w.endStep("c", 1)
	copyOf := func(previous, name string) *workflow.Workflow {
		wf, err := clientedit.Resubmit(w.ends(previous, workflow.Failed), clientedit.ResubmitOptions{Name: name, Memoized: true}, time.Now())
		w.must(err)
		return wf
	}
	w.restore(copyOf("wf", "second"))
	w.exit(w.awaitPods("second", 1)[0].Name, 1)

	// Argo's CLI makes a skipped node Pending if one after it has succeeded, and otherwise drops it.
	third := copyOf("second", "third")
	reset := third.Status.Nodes[workflow.NodeID("third", "third[0].a")]
	reset.Phase, reset.Message = workflow.Pending, ""
	delete(third.Status.Nodes, workflow.NodeID("third", "third[1].b"))
	w.restore(third)
	w.drive("third")
	w.createdOnce(5, c)
}
