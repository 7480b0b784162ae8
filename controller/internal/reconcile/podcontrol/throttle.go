package podcontrol

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/internal/config"
)

// Throttle limits the creation of pods, by all workflows together, to the config map's resourceRateLimit.
type Throttle struct {
	Settings *settings.Source
	// WakeAll enqueues every active workflow.
	WakeAll func()

	mu      sync.Mutex
	limit   config.RateLimit
	limiter *rate.Limiter
}

// reservation is a workflow's right to create one pod at a certain time. Reserving ahead serves
// workflows in the order in which they asked, and wakes each only when it may go on.
type reservation struct {
	limiter *rate.Limiter
	at      time.Time
}

// Reload puts a new limit in force. That voids all reservations, so it wakes the workflows.
func (t *Throttle) Reload() { t.current() }

// current returns nil if there is no limit.
func (t *Throttle) current() *rate.Limiter {
	t.mu.Lock()
	defer t.mu.Unlock()
	limit := t.Settings.Get().ResourceRateLimit
	if limit == t.limit {
		return t.limiter
	}
	if t.limiter != nil {
		t.WakeAll()
	}
	t.limit = limit
	t.limiter = nil
	if limit.Limit > 0 {
		t.limiter = rate.NewLimiter(rate.Limit(limit.Limit), limit.Burst)
	}
	return t.limiter
}

// reserve returns how many of the wanted pods may be created now, and arranges a reconcile for the next.
func (p *Pods) reserve(wanted int) (allowed int) {
	limiter := p.Throttle.current()
	if limiter == nil {
		return wanted
	}
	m := p.memory
	now := p.clock.Now()
	for ; allowed < wanted; allowed++ {
		if m.reservation.limiter != limiter {
			delay := limiter.ReserveN(now, 1).DelayFrom(now)
			p.Metrics.CreateDelay.Observe(delay.Seconds())
			m.reservation = reservation{limiter, now.Add(delay)}
		}
		if m.reservation.at.After(now) {
			p.RetryAt(m.reservation.at)
			break
		}
		m.reservation = reservation{}
	}
	return allowed
}
