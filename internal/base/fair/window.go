package fair

import (
	"context"
	"sync"
	"time"
)

const (
	MinWindow = 2
	MaxWindow = 16
	// A window is sized by the mean latency of this many calls.
	callsPerRound = 8
	// queuedCalls is how many of a window's calls may be waiting inside the server. Fewer could leave it idle.
	queuedCalls = 1.5
)

// Window limits how many of a run of like calls are in flight, to about as many as the server works on at once.
// More would finish no sooner: they would wait in the server, ahead of everybody else's calls.
//
// It takes the best latency so far for that of an idle server, and the rest of a latency for waiting, as TCP Vegas does.
// So it opens for a server that is far away, and closes for one that is busy.
type Window struct {
	slots *Slots

	mu   sync.Mutex
	size int
	best time.Duration
	// calls and total are those of the round so far.
	calls int
	total time.Duration
}

func NewWindow() *Window { return &Window{slots: NewSlots(MinWindow, 0), size: MinWindow} }

// Enter waits for room for one call. It fails only if the context ends first.
func (w *Window) Enter(ctx context.Context) (leave func(), err error) { return w.slots.Acquire(ctx) }

// Observe takes the latency of a call that has succeeded.
func (w *Window) Observe(latency time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls++
	w.total += latency
	if w.calls < callsPerRound {
		return
	}
	mean := max(w.total/callsPerRound, 1)
	w.calls, w.total = 0, 0
	if w.best == 0 || mean < w.best {
		w.best = mean
	}
	// Of the calls in flight, the share (mean-best)/mean is waiting. Latency is noisy, so the size moves by one call a round.
	fitting := queuedCalls * float64(mean) / float64(max(mean-w.best, 1))
	w.size = max(MinWindow, w.size-1, int(min(fitting, float64(w.size+1), MaxWindow)))
	w.slots.scheduler.Resize(w.size)
}
