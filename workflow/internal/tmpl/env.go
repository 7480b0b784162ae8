package tmpl

import (
	"fmt"
	"time"
)

const (
	// maxCost is 64 calls that each do all that one may.
	maxCost = 64 * maxWork
	// parseWeight is the work of parsing a byte, and a plain tag copies copyShare bytes for the work of one.
	parseWeight, copyShare = 16, 8
)

// ErrCostLimit is the error of every call once its Env is over the limit.
var ErrCostLimit = fmt.Errorf("tags, expressions and conditions together cost more than the limit of %d Gi steps", maxCost>>30)

// An Env is shared by many calls. It gives them the time, and limits their cost together,
// since a loop multiplies what one may cost. Nil sets no limit, and its time is zero.
type Env struct {
	// Now is what now() returns. No expression reads a clock.
	Now  time.Time
	cost float64
}

// OverLimit reports whether a call has failed for its cost.
func (env *Env) OverLimit() bool { return env != nil && env.cost > maxCost }

func (env *Env) now() time.Time {
	if env == nil {
		return time.Time{}
	}
	return env.Now
}

func (env *Env) spend(work float64) error {
	if env == nil {
		return nil
	}
	env.cost += min(work, maxWork) // a call that asks for more is refused before it does the work
	if env.OverLimit() {
		return ErrCostLimit
	}
	return nil
}

// compileFor charges whether or not the program is cached, so that a result never depends on what ran before.
func compileFor(source string, env *Env) (*program, error) {
	if err := env.spend(float64(parseWeight * len(source))); err != nil {
		return nil, err
	}
	return compile(source)
}
