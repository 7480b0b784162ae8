package load

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
)

const workflowsPerSlot = 10

// semaphore queues one-step workflows behind a semaphore. The tracker checks that it is never exceeded.
func (t *trial) semaphore(ctx context.Context, size int) error {
	s := shape{steps: 1, slots: max(1, size/workflowsPerSlot), podTime: t.spec.PodTime}
	if err := t.client.CreateSemaphore(ctx, s.slots); err != nil {
		return err
	}
	t.note("%d slots, and pods that run for %s", s.slots, s.podTime)
	b := t.tracker.expect("queued", size, s)
	start := time.Now()
	err := t.timed(report.Complete, start, t.complete(ctx, b))
	if err != nil && !errors.Is(err, errTimeLimit) {
		return err
	}
	var busy float64
	var queued bool
	t.tracker.locked(func() { busy, queued = busyShare(b.jobs, time.Now()) })
	if queued {
		t.set(report.SlotsBusy, 100*busy)
		t.set(report.SlotsIdle, 100*(1-busy))
	}
	if err != nil {
		return err
	}
	return t.timeRelease(ctx, b, start, 0)
}

// busyShare is the share of slot time that pods used while there was a queue, if there ever was one.
// A pod counts for its set time and no longer, so a harness that is late to end it cannot raise the share.
func busyShare(jobs []*job, now time.Time) (share float64, queued bool) {
	var submissions []time.Time
	var until time.Time
	for _, j := range jobs {
		if !j.submitted.IsZero() {
			submissions = append(submissions, j.submitted)
		}
		if j.podSeen.IsZero() {
			until = now
		} else if j.podSeen.After(until) {
			until = j.podSeen
		}
	}
	slots := jobs[0].slots
	if len(submissions) <= slots {
		return 0, false
	}
	slices.SortFunc(submissions, time.Time.Compare)
	from := submissions[slots]
	window := until.Sub(from)
	var busy time.Duration
	for _, j := range jobs {
		if !j.podSeen.IsZero() {
			begin := j.podSeen.Sub(from)
			busy += max(0, min(begin+j.podTime, window)-max(begin, 0))
		}
	}
	return busy.Seconds() / (window.Seconds() * float64(slots)), window > 0
}

// memorySemaphore is the stand-ins' semaphore. It makes no write.
type memorySemaphore struct {
	mu      sync.Mutex
	inside  int
	waiting []*job
}

// enter reports whether a job may start, and queues it if not.
func (t *memorySemaphore) enter(j *job) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inside == j.slots {
		t.waiting = append(t.waiting, j)
		return false
	}
	t.inside++
	return true
}

// leave returns the job that takes over the slot, or nil.
func (t *memorySemaphore) leave() (next *job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.waiting) == 0 {
		t.inside--
		return nil
	}
	next, t.waiting = t.waiting[0], t.waiting[1:]
	return next
}
