package schedule

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func (s *story) summary(now int) *Summary {
	s.Helper()
	manifest, err := json.Marshal(s.Cron)
	if err != nil {
		s.Fatal(err)
	}
	return new(Summarize(manifest, minute(now)))
}

// expectFates takes a letter for each hour from 11:00: owed, done, unsure or starting.
func (s *story) expectFates(now int, want string) {
	s.Helper()
	slots, err := s.summary(now).Slots(minute(-60), minute(now))
	var got string
	for _, slot := range slots {
		got += map[Fate]string{Owed: "o", Done: "d", Unsure: "u", Due: "s"}[slot.Fate]
	}
	if got != want || err != nil {
		s.Errorf("the slots are %q (%v), want %q", got, err, want)
	}
}

func (s *story) backfill(slot int) {
	s.add(childName(s.Cron, minute(slot)))
	s.Children[len(s.Children)-1].Backfill = true
}

func TestRecordOutlastsTheWorkflows(t *testing.T) {
	s := begin(t, "")
	s.look(0, 60)
	s.restart()
	s.look(250)
	s.Children = nil
	s.look(251)
	s.expectFates(300, "oddoods")
	if owed := s.summary(299).OwedSince(time.Time{}); owed.Count != 2 || !owed.First.Equal(minute(120)) || !owed.Last.Equal(minute(180)) {
		t.Errorf("it owes %+v", owed)
	}

	s.backfill(180)
	s.backfill(120)
	child := &metav1.ObjectMeta{Name: s.Children[0].Name}
	if !Awaits(&s.Cron.ObjectMeta, &s.Cron.Status, child) {
		t.Error("a workflow may be deleted before its slot is recorded")
	}
	s.look(252)
	s.Children = nil
	s.look(253)
	s.expectFates(299, "oddddd")
	if r := readRecord(&s.Cron.ObjectMeta, &s.Cron.Status); len(r.Spans) != 1 || Awaits(&s.Cron.ObjectMeta, &s.Cron.Status, child) {
		t.Errorf("the record is %s", r)
	}

	s.Cron.Annotations[AnnotationRecord] = s.summary(299).RecordWithout([]Slot{{Time: minute(0)}, {Time: minute(120)}, {Time: minute(180)}})
	s.expectFates(299, "oodood")
}

func TestBackfilledSlotIsNotRunAgainAndMovesNoTime(t *testing.T) {
	s := begin(t, "startingDeadlineSeconds: 3000")
	s.look(0)
	s.Cron.Spec.Suspend = true
	s.look(60)
	s.backfill(60)
	s.look(61)
	s.Children = nil
	s.Cron.Spec.Suspend = false
	s.look(62)
	s.expectRuns(0)
	if last := s.Cron.Status.LastScheduledTime; !last.Time.Equal(minute(0)) || len(s.missed) > 0 {
		t.Errorf("the last slot is %s, and %v were missed", last, s.missed)
	}
}

func TestSlotsThatNoRecordCoversMayHaveRun(t *testing.T) {
	s := begin(t, "")
	s.look(0, 60)
	delete(s.Cron.Annotations, AnnotationRecord)
	s.Children = nil
	s.expectFates(61, "ouu")
	s.look(120)
	s.Cron.Status.LastScheduledTime = &metav1.Time{Time: minute(240)} // as by Argo's controller
	s.Cron.Annotations[AnnotationRecord] = `{"spans": [[9, 1], "x"]}`
	s.expectFates(310, "ouuuuuo")
}

func TestSlotWhoseCreateFailedIsOwed(t *testing.T) {
	s := begin(t, "")
	s.decide(0)
	s.expectFates(1, "os")
	s.Failure = &Failure{Message: "no", Permanent: true}
	s.decide(1)
	s.expectFates(1, "oo")
}

func TestRecordForgetsItsOldestGaps(t *testing.T) {
	s := begin(t, "")
	for i := range maxSpans + 1 {
		s.backfill(120 * i)
	}
	s.Cron.Spec.Suspend = true
	s.look(120 * maxSpans)
	s.expectFates(240, "ouudod")
	if s.look(120*maxSpans + 1); s.last.Changed || len(s.Cron.Annotations[AnnotationRecord]) > 3<<10 {
		t.Errorf("the record is %s, and has changed again: %t", s.Cron.Annotations[AnnotationRecord], s.last.Changed)
	}
}

func TestConditionCountsAsAtEachSlot(t *testing.T) {
	s := begin(t, `when: "{{= cronworkflow.lastScheduledTime == nil || (now() - cronworkflow.lastScheduledTime).Hours() > 1 }}"`)
	s.look(0, 60, 120)
	s.expectFates(121, "oddd")
	slots, err := s.summary(121).Slots(minute(-240), minute(-60))
	var declined []bool
	for _, slot := range slots {
		declined = append(declined, slot.Declined)
	}
	if got := fmt.Sprint(declined, err); got != "[false true false true] <nil>" {
		t.Errorf("got %s", got)
	}
}

func TestBackfillIsBounded(t *testing.T) {
	s := begin(t, `schedules: ["* * * * *"]`).summary(0)
	if slots, err := s.Slots(minute(1-MaxBackfill), minute(60)); len(slots) != MaxBackfill || err != nil {
		t.Errorf("got %d slots, and %v", len(slots), err)
	}
	if _, err := s.Slots(noon.AddDate(-50, 0, 0), noon); err == nil || !strings.Contains(err.Error(), "more than 10000 slots") {
		t.Errorf("got %v", err)
	}
}

func TestSummary(t *testing.T) {
	for name, test := range map[string]struct {
		fields string
		then   func(*story)
		want   string
	}{
		"on time":       {"", func(s *story) { s.look(0, 60) }, `Active "" next 3, unreported 0, unattended false, waiting false`},
		"no controller": {"", func(*story) {}, `Active "" next 3, unreported 2, unattended true, waiting false`},
		"held back by Forbid": {"concurrencyPolicy: Forbid, startingDeadlineSeconds: 600", func(s *story) { s.look(0, 60) },
			`Active "" next 3, unreported 0, unattended false, waiting true`},
		"suspended": {"", func(s *story) {
			s.Cron.Annotations = map[string]string{workflow.AnnotationSuspended: "low tide"}
			s.look(0, 60)
		}, `Suspended "low tide" next 0, unreported 1, unattended false, waiting false`},
		"stopped":                            {"stopStrategy: {expression: 'true'}", func(*story) {}, `Stopped "true" next 0, unreported 0, unattended false, waiting false`},
		"invalid, and seen by no controller": {"", func(s *story) { s.Cron.Spec.Timezone = "Colchis" }, `Invalid "spec.timezone: `},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(t, test.fields)
			test.then(s)
			sum := s.summary(62)
			got := fmt.Sprintf("%s %q next %d, unreported %d, unattended %t, waiting %t",
				sum.State, sum.Reason, len(sum.Next), sum.Unreported.Count, sum.Unattended, !sum.Waiting.IsZero())
			if !strings.HasPrefix(got, test.want) {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestClientsReadSchedulesInTheControllersZone(t *testing.T) {
	s := begin(t, `schedules: ["@daily"], timezone: ""`)
	for zone, want := range map[string]string{"": "2025-06-02T00:00:00Z", "Asia/Tokyo": "2025-06-02T00:00:00+09:00"} {
		s.Cron.Annotations = map[string]string{annotationZone: zone}
		sum := s.summary(0)
		if got := sum.Backfill(sum.Next[0].UTC()).Annotations[workflow.AnnotationScheduledTime]; got != want {
			t.Errorf("in %q the next slot is %s, want %s", zone, got, want)
		}
	}
}

func TestSlotsBeforeAReplaceMayHaveRun(t *testing.T) {
	s := begin(t, "")
	s.look(0, 60)
	s.Cron.Annotations, s.Cron.Status, s.Children = nil, workflow.CronStatus{}, nil
	s.look(61, 120)
	s.expectFates(121, "ouud")
}

func TestBackfillThatEndedUnseenIsCountedOnce(t *testing.T) {
	s := begin(t, "")
	s.backfill(-60)
	s.end(workflow.Succeeded)
	s.look(-29, -28)
	s.expectCounts(0, 1, 0)
}
