package schedule

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// annotationLastMissed keeps the latest report of missed slots, since events expire.
const annotationLastMissed = "tiphys.io/last-missed"

// maxCounted bounds the counting of missed slots, as a long outage may have missed millions.
const maxCounted = 10_000

// Missed is a run of slots that will never have a workflow.
type Missed struct {
	First, Last time.Time
	// Count stops at maxCounted.
	Count int
	Cause string
}

// Capped reports whether there may be more than Count.
func (m Missed) Capped() bool { return m.Count == maxCounted }

func (m Missed) String() string {
	first, last := m.First.UTC().Format(time.RFC3339), m.Last.UTC().Format(time.RFC3339)
	switch m.Count {
	case 1:
		return fmt.Sprintf("missed the slot at %s: %s", first, m.Cause)
	case maxCounted:
		return fmt.Sprintf("missed at least %d slots from %s to %s: %s", m.Count, first, last, m.Cause)
	}
	return fmt.Sprintf("missed %d slots from %s to %s: %s", m.Count, first, last, m.Cause)
}

const (
	causeForbidden = "an earlier workflow was running, and concurrencyPolicy is Forbid"
	causeDeadline  = "no workflow could start within startingDeadlineSeconds, or before the next slot"
	causeNotSeen   = "no controller started a workflow in time"
)

func (p pause) cause() string { return "the CronWorkflow was " + string(p) }

// skipThrough reports as missed every slot after the checkpoint, up to and including end.
func (d *Decision) skipThrough(slots timetable, end time.Time, cause string) {
	missed := slots.missed(d.checkpoint.start(d.Cron), end, cause)
	if missed.Count == 0 {
		return
	}
	d.checkpoint.Through = missed.Last
	d.report(missed)
}

// missed returns the slots after start, up to and including end. It is zero if there are none.
func (t timetable) missed(start, end time.Time, cause string) Missed {
	missed := Missed{First: t.next(start), Last: t.latest(start, end), Cause: cause}
	if missed.Last.IsZero() {
		return Missed{}
	}
	for slot := missed.First; !slot.IsZero() && !slot.After(end) && missed.Count < maxCounted; slot = t.next(slot) {
		missed.Count++
	}
	return missed
}

func (d *Decision) report(missed Missed) {
	if n := len(d.Missed); n > 0 && d.Missed[n-1].Cause == missed.Cause {
		earlier := d.Missed[n-1]
		missed.First, missed.Count = earlier.First, min(earlier.Count+missed.Count, maxCounted)
		d.Missed = d.Missed[:n-1]
	}
	d.Missed = append(d.Missed, missed)
	metav1.SetMetaDataAnnotation(&d.Cron.ObjectMeta, annotationLastMissed, missed.String())
}
