package wait_test

import (
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow/wait"
)

func TestAndKeepsAllCausesAndTheEarliestTime(t *testing.T) {
	early, late := time.Unix(100, 0), time.Unix(200, 0)
	got := wait.On(wait.Pod).And(wait.Until(late)).And(wait.Deadline(early)).And(wait.On(wait.Lock))
	if want := (wait.For{Causes: wait.Pod | wait.Timer | wait.Lock, Wake: early}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestNeitherADeadlineNorAGlobalOutputKeepsAWorkflowAlive(t *testing.T) {
	stuck := wait.Deadline(time.Unix(100, 0)).And(wait.On(wait.GlobalOutput))
	if stuck.External() || !stuck.And(wait.On(wait.Person)).External() {
		t.Errorf("%+v is misjudged", stuck)
	}
}
