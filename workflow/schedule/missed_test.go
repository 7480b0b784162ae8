package schedule

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

// expectMissed takes each report as "FIRST-LAST (COUNT) words of the cause".
func (s *story) expectMissed(want ...string) {
	s.Helper()
	same := func(got Missed, want string) bool {
		slots := fmt.Sprintf("%.0f-%.0f (%d) ", got.First.Sub(noon).Minutes(), got.Last.Sub(noon).Minutes(), got.Count)
		words, ok := strings.CutPrefix(want, slots)
		return ok && strings.Contains(got.Cause, words)
	}
	if !slices.EqualFunc(s.missed, want, same) {
		s.Errorf("reported %v, want %q", s.missed, want)
	}
}

func TestSlotInARestartRunsWithNoDeadlineSet(t *testing.T) {
	for name, before := range map[string]func(*story){
		"the first slot": func(*story) {},
		"after a workflow that was submitted by hand": func(s *story) {
			s.add("by-hand")
			s.look(-20)
		},
		"after an edit of another field": func(s *story) {
			s.Cron.Generation++
			s.look(-20)
		},
		"after an edit of the schedule": func(s *story) {
			s.Cron.Generation++
			s.Cron.Spec.Schedules = []string{"0,35 * * * *"}
			s.look(-20)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(t, "")
			before(s)
			s.restart()
			s.look(1, 2)
			s.expectRuns(0)
			s.expectMissed()
		})
	}
}

func TestSlotThatWasSkippedIsReportedOnceAndNotRunAfterARestart(t *testing.T) {
	for name, test := range map[string]struct {
		fields     string
		skip, mend func(*story)
		want       []string
	}{
		"suspended": {
			skip: func(s *story) { s.Cron.Spec.Suspend = true },
			mend: func(s *story) { s.Cron.Spec.Suspend = false },
			want: []string{"0-0 (1) suspended", "60-120 (2) suspended"},
		},
		"invalid": {
			skip: func(s *story) { s.Cron.Spec.ConcurrencyPolicy = "Sometimes" },
			mend: func(s *story) { s.Cron.Spec.ConcurrencyPolicy = "" },
			want: []string{"0-120 (3) invalid"},
		},
		"stopped": {
			skip: func(s *story) { s.Cron.Status.Phase = workflow.CronStopped },
			mend: func(s *story) { s.Cron.Status.Phase = workflow.CronActive },
			want: []string{"0-120 (3) stopped"},
		},
		"forbidden": {
			fields: "concurrencyPolicy: Forbid",
			skip:   func(s *story) { s.add("by-hand") },
			mend:   func(s *story) { s.Children = nil },
			want:   []string{"0-0 (1) Forbid", "60-60 (1) Forbid", "120-120 (1) Forbid"},
		},
		"declined, which is no miss": {
			skip: func(s *story) { s.Cron.Spec.When = "false" },
			mend: func(s *story) { s.Cron.Spec.When = "" },
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(t, test.fields)
			test.skip(s)
			s.look(-1, 0, 60, 120)
			s.restart()
			test.mend(s)
			s.look(121)
			s.restart()
			s.look(122, 179)
			s.restart()
			s.look(181)
			s.expectRuns(180)
			s.expectMissed(test.want...)
			if text, ok := s.Cron.Annotations[annotationCheckpoint]; ok {
				t.Errorf("the checkpoint %s is left", text)
			}
		})
	}
}

func TestLongSuspensionCostsOneWrite(t *testing.T) {
	s := begin(t, "suspend: true")
	s.look(0, 60, 120)
	s.restart()
	s.look(181, 240)
	if s.Cron.Generation != 2 {
		t.Errorf("made %d writes", s.Cron.Generation-1)
	}
}

func TestSlotsOfALongOutageAreReported(t *testing.T) {
	s := begin(t, `schedules: ["0 12 * * *"]`)
	s.restart()
	s.look(2*24*60+60, 2*24*60+61)
	s.expectRuns()
	s.expectMissed("0-2880 (3) no controller")
	want := "missed 3 slots from 2025-06-01T12:00:00Z to 2025-06-03T12:00:00Z: no controller started a workflow in time"
	if got := s.Cron.Annotations[annotationLastMissed]; got != want {
		t.Errorf("the annotation says %q", got)
	}

	s = begin(t, `schedules: ["@every 1s"]`)
	s.restart()
	s.look(365 * 24 * 60)
	if got := fmt.Sprint(s.missed); !strings.Contains(got, "at least 10000 slots from 2025-06-01T11:30:01Z to 2026-06-01T11:59:59Z") {
		t.Errorf("reported %s", got)
	}
}

func TestLateSlotIsForbiddenIfItWouldHaveBeenOnTime(t *testing.T) {
	for ended, want := range map[int][]int{59: {0, 60}, 61: {0}} {
		s := begin(t, "concurrencyPolicy: Forbid")
		s.look(0)
		s.restart()
		s.Now = minute(ended)
		s.end(workflow.Succeeded)
		s.look(62)
		s.expectRuns(want...)
	}
}

func TestForbiddenSlotIsReportedWhenItsDeadlinePasses(t *testing.T) {
	s := begin(t, "concurrencyPolicy: Forbid, startingDeadlineSeconds: 600")
	s.look(0, 60)
	s.expectMissed()
	if !s.last.Wake.Equal(minute(60).Add(600 * time.Second)) {
		t.Errorf("wakes at %s", s.last.Wake)
	}
	s.look(70, 71)
	s.expectMissed("60-60 (1) startingDeadlineSeconds")
}

func TestWithdrawnClaimIsReported(t *testing.T) {
	s := begin(t, "")
	s.decide(0)
	s.Cron.Spec.Suspend = true
	s.look(1, 2)
	s.expectMissed("0-0 (1) suspended")
}
