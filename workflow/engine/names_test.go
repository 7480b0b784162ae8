package engine_test

import (
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestAStepThatIsStoredUnderItsWrittenNameDoesNotRunAgain(t *testing.T) {
	const written = "run-{{workflow.name}}"
	w := newWorld(t, parse(t, `templates: [{name: main, steps: [[{name: "`+written+`", template: pause}, {name: b, template: ok}]]}]`))
	w.settle()
	w.edit(func(wf *workflow.Workflow) {
		node, _ := wf.Status.Nodes.Find("w", "w[0].run-w")
		group, _ := wf.Status.Nodes.Find("w", "w[0]")
		delete(wf.Status.Nodes, node.ID)
		node.Name, node.Phase, node.FinishedAt = "w[0]."+written, workflow.Succeeded, node.StartedAt
		node.ID = workflow.NodeID("w", node.Name)
		wf.Status.Nodes[node.ID], group.Children[0] = node, node.ID
	})
	w.drain()
	if got := strings.Join(describe(w.in.Workflow), "\n"); w.status().Phase != workflow.Succeeded || strings.Contains(got, "run-w") {
		t.Error(got)
	}
}
