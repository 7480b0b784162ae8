package walk

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/retryable"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// retryPolicy is a retry strategy with its tags filled in.
type retryPolicy struct {
	on workflow.RetryPolicy
	// limit is negative if there is none.
	limit, factor                  int
	backoff, maxDelay, maxDuration time.Duration
}

func newRetryPolicy(strategy *workflow.RetryStrategy, variables tmpl.Scope) (retryPolicy, error) {
	p := retryPolicy{on: workflow.RetryOnFailure, limit: -1}
	if strategy.Expression != "" {
		p.on = workflow.RetryAlways
	}
	on, err := tmpl.Expand(string(strategy.RetryPolicy), variables)
	if err != nil {
		return p, fmt.Errorf("retryPolicy: %w", err)
	}
	p.on = cmp.Or(workflow.RetryPolicy(on), p.on)
	if strategy.Limit != nil {
		limit, err := scope.Integer("limit", strategy.Limit, variables)
		if err != nil {
			return p, err
		}
		p.limit = max(limit, 0)
	}
	var errs [4]error
	if b := strategy.Backoff; b != nil {
		p.factor, errs[0] = scope.Integer("backoff.factor", b.Factor, variables)
		p.backoff, errs[1] = scope.Duration("backoff.duration", b.Duration, variables)
		p.maxDelay, errs[2] = scope.Duration("backoff.cap", b.Cap, variables)
		p.maxDuration, errs[3] = scope.Duration("backoff.maxDuration", b.MaxDuration, variables)
	}
	return p, cmp.Or(errs[:]...)
}

// covers reports whether an attempt's failure is one to retry.
func (p retryPolicy) covers(attempt *workflow.Node, alsoTransient *regexp.Regexp) bool {
	switch p.on {
	case workflow.RetryAlways:
		return true
	case workflow.RetryOnFailure:
		// Argo calls an eviction a failure, so workflows count on this policy to retry one.
		return attempt.Phase == workflow.Failed || reason.Evicted.Is(attempt.Message)
	case workflow.RetryOnError:
		return attempt.Phase == workflow.Error
	case workflow.RetryOnTransientError:
		return retryable.Message(attempt.Message, alsoTransient)
	}
	return false
}

// delay is the pause that follows so many attempts.
func (p retryPolicy) delay(attempts int) time.Duration {
	if p.backoff == 0 {
		return 0
	}
	delay := float64(p.backoff) * math.Pow(float64(max(p.factor, 1)), float64(attempts-1))
	return time.Duration(min(delay, float64(cmp.Or(p.maxDelay, tmpl.Seconds(math.MaxInt64)))))
}
