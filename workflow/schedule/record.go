package schedule

import (
	"encoding/json"
	"slices"
	"sort"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// AnnotationRecord holds a record, as JSON.
const AnnotationRecord = "tiphys.io/cron-record"

// maxSpans keeps a record below 3 KiB.
const maxSpans = 100

// A record says which slots are done with: those that have had a workflow, and those that spec.when has declined.
// It outlasts their workflows, so that a backfill runs none of them again. Its times are Unix seconds.
type record struct {
	// Spans are in order, and apart.
	Spans []span `json:"spans,omitempty"`
	// Through is the last value of status.lastScheduledTime that the record has seen.
	Through int64 `json:"through,omitempty"`
	// Unsure is the time up to which the spans may also hold slots that never ran.
	Unsure int64 `json:"unsure,omitempty"`
	// Edited is when the schedules last changed. The slots that they name before then were never due.
	Edited int64 `json:"edited,omitempty"`
}

// A span is a first and a last time, and stands for every slot from the one to the other.
type span [2]int64

// readRecord assumes that every slot ran which a controller has passed without keeping the record, as Argo's does.
func readRecord(meta *metav1.ObjectMeta, status *workflow.CronStatus) record {
	var stored, r record
	if json.Unmarshal([]byte(meta.Annotations[AnnotationRecord]), &stored) == nil {
		r = record{Through: stored.Through, Unsure: stored.Unsure, Edited: stored.Edited}
		for _, s := range stored.Spans { // Anyone may have edited them.
			r.cover(s)
		}
	}
	if last := status.LastScheduledTime; last != nil && last.Unix() > r.Through {
		r.assume(min(max(r.Through+1, meta.CreationTimestamp.Unix()), last.Unix()), last.Unix())
		r.Through = last.Unix()
	}
	return r
}

func (r record) String() string {
	text, _ := json.Marshal(r) // numbers always encode
	return string(text)
}

// from returns the index of the first span that does not end before a time.
func (r record) from(at int64) int {
	return sort.Search(len(r.Spans), func(i int) bool { return r.Spans[i][1] >= at })
}

func (r record) has(slot time.Time) bool {
	i := r.from(slot.Unix())
	return i < len(r.Spans) && r.Spans[i][0] <= slot.Unix()
}

// cover adds a span, and merges it with those that it overlaps.
func (r *record) cover(s span) {
	if s[0] > s[1] {
		return
	}
	first := r.from(s[0])
	end := first
	for ; end < len(r.Spans) && r.Spans[end][0] <= s[1]; end++ {
		s = span{min(s[0], r.Spans[end][0]), max(s[1], r.Spans[end][1])}
	}
	r.Spans = slices.Replace(r.Spans, first, end, s)
}

// assume covers a time of which nothing is known.
func (r *record) assume(first, last int64) {
	r.cover(span{first, last})
	r.Unsure = max(r.Unsure, last)
}

// add joins a slot to each neighbouring span from which no other slot parts it.
func (r *record) add(slots timetable, slot time.Time) {
	if r.has(slot) {
		return
	}
	adjacent := func(earlier, later int64) bool { return slots.next(time.Unix(earlier, 0)).Unix() >= later }
	s, i := span{slot.Unix(), slot.Unix()}, r.from(slot.Unix())
	if i > 0 && adjacent(r.Spans[i-1][1], s[0]) {
		s[0] = r.Spans[i-1][1]
	}
	if i < len(r.Spans) && adjacent(s[1], r.Spans[i][0]) {
		s[1] = r.Spans[i][0]
	}
	r.cover(s)
	r.trim()
}

// trim forgets the oldest gaps, whose slots then count as having run.
func (r *record) trim() {
	if excess := len(r.Spans) - maxSpans; excess > 0 {
		r.Unsure = max(r.Unsure, r.Spans[excess][0]-1)
		r.cover(span{r.Spans[0][0], r.Spans[excess][0]})
	}
}

// remove takes the slots from first to last out of the spans.
func (r *record) remove(first, last int64) {
	var kept []span
	for _, s := range r.Spans {
		if s[0] < first {
			kept = append(kept, span{s[0], min(s[1], first-1)})
		}
		if s[1] > last {
			kept = append(kept, span{max(s[0], last+1), s[1]})
		}
	}
	r.Spans = kept
}

// recordChildren adds the slots that have a workflow, whoever created it.
func (d *Decision) recordChildren(children []Child) {
	var slots timetable
	for _, child := range children {
		slot, named := slotOf(d.Cron.Name, child.Name)
		if !named || d.record.has(slot) {
			continue
		}
		if slots == nil {
			slots, _ = parseTimetable(d.Cron)
		}
		d.record.add(slots, slot)
		switch status := &d.Cron.Status; {
		case !child.Backfill:
			d.found = append(d.found, child.Name)
		case !isActive(status, child.Name, child.UID): // It is counted even if it was over before we saw it.
			status.Active = append(status.Active, reference(d.Cron, child))
		}
	}
}

// Awaits reports whether a CronWorkflow has yet to count one of its workflows, or to record its slot.
func Awaits(cron *metav1.ObjectMeta, status *workflow.CronStatus, child *metav1.ObjectMeta) bool {
	slot, named := slotOf(cron.Name, child.Name)
	return isActive(status, child.Name, child.UID) || named && !readRecord(cron, status).has(slot)
}
