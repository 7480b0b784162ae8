package schedule

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // the controller's image has no zone files

	robfig "github.com/robfig/cron/v3"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// A timetable is the slots of all of a CronWorkflow's schedules.
type timetable []robfig.Schedule

// Next returns a CronWorkflow's first slot after a time, or zero if its schedules have none or are invalid.
func Next(cron *workflow.CronWorkflow, after time.Time) time.Time {
	slots, problems := parseTimetable(cron)
	if problems != nil {
		return time.Time{}
	}
	return slots.next(after)
}

// parseTimetable is for the controller, whose zone is the local one.
func parseTimetable(cron *workflow.CronWorkflow) (timetable, validate.Problems) {
	return parseTimetableIn(cron, time.Local)
}

func parseTimetableIn(cron *workflow.CronWorkflow, controllerZone *time.Location) (slots timetable, problems validate.Problems) {
	zone, err := zoneOf(cron, controllerZone)
	if err != nil {
		problems = append(problems, validate.Problem{
			Field:   "spec.timezone",
			Message: fmt.Sprintf("%q is not an IANA time zone, such as Europe/Paris", cron.Spec.Timezone),
		})
	}
	if len(cron.Spec.AllSchedules()) == 0 {
		problems = append(problems, validate.Problem{
			Field: "spec.schedules", Message: `is required: list at least one, such as "0 4 * * *"`,
		})
	}
	for i, text := range cron.Spec.AllSchedules() {
		schedule, err := parseSchedule(text, zone, cron.CreationTimestamp.Time)
		if err != nil {
			field := "spec.schedule"
			if i < len(cron.Spec.Schedules) {
				field = fmt.Sprintf("spec.schedules[%d]", i)
			}
			problems = append(problems, validate.Problem{Field: field, Message: fmt.Sprintf("%q: %v", text, err)})
			continue
		}
		slots = append(slots, schedule)
	}
	return slots, problems
}

func zoneOf(cron *workflow.CronWorkflow, controllerZone *time.Location) (*time.Location, error) {
	if cron.Spec.Timezone == "" {
		return controllerZone, nil
	}
	return time.LoadLocation(cron.Spec.Timezone)
}

func parseSchedule(text string, zone *time.Location, created time.Time) (robfig.Schedule, error) {
	namesZone := strings.HasPrefix(text, "TZ=") || strings.HasPrefix(text, "CRON_TZ=")
	if namesZone && !strings.Contains(text, " ") { // the parser would panic
		return nil, errors.New("a schedule must follow the time zone")
	}
	parsed, err := robfig.ParseStandard(text)
	switch parsed := parsed.(type) {
	case robfig.ConstantDelaySchedule:
		return interval{origin: created.Unix(), seconds: int64(parsed.Delay / time.Second)}, nil
	case *robfig.SpecSchedule:
		if namesZone {
			zone = parsed.Location
		}
		return wallClock{fields: *parsed, zone: zone, fixedHour: hasFixedHour(text, parsed)}, nil
	}
	return nil, err
}

// interval is "@every". It counts from the CronWorkflow's creation, so that every controller finds the same slots.
type interval struct{ origin, seconds int64 }

func (i interval) Next(after time.Time) time.Time {
	passed := max(after.Unix()-i.origin, 0) / i.seconds
	return time.Unix(i.origin+(passed+1)*i.seconds, 0)
}

// hasFixedHour reports whether a valid schedule names its hours. "*", "*/2" and "0-23" name none.
func hasFixedHour(text string, parsed *robfig.SpecSchedule) bool {
	const everyHour = 1<<24 - 1
	if parsed.Hour&everyHour == everyHour {
		return false
	}
	fields := strings.Fields(text)
	return len(fields) < 5 || !strings.ContainsAny(fields[len(fields)-4], "*?") // a name such as @daily has fewer
}

// wallClock has a slot whenever the clocks of its zone show a time that matches.
type wallClock struct {
	fields robfig.SpecSchedule
	zone   *time.Location
	// fixedHour moves the times that daylight saving skips to the moment of the change,
	// and runs a time that it repeats only once.
	fixedHour bool
}

// Next searches one fixed offset at a time. The library's own stepping misses
// slots where the clocks change by half an hour or at midnight.
func (w wallClock) Next(after time.Time) time.Time {
	for from := after.Truncate(time.Second).Add(time.Second).In(w.zone); ; {
		start, end := from.ZoneBounds()
		slot := w.firstFrom(from, from)
		if w.fixedHour && !start.IsZero() {
			slot = w.allowForChange(start, from, slot)
		}
		if !end.IsZero() && !end.After(from) { // as on the last day of a leap year
			end = from.Add(time.Hour)
		}
		if slot.IsZero() || end.IsZero() || slot.Before(end) {
			return slot
		}
		from = end
	}
}

// firstFrom returns the first match that is not before from, on clocks that keep the offset which they have at a time.
func (w wallClock) firstFrom(from, offsetAt time.Time) time.Time {
	w.fields.Location = time.FixedZone(offsetAt.Zone())
	return w.fields.Next(from.Add(-time.Second))
}

// allowForChange corrects slot, the first match since from, for the latest change of the clocks.
func (w wallClock) allowForChange(change, from, slot time.Time) time.Time {
	before := change.Add(-time.Second)
	_, oldOffset := before.Zone()
	_, newOffset := change.Zone()
	shift := time.Duration(newOffset-oldOffset) * time.Second
	if repeatEnds := change.Add(-shift); from.Before(repeatEnds) {
		return w.firstFrom(repeatEnds, change)
	}
	if shift > 0 && from.Equal(change) {
		if skipped := w.firstFrom(change, before); !skipped.IsZero() && skipped.Before(change.Add(shift)) {
			return change
		}
	}
	return slot
}

// next returns the first slot after a time, or zero.
func (t timetable) next(after time.Time) (first time.Time) {
	for _, schedule := range t {
		if slot := schedule.Next(after); !slot.IsZero() && (first.IsZero() || slot.Before(first)) {
			first = slot
		}
	}
	return first
}

// latest returns the last slot that is later than floor and not later than now, or zero.
// It bisects, since a long outage may have missed millions.
func (t timetable) latest(floor, now time.Time) (last time.Time) {
	for from, limit := floor.Unix(), now.Unix(); from < limit; {
		middle := from
		if !last.IsZero() {
			middle += (limit - from) / 2
		}
		if slot := t.next(time.Unix(middle, 0)); slot.IsZero() || slot.After(now) {
			limit = middle
		} else {
			last = slot
			from = slot.Unix()
		}
	}
	return last
}

// fingerprint is the value of AnnotationLastUsedSchedule, as Argo's controller writes it.
func fingerprint(spec *workflow.CronSpec) string {
	var prefix string
	if spec.Timezone != "" {
		prefix = "CRON_TZ=" + spec.Timezone + " "
	}
	return prefix + strings.Join(spec.AllSchedules(), ","+prefix)
}
