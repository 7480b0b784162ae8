package schedule

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

func at(text string) time.Time {
	parsed, err := time.Parse(time.RFC3339, text)
	if err != nil {
		panic(err)
	}
	return parsed
}

// cronOf returns an hourly CronWorkflow, made half an hour before noon, with the fields of its spec that YAML gives.
func cronOf(t *testing.T, fields string) *workflow.CronWorkflow {
	t.Helper()
	cron := &workflow.CronWorkflow{ObjectMeta: metav1.ObjectMeta{
		Name: "c", Namespace: "ns", UID: "c-uid", Generation: 1, CreationTimestamp: metav1.NewTime(noon.Add(-30 * time.Minute)),
	}}
	const base = `{schedules: ["0 * * * *"], timezone: UTC, workflowSpec: {entrypoint: main, templates: [{name: main, suspend: {}}]}}`
	for _, text := range []string{base, "{" + fields + "}"} {
		if err := yaml.UnmarshalStrict([]byte(text), &cron.Spec); err != nil {
			t.Fatal(err)
		}
	}
	return cron
}

var noon = at("2025-06-01T12:00:00Z")

func TestSlotsFollowTheClocksOfTheirZone(t *testing.T) {
	for name, test := range map[string]struct {
		fields, after string
		want          []string
	}{
		"a fixed time that spring skips runs at the change": {
			`schedules: ["30 2 * * *"], timezone: America/Los_Angeles`, "2020-03-07T00:00:00-08:00",
			[]string{"2020-03-07T02:30:00-08:00", "2020-03-08T03:00:00-07:00", "2020-03-09T02:30:00-07:00"},
		},
		"the times around the gap keep theirs": {
			`schedules: ["59 1 * * *", "0 3 * * *"], timezone: America/Los_Angeles`, "2020-03-08T00:00:00-08:00",
			[]string{"2020-03-08T01:59:00-08:00", "2020-03-08T03:00:00-07:00", "2020-03-09T01:59:00-07:00"},
		},
		"a fixed time that autumn repeats runs the first time": {
			`schedules: ["59 1 * * *"], timezone: America/Los_Angeles`, "2020-11-01T00:00:00-07:00",
			[]string{"2020-11-01T01:59:00-07:00", "2020-11-02T01:59:00-08:00"},
		},
		"also when it is asked for during the repeat": {
			`schedules: ["59 1 * * *"], timezone: America/Los_Angeles`, "2020-11-01T01:30:00-08:00", []string{"2020-11-02T01:59:00-08:00"},
		},
		"an hourly schedule runs in both of autumn's hours": {
			`schedules: ["30 * * * *", "30 0-23 * * *"], timezone: America/Los_Angeles`, "2020-11-01T01:00:00-07:00",
			[]string{"2020-11-01T01:30:00-07:00", "2020-11-01T01:30:00-08:00", "2020-11-01T02:30:00-08:00"},
		},
		"a step of hours follows the clocks in spring": {
			`schedules: ["TZ=America/Los_Angeles 30 */2 * * *"]`, "2020-03-08T01:00:00-08:00", []string{"2020-03-08T04:30:00-07:00"},
		},
		"a skipped time on another day has no slot": {
			`schedules: ["30 2 * * 1"], timezone: America/Los_Angeles`, "2020-03-07T00:00:00-08:00", []string{"2020-03-09T02:30:00-07:00"},
		},
		"a midnight that is skipped": {
			`schedules: ["@daily"], timezone: America/Santiago`, "2024-09-07T12:00:00-04:00",
			[]string{"2024-09-08T01:00:00-03:00", "2024-09-09T00:00:00-03:00"},
		},
		"the time after the repeat has one": {
			`schedules: ["0 2 * * *"], timezone: America/Los_Angeles`, "2020-11-01T00:00:00-07:00",
			[]string{"2020-11-01T02:00:00-08:00", "2020-11-02T02:00:00-08:00"},
		},
		"a change of half an hour": {
			`schedules: ["0 4 * * *"], timezone: Australia/Lord_Howe`, "2024-10-05T12:00:00+10:30",
			[]string{"2024-10-06T04:00:00+11:00", "2024-10-07T04:00:00+11:00"},
		},
		"a change at midnight": {
			`schedules: ["0 9 8 9 *"], timezone: America/Santiago`, "2024-09-01T00:00:00-04:00", []string{"2024-09-08T09:00:00-03:00"},
		},
		"the end of a leap year that only the zone's rule covers": {
			`schedules: ["@yearly"], timezone: Europe/Paris`, "2040-12-31T12:00:00+01:00",
			[]string{"2041-01-01T00:00:00+01:00", "2042-01-01T00:00:00+01:00"},
		},
		"a schedule that names its own zone": {
			`schedules: ["CRON_TZ=Asia/Tokyo 0 9 * * *"], timezone: Europe/Paris`, "2025-01-01T01:00:00Z", []string{"2025-01-02T00:00:00Z"},
		},
		"schedules that coincide share a slot": {
			`schedules: ["0 */2 * * *", "0 */3 * * *"]`, "2025-01-01T03:00:00Z",
			[]string{"2025-01-01T04:00:00Z", "2025-01-01T06:00:00Z", "2025-01-01T08:00:00Z"},
		},
		"Argo 3's schedule": {
			`schedules: [], schedule: "0 9 * * *"`, "2025-01-01T03:00:00Z", []string{"2025-01-01T09:00:00Z", "2025-01-02T09:00:00Z"},
		},
		"an interval counts from the creation": {
			`schedules: ["@every 25m"]`, "2025-06-01T12:00:00Z", []string{"2025-06-01T12:20:00Z", "2025-06-01T12:45:00Z"},
		},
		"a day that never comes": {
			`schedules: ["0 0 30 2 *"], timezone: Europe/Paris`, "2025-01-01T00:00:00Z", []string{"0001-01-01T00:00:00Z"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			cron, slot := cronOf(t, test.fields), at(test.after)
			for _, want := range test.want {
				if slot = Next(cron, slot); !slot.Equal(at(want)) {
					t.Fatalf("got %s, want %s", slot, want)
				}
			}
		})
	}
}

func TestDailyScheduleRunsOnceOnEachDayOfTheYear(t *testing.T) {
	for _, name := range []string{"Europe/Paris", "America/New_York", "America/Santiago", "America/Havana", "Australia/Lord_Howe"} {
		for _, schedule := range []string{"0 0 * * *", "45 1 * * *", "0 2 * * *", "15 2 * * *", "0 3 * * *", "30 23 * * *"} {
			cron := cronOf(t, `schedules: ["`+schedule+`"], timezone: `+name)
			zone, _ := zoneOf(cron, time.Local)
			slots, _ := parseTimetable(cron)
			slot := time.Date(2024, 12, 31, 23, 59, 59, 0, zone)
			for day := 1; day <= 365; day++ {
				if slot = slots.next(slot); slot.In(zone).YearDay() != day {
					t.Fatalf("%q in %s: slot number %d is %s", schedule, name, day, slot.In(zone))
				}
			}
		}
	}
}

func TestLatestSlotIsTheOneThatSteppingFinds(t *testing.T) {
	slots, problems := parseTimetable(cronOf(t, `schedules: ["30 1,2 * * *", "*/20 9 * * 1"], timezone: America/New_York`))
	if problems != nil {
		t.Fatal(problems)
	}
	for _, floor := range []time.Time{at("2025-03-06T00:00:00Z"), at("2025-10-30T05:30:00Z")} {
		for now := floor; now.Before(floor.AddDate(0, 0, 6)); now = now.Add(10 * time.Minute) {
			var want time.Time
			for slot := slots.next(floor); !slot.After(now); slot = slots.next(slot) {
				want = slot
			}
			if got := slots.latest(floor, now); !got.Equal(want) {
				t.Fatalf("between %s and %s: got %s, want %s", floor, now, got, want)
			}
		}
	}
}

func TestChecksNameTheFieldAndTheCause(t *testing.T) {
	for fields, want := range map[string]string{
		``:                                    "",
		`schedules: []`:                       "spec.schedules: is required",
		`schedules: ["@daily", "61 * * * *"]`: `spec.schedules[1]: "61 * * * *": end of range (61) above maximum`,
		`schedules: ["* * * * * *"]`:          "expected exactly 5 fields",
		`schedules: ["TZ=UTC"]`:               "a schedule must follow the time zone",
		`schedules: [""]`:                     "spec.schedules[0]",
		`schedule: "61 * * * *"`:              `spec.schedule: "61 * * * *"`,
		`timezone: Mars/Olympus`:              `spec.timezone: "Mars/Olympus" is not an IANA time zone`,
		`concurrencyPolicy: forbid`:           `spec.concurrencyPolicy: "forbid" is not`,
		`startingDeadlineSeconds: -1`:         "spec.startingDeadlineSeconds: must not be negative",
		`when: "{{cronworkflow.faild}} > 1"`:  `spec.when: unknown variable "cronworkflow.faild"`,
		`stopStrategy: {expression: ""}`:      "spec.stopStrategy.expression: is required",
		`stopStrategy: {expression: "1 +"}`:   "spec.stopStrategy.expression: expression",

		`workflowMetadata: {labels: {team: "a b"}}`:                    "spec.workflowMetadata.labels",
		`workflowMetadata: {annotations: {tiphys.io/on-delete: tidy}}`: "spec.workflowMetadata.annotations",
		`workflowSpec: {entrypoint: mian}`:                             "spec.workflowSpec.entrypoint",
	} {
		cron := cronOf(t, fields)
		problems := slices.Concat(Check(cron), CheckWorkflow(cron, nil, nil))
		if (want == "") != (len(problems) == 0) || !strings.Contains(problems.Error(), want) {
			t.Errorf("%s: got %q, want %q", fields, problems.Error(), want)
		}
	}
}

func TestNameLeavesRoomForTheSlot(t *testing.T) {
	cron := cronOf(t, "")
	cron.Name = strings.Repeat("n", MaxName)
	if name := Workflow(cron, noon).Name; Check(cron) != nil || len(name) != 63 {
		t.Errorf("got the name %s and the problems %v", name, Check(cron))
	}
	if cron.Name += "n"; !strings.Contains(Check(cron).Error(), "metadata.name: has 53 characters") {
		t.Errorf("got %v", Check(cron))
	}
}

func TestDefaultsMayCompleteTheWorkflow(t *testing.T) {
	cron := cronOf(t, `workflowSpec: {onExit: notify}`)
	defaults := &workflow.Workflow{Spec: workflow.Spec{Templates: []workflow.Template{{Name: "notify", Suspend: cron.Spec.WorkflowSpec.Templates[0].Suspend}}}}
	if without, with := CheckWorkflow(cron, nil, nil), CheckWorkflow(cron, defaults, nil); without == nil || with != nil {
		t.Errorf("got %v without the defaults, and %v with them", without, with)
	}
}

func TestTheWorkflowsPodGCIsChecked(t *testing.T) {
	cron := cronOf(t, `workflowSpec: {podGC: {strategy: Soon}}`)
	if got := CheckWorkflow(cron, nil, nil).Error(); !strings.Contains(got, "spec.workflowSpec.podGC.strategy") {
		t.Errorf("got %q", got)
	}
}

func TestConcurrencyGroupBelongsToTheWorkflows(t *testing.T) {
	cron := cronOf(t, "")
	cron.Annotations = map[string]string{workflow.AnnotationConcurrencyGroup: "g"}
	if got := Check(cron).Error(); !strings.Contains(got, "belongs in spec.workflowMetadata.annotations") {
		t.Errorf("got %q", got)
	}
}
