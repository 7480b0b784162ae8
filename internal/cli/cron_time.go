package cli

import (
	"errors"
	"slices"
	"time"
)

// A timeFlag is a time that may leave its zone to a CronWorkflow.
type timeFlag struct{ text, layout string }

var (
	// Argo's backfill takes RFC 1123. A zone's abbreviation is ambiguous, so only those of UTC are accepted.
	zonedLayouts = []string{time.RFC3339, time.RFC1123Z, "Mon, 02 Jan 2006 15:04:05 UTC", "Mon, 02 Jan 2006 15:04:05 GMT"}
	localLayouts = []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02 15:04", time.DateTime}
)

func (f *timeFlag) String() string { return f.text }
func (f *timeFlag) Type() string   { return "time" }

func (f *timeFlag) Set(text string) error {
	for _, layout := range slices.Concat(zonedLayouts, localLayouts) {
		parsed, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		if parsed.Year() <= 1970 { // A workflow is named after its slot's Unix time.
			return errors.New("want a time after 1970")
		}
		f.text, f.layout = text, layout
		return nil
	}
	return errors.New("want a time such as 2030-01-31, 2030-01-31T04:30 or 2030-01-31T04:30:00+02:00")
}

func (f *timeFlag) isSet() bool   { return f.text != "" }
func (f *timeFlag) hasZone() bool { return slices.Contains(zonedLayouts, f.layout) }

// in returns the time, or the start of the day. The zone counts only if the flag names none.
func (f *timeFlag) in(zone *time.Location) time.Time {
	parsed, _ := time.Parse(f.layout, f.text) // Set has parsed it.
	if f.hasZone() {
		return parsed
	}
	return onClocksOf(zone, parsed)
}

// endIn is in, but for a day returns its last second.
func (f *timeFlag) endIn(zone *time.Location) time.Time {
	if day, err := time.Parse(time.DateOnly, f.text); err == nil {
		return onClocksOf(zone, day.AddDate(0, 0, 1)).Add(-time.Second)
	}
	return f.in(zone)
}

// onClocksOf returns when a zone's clocks first show what those of UTC do at a time, or else when they skip it.
// Schedules do the same, while time.Date promises neither.
func onClocksOf(zone *time.Location, utc time.Time) time.Time {
	before := utc.Add(-24 * time.Hour).In(zone)
	_, offset := before.Zone()
	_, change := before.ZoneBounds()
	at := utc.Add(-time.Duration(offset) * time.Second)
	if !change.IsZero() && !at.Before(change) {
		_, offset = change.Zone()
		if at = utc.Add(-time.Duration(offset) * time.Second); at.Before(change) {
			at = change
		}
	}
	return at.In(zone)
}
