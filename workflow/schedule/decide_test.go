package schedule

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// story plays the controller. Its times are minutes past noon.
type story struct {
	*testing.T
	Input
	last Decision
	// ran holds the slot of each workflow that was created.
	ran []int
	// missed holds each report of missed slots.
	missed []Missed
}

func minute(n int) time.Time { return noon.Add(time.Duration(n) * time.Minute) }

func begin(t *testing.T, fields string) *story {
	s := &story{T: t, Input: Input{Cron: cronOf(t, fields)}}
	s.look(-30)
	return s
}

func (s *story) decide(now int) {
	s.Helper()
	s.Now = minute(now)
	before := s.Cron.DeepCopy()
	s.last = Decide(s.Input)
	if !equality.Semantic.DeepEqual(before, s.Cron) {
		s.Fatal("Decide changed its input")
	}
	if s.missed = append(s.missed, s.last.Missed...); len(s.last.Missed) > 0 && !s.last.Changed {
		s.Fatal("slots were given up with no write, so they would be reported again")
	}
	if s.Cursor, s.Failure = s.last.Cursor, nil; s.last.Changed {
		s.Cron = s.last.Cron
		s.Cron.Generation++
	}
}

// look decides at each time, and creates what is reserved.
func (s *story) look(times ...int) {
	s.Helper()
	for _, now := range times {
		s.decide(now)
		if slot, reserved := Reserved(s.Cron); reserved {
			s.ran = append(s.ran, int(slot.Sub(noon).Minutes()))
			s.add(childName(s.Cron, slot))
			s.decide(now)
		}
	}
}

func (s *story) add(name string) {
	s.Children = append(s.Children, Child{Name: name, UID: types.UID("uid-" + name)})
}

func (s *story) restart() { s.Cursor = Cursor{} }

// end ends the newest workflow.
func (s *story) end(phase workflow.Phase) {
	child := &s.Children[len(s.Children)-1]
	child.Phase, child.FinishedAt = phase, s.Now
}

func (s *story) expectRuns(want ...int) {
	s.Helper()
	if !slices.Equal(s.ran, want) {
		s.Errorf("the slots %v ran, want %v", s.ran, want)
	}
}

func (s *story) expectCounts(active int, succeeded, failed int64) {
	s.Helper()
	if status := s.Cron.Status; len(status.Active) != active || status.Succeeded != succeeded || status.Failed != failed {
		s.Errorf("got %+v, want %d active, %d succeeded and %d failed", status, active, succeeded, failed)
	}
}

// expectCondition takes "" for none.
func (s *story) expectCondition(words string) {
	s.Helper()
	conditions := s.Cron.Status.Conditions
	if text := fmt.Sprint(conditions); (words == "") != (len(conditions) == 0) || !strings.Contains(text, words) {
		s.Errorf("got the conditions %s, want %q", text, words)
	}
}

func TestEachSlotRunsOnceHoweverOftenItIsLookedAt(t *testing.T) {
	s := begin(t, "startingDeadlineSeconds: 7200")
	if s.last.Changed || !s.last.Wake.Equal(noon) {
		t.Errorf("before the first slot: %+v", s.last)
	}
	s.look(-1, 0, 0, 1)
	s.Children = nil // someone deletes it
	s.restart()
	s.look(2, 2, 60, 61)
	s.expectRuns(0, 60)
	s.expectCounts(1, 0, 0)
	if s.Cron.Status.Phase != workflow.CronActive || s.Cron.Annotations[workflow.AnnotationLastUsedSchedule] != "CRON_TZ=UTC 0 * * * *" {
		t.Errorf("got %+v", s.Cron)
	}
}

func TestOnlyTheLatestMissedSlotRunsAndOnlyWithinTheDeadline(t *testing.T) {
	for fields, want := range map[string][]int{
		"":                                    {0, 180},
		"startingDeadlineSeconds: 0":          {0},
		"startingDeadlineSeconds: 600":        {0},
		"startingDeadlineSeconds: 601":        {0, 180},
		"startingDeadlineSeconds: 9999999999": {0, 180},
	} {
		t.Run(fields, func(t *testing.T) {
			s := begin(t, fields)
			s.look(0)
			s.restart()
			s.look(190, 191)
			s.expectRuns(want...)
		})
	}
}

func TestFirstSlotIsCaughtUpButNoneFromBeforeTheCreation(t *testing.T) {
	s := begin(t, "startingDeadlineSeconds: 86400")
	s.expectRuns()
	s.restart()
	s.look(5)
	s.expectRuns(0)
}

func TestEditedScheduleHasNoPast(t *testing.T) {
	s := begin(t, "startingDeadlineSeconds: 86400")
	s.look(0)
	s.Cron.Spec.Schedules = []string{"15 * * * *"}
	s.look(20, 21)
	s.restart()
	s.look(22, 75)
	s.expectRuns(0, 75)
}

func TestClaimOutlivesARestart(t *testing.T) {
	s := begin(t, "")
	s.decide(0)
	s.restart()
	s.look(30, 31)
	s.expectRuns(0)
	if uid := s.Cron.Status.Active[0].UID; uid != s.Children[0].UID {
		t.Errorf("the active workflow has the UID %q", uid)
	}
}

func TestWorkflowThatArgoCreatedButDidNotRecordTakesItsSlot(t *testing.T) {
	s := begin(t, "startingDeadlineSeconds: 3000, concurrencyPolicy: Forbid, successfulJobsHistoryLimit: 0")
	s.add(childName(s.Cron, noon))
	s.restart()
	s.look(1)
	s.end(workflow.Succeeded)
	s.look(2)
	s.Children = nil
	s.look(3)
	s.expectRuns()
	s.expectCounts(0, 1, 0)
}

func TestForbidSkipsASlotUnlessTheWayClearsWithinTheDeadline(t *testing.T) {
	for deadline, want := range map[int][]int{0: {0, 120}, 900: {0, 60}} {
		s := begin(t, fmt.Sprintf("concurrencyPolicy: Forbid, startingDeadlineSeconds: %d", deadline))
		s.look(0, 60)
		if !s.last.Forbidden.Equal(minute(60)) {
			t.Errorf("forbade %s", s.last.Forbidden)
		}
		if s.look(61); !s.last.Forbidden.IsZero() {
			t.Error("told of the same slot twice")
		}
		s.end(workflow.Succeeded)
		s.look(70, 120)
		s.expectRuns(want...)
	}
}

func TestWorkflowSubmittedByHandIsActiveAndIsCounted(t *testing.T) {
	s := begin(t, "concurrencyPolicy: Forbid")
	s.add("by-hand")
	s.look(-1, 0)
	s.end(workflow.Error)
	s.look(1, 2)
	s.expectRuns()
	s.expectCounts(0, 0, 1)
}

func TestSlotsPassWhileSuspended(t *testing.T) {
	for name, set := range map[string]func(*workflow.CronWorkflow, bool){
		"spec": func(c *workflow.CronWorkflow, on bool) { c.Spec.Suspend = on },
		"annotation": func(c *workflow.CronWorkflow, on bool) {
			c.Annotations = map[string]string{workflow.AnnotationSuspended: fmt.Sprint(on)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(t, "")
			set(s.Cron, true)
			s.look(0, 60)
			set(s.Cron, false)
			s.look(70, 120)
			s.expectRuns(120)
		})
	}
}

func TestSuspensionWithdrawsAClaim(t *testing.T) {
	s := begin(t, "")
	s.decide(0)
	s.Cron.Spec.Suspend = true
	s.look(1)
	s.expectRuns()
	s.expectCounts(0, 0, 0)
}

func TestWhenCanKeepARepeatedTimeFromRunningTwice(t *testing.T) {
	for seconds, want := range map[string][]int{"30": {0, 60}, "3600": {0}} {
		s := begin(t, `when: "{{= cronworkflow.lastScheduledTime == nil || (now() - cronworkflow.lastScheduledTime).Seconds() > `+seconds+` }}"`)
		s.look(0, 60)
		s.expectRuns(want...)
		s.expectCondition("")
	}
}

func TestWhenIsAskedOnceForASlot(t *testing.T) {
	s := begin(t, `startingDeadlineSeconds: 3000, when: "'{{cronworkflow.labels.go}}' == 'on'"`)
	s.Cron.Labels = map[string]string{"go": "off"}
	s.look(0)
	s.Cron.Labels["go"] = "on"
	s.look(1, 60)
	s.expectRuns(60)
}

func TestFaultyWhenCountsOnceAsAFailure(t *testing.T) {
	s := begin(t, `startingDeadlineSeconds: 3000, when: "1 + 1"`)
	s.look(0, 1)
	s.restart()
	s.look(2)
	s.expectCounts(0, 0, 1)
	s.expectCondition("no workflow for 2025-06-01T12:00:00Z: spec.when")
}

func TestStopStrategyEndsTheScheduleButNotTheCounting(t *testing.T) {
	s := begin(t, `stopStrategy: {expression: "cronworkflow.succeeded >= 1 && cronworkflow.failed == 1"}`)
	s.look(0, 60)
	s.end(workflow.Failed)
	s.look(120)
	s.end(workflow.Succeeded)
	s.look(121, 180)
	if s.Cron.Status.Phase != workflow.CronStopped || s.Cron.Labels[workflow.LabelCronStopped] != "true" || !s.last.Wake.IsZero() {
		t.Errorf("got %+v", s.Cron)
	}
	s.Children[0].Phase = workflow.Failed
	s.look(240)
	s.expectRuns(0, 60, 120)
	s.expectCounts(0, 1, 2)
}

func TestSpecErrorLastsUntilItIsMendedAndItsSlotsAreMissed(t *testing.T) {
	s := begin(t, "workflowSpec: {entrypoint: mian}")
	s.expectCondition("spec.workflowSpec.entrypoint")
	if s.look(-29); s.last.Changed {
		t.Error("stored the same condition again")
	}
	s.Invalid = errors.New("spec.suspend: want true or false")
	s.look(-28)
	s.expectCondition("spec.suspend")
	s.Invalid, s.Cron.Spec.WorkflowSpec.Entrypoint = nil, "main"
	s.look(50, 60)
	s.expectCondition("")
	s.expectRuns(60)
}

func TestUnknownFieldIsNamedAndStopsNothing(t *testing.T) {
	s := begin(t, "")
	s.Unknown = validate.Problems{{Field: "spec.timeZone"}}
	s.look(0)
	s.expectRuns(0)
	s.expectCondition("these fields have no effect: spec.timeZone")
	s.Unknown = nil
	s.look(1)
	s.expectCondition("")
}

func TestFailedCreateKeepsItsClaimUntilItIsPermanent(t *testing.T) {
	s := begin(t, "")
	s.decide(0)
	for _, message := range []string{"first", "second"} {
		s.Failure = &Failure{Message: message}
		s.decide(1)
		s.expectCondition("first")
		s.expectCounts(1, 0, 0)
	}
	s.Failure = &Failure{Message: "last", Permanent: true}
	s.decide(60)
	s.expectCondition("last")
	s.look(60)
	s.expectRuns(60)
	s.expectCounts(1, 0, 1)
	s.expectCondition("")
}

func TestHistoryKeepsTheNewestOfEachOutcome(t *testing.T) {
	const ok, failed, broke = workflow.Succeeded, workflow.Failed, workflow.Error
	for fields, want := range map[string][]int{
		"": {0, 60},
		"successfulJobsHistoryLimit: 0, failedJobsHistoryLimit: -1": {0, 60, 120, 240, 300},
		"successfulJobsHistoryLimit: 9, failedJobsHistoryLimit: 2":  nil,
	} {
		s := begin(t, fields)
		for i, phase := range []workflow.Phase{ok, failed, ok, broke, ok, ok, ""} {
			s.look(60 * i)
			s.end(phase)
		}
		var got []int
		for _, child := range s.last.Surplus {
			got = append(got, int(child.FinishedAt.Sub(noon).Minutes()))
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%s: deleted the slots %v, want %v", fields, got, want)
		}
	}
}

func TestWorkflowTakesItsNameAndMetadataFromTheCronWorkflow(t *testing.T) {
	cron := cronOf(t, `workflowMetadata: {labels: {team: data}, annotations: {note: hello}, finalizers: [example.com/keep]}`)
	cron.Labels = map[string]string{workflow.LabelInstanceID: "blue", "own": "label"}
	cron.Annotations = map[string]string{workflow.AnnotationSuspended: "no"}
	wf := Workflow(cron, noon)
	if got := fmt.Sprint(wf.Name, wf.Labels, wf.Finalizers); got !=
		"c-1748779200map[team:data workflows.argoproj.io/controller-instanceid:blue workflows.argoproj.io/cron-workflow:c] [example.com/keep]" {
		t.Errorf("got %s", got)
	}
	if len(wf.Annotations) != 2 || wf.Annotations["note"] != "hello" || !at(wf.Annotations[workflow.AnnotationScheduledTime]).Equal(noon) {
		t.Errorf("got the annotations %v", wf.Annotations)
	}
	if owner := wf.OwnerReferences[0]; owner.UID != cron.UID || owner.Kind != workflow.CronKind || !*owner.Controller {
		t.Errorf("got the owner %+v", owner)
	}
}
