package controller

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiphys-io/tiphys/internal/config"
)

// throttle holds the creation of pods, by all workflows together, to the config map's resourceRateLimit.
type throttle struct {
	mu      sync.Mutex
	limit   config.RateLimit
	limiter *rate.Limiter
}

// turn is a workflow's booking to create one pod. Booking ahead serves workflows
// in the order in which they asked, and wakes each only when it may go on.
type turn struct {
	limiter *rate.Limiter
	at      time.Time
}

// podLimiter returns nil if there is no limit. A new limit voids all turns, so it wakes the workflows.
func (r *reconciler) podLimiter() *rate.Limiter {
	t := &r.throttle
	t.mu.Lock()
	defer t.mu.Unlock()
	limit := r.settings.get().ResourceRateLimit
	if limit == t.limit {
		return t.limiter
	}
	if t.limiter != nil {
		for _, name := range r.memories.names() {
			r.queue.Add(name)
		}
	}
	if t.limit, t.limiter = limit, nil; limit.Limit > 0 {
		t.limiter = rate.NewLimiter(rate.Limit(limit.Limit), limit.Burst)
	}
	return t.limiter
}

// allowance returns how many of the wanted pods may be created now, and arranges a pass for the next.
func (p *pass) allowance(wanted int) (allowed int) {
	m, limiter, now := p.memory, p.podLimiter(), p.clock.Now()
	if limiter == nil {
		return wanted
	}
	for ; allowed < wanted; allowed++ {
		if m.turn.limiter != limiter {
			delay := limiter.ReserveN(now, 1).DelayFrom(now)
			p.metrics.createDelay.Observe(delay.Seconds())
			m.turn = turn{limiter, now.Add(delay)}
		}
		if m.turn.at.After(now) {
			p.retryAt(m.turn.at)
			break
		}
		m.turn = turn{}
	}
	return allowed
}
