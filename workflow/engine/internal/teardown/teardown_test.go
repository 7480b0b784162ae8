package teardown_test

import (
	"slices"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/statetest"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/teardown"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/walk"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

const withCleanup = `
spec:
  entrypoint: tidy
  templates: [{name: tidy, container: {image: i, command: [rm], envFrom: [{secretRef: {name: token}}]}}]
status: {phase: Succeeded}
metadata:
  annotations: {tiphys.io/run: "1", tiphys.io/on-delete: tidy, tiphys.io/on-delete-timeout: 1m}
`

// deleted is that workflow, deleted so long ago.
func deleted(ago time.Duration) string {
	return withCleanup + "  finalizers: [" + workflow.OnDeleteFinalizer + "]\n  deletionTimestamp: " + statetest.Now.Add(-ago).Format(time.RFC3339)
}

func TestTheFinalizerComesWithCopiesOfWhatTheCleanupUses(t *testing.T) {
	s := statetest.New(t, withCleanup)
	teardown.SyncFinalizers(s)
	if want := []reference.Object{{Kind: reference.Secret, Name: "token"}}; !slices.Equal(s.Before.Clone, want) {
		t.Errorf("the objects to copy are %v", s.Before.Clone)
	}
	if !slices.Equal(s.Workflow.Finalizers, []string{workflow.OnDeleteFinalizer}) || teardown.DueCleanup(s) != nil {
		t.Errorf("the finalizers are %q", s.Workflow.Finalizers)
	}
}

func TestADeletedWorkflowWaitsForItsCleanupsPodUntilTheTimeout(t *testing.T) {
	s := statetest.New(t, deleted(time.Second))
	waits := teardown.DueCleanup(s).Run(walk.New(s, nil))
	teardown.SyncFinalizers(s)
	if want := wait.On(wait.Pod).And(wait.Deadline(statetest.Now.Add(59 * time.Second))); waits.Causes != want.Causes || !waits.Wake.Equal(want.Wake) {
		t.Errorf("it waits for %+v", waits)
	}
	if pods := s.After.Create; len(pods) != 1 || pods[0].OwnerReferences != nil || s.After.RemoveFinalizers {
		t.Errorf("it asks for %d pods, and for its finalizers to go: %t", len(pods), s.After.RemoveFinalizers)
	}
}

func TestTheFinalizersGoOnceTheCleanupIsGivenUp(t *testing.T) {
	s := statetest.New(t, deleted(time.Minute))
	teardown.DueCleanup(s).Run(walk.New(s, nil))
	waits := teardown.SyncFinalizers(s)
	if s.Workflow.Status.FindCondition(workflow.ConditionCleanupAbandoned) == nil || waits.Any() || !s.After.RemoveFinalizers || s.After.Create != nil {
		t.Errorf("the conditions are %v, and it waits for %+v", s.Workflow.Status.Conditions, waits)
	}
}
