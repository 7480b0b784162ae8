package prepare_test

import (
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/prepare"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/statetest"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

const runnable = `
spec:
  entrypoint: main
  templates: [{name: main, suspend: {}}]
`

func TestStartPinsArgumentsAndAppliesDefaults(t *testing.T) {
	s := statetest.New(t, runnable+`  arguments: {parameters: [{name: year, value: "{{=now().Year()}}"}]}`)
	s.Settings.Defaults = &workflow.Workflow{Spec: workflow.Spec{Parallelism: new(int64(3))}}
	waits := prepare.Start(s, nil)
	wf, specChanged := s.Workflow.Result()
	if waits.Any() || wf.Status.Phase != workflow.Running || wf.Annotations[workflow.AnnotationRun] != "7" {
		t.Fatalf("the workflow is %s (%s), and waits for %+v", wf.Status.Phase, wf.Status.Message, waits)
	}
	if year := *wf.Spec.Arguments.Parameters[0].Value; !specChanged || year != "2026" || *wf.Spec.Parallelism != 3 {
		t.Errorf("the spec has the year %q and is changed: %t", year, specChanged)
	}
}

func TestAStartThatLacksAFactChangesNothing(t *testing.T) {
	s := statetest.New(t, runnable+`
  workflowMetadata: {labels: {team: a}}
  volumeClaimTemplates: [{metadata: {name: data}}]`)
	if waits := prepare.Start(s, nil); waits != wait.On(wait.Lookup) || s.Workflow.Moves() != 0 || s.Workflow.Labels != nil {
		t.Errorf("it waits for %+v, after %d moves: %s", waits, s.Workflow.Moves(), s.Workflow.Status.Message)
	}
	if claims := s.Before.Claims; len(claims) != 1 || claims[0].Name != "wf-data" {
		t.Errorf("the claims asked for are %v", claims)
	}
}

func TestAWorkflowStaysPendingUntilItHasItsLock(t *testing.T) {
	for granted, want := range map[bool]workflow.Phase{false: workflow.Pending, true: workflow.Running} {
		s := statetest.New(t, runnable+`  synchronization: {mutexes: [{name: m}]}`)
		s.Facts.Grants = map[string]facts.Grant{"": {Granted: granted, Lock: "ns/Mutex/m", Message: "queued"}}
		waits := prepare.Start(s, nil)
		if s.Workflow.Status.Phase != want || waits.Has(wait.Lock) == granted || s.Locks.Holders()[""] != granted {
			t.Errorf("granted %t: it is %s, and waits for %+v", granted, s.Workflow.Status.Phase, waits)
		}
	}
}

func TestAnInvalidSpecFailsWithItsPlace(t *testing.T) {
	s := statetest.New(t, runnable+`  onExit: absent`)
	waits := prepare.Start(s, nil)
	if status := s.Workflow.Status; waits.Any() || status.Phase != workflow.Failed || !strings.HasPrefix(status.Message, "invalid spec: spec.onExit") {
		t.Errorf("it is %s: %s", status.Phase, status.Message)
	}
}
