package engine

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/retryable"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// retryPlan is a retry strategy with its tags resolved.
type retryPlan struct {
	policy workflow.RetryPolicy
	// limit is negative if there is none.
	limit, factor                 int
	backoff, ceiling, maxDuration time.Duration
}

func newRetryPlan(strategy *workflow.RetryStrategy, scope tmpl.Scope) (retryPlan, error) {
	plan := retryPlan{policy: workflow.RetryOnFailure, limit: -1}
	if strategy.Expression != "" {
		plan.policy = workflow.RetryAlways
	}
	policy, err := tmpl.Expand(string(strategy.RetryPolicy), scope)
	if err != nil {
		return plan, fmt.Errorf("retryPolicy: %w", err)
	}
	plan.policy = cmp.Or(workflow.RetryPolicy(policy), plan.policy)
	if strategy.Limit != nil {
		if plan.limit, err = integer("limit", strategy.Limit, scope); err != nil {
			return plan, err
		}
		plan.limit = max(plan.limit, 0)
	}
	if b := strategy.Backoff; b != nil {
		var errs [4]error
		plan.factor, errs[0] = integer("backoff.factor", b.Factor, scope)
		plan.backoff, errs[1] = duration("backoff.duration", b.Duration, scope)
		plan.ceiling, errs[2] = duration("backoff.cap", b.Cap, scope)
		plan.maxDuration, errs[3] = duration("backoff.maxDuration", b.MaxDuration, scope)
		err = cmp.Or(errs[:]...)
	}
	return plan, err
}

func (plan retryPlan) covers(attempt *workflow.Node, alsoTransient *regexp.Regexp) bool {
	switch plan.policy {
	case workflow.RetryAlways:
		return true
	case workflow.RetryOnFailure:
		// Argo calls an eviction a failure, so workflows count on this policy to retry one.
		return attempt.Phase == workflow.Failed || strings.HasPrefix(attempt.Message, steppod.EvictedMessage)
	case workflow.RetryOnError:
		return attempt.Phase == workflow.Error
	case workflow.RetryOnTransientError:
		return retryable.Message(attempt.Message, alsoTransient)
	}
	return false
}

// wait is the pause that follows so many attempts.
func (plan retryPlan) wait(attempts int) time.Duration {
	if plan.backoff == 0 {
		return 0
	}
	wait := float64(plan.backoff) * math.Pow(float64(max(plan.factor, 1)), float64(attempts-1))
	return time.Duration(min(wait, float64(cmp.Or(plan.ceiling, seconds(math.MaxInt64)))))
}

// duration resolves a duration that may have tags in it. Empty is 0.
func duration(field string, written workflow.Text, scope tmpl.Scope) (time.Duration, error) {
	text, err := tmpl.Expand(string(written), scope)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", field, err)
	}
	if text == "" {
		return 0, nil
	}
	d, err := tmpl.Duration(text)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", field, err)
	}
	return d, nil
}
