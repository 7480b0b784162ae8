// Package statetest gives the tests of the engine's parts a state to work on.
package statetest

import (
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
)

// Now is the time of each state.
var Now = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

// New returns the state of a step on the workflow ns/wf, which the YAML describes further. It has no artifact repository.
func New(t *testing.T, text string) *state.State {
	t.Helper()
	var wf workflow.Workflow
	if err := yaml.UnmarshalStrict([]byte(text), &wf); err != nil {
		t.Fatal(err)
	}
	wf.Namespace, wf.Name, wf.ResourceVersion = "ns", "wf", "7"
	known := &facts.Facts{OfReconcile: facts.OfReconcile{Repository: &facts.Repository{}}}
	return state.New(&wf, state.Kept{}, &facts.Reader{Facts: known}, &platform.Settings{ExecutorImage: "exec", AgentImage: "agent"}, Now)
}
