package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/tiphys-io/tiphys/controller/internal/owned"
	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// provide makes the claims and the budget that a result lists. A refusal that may
// pass is both a fact, for the status to show, and an error, so that it is tried again.
func (p *pass) provide(ctx context.Context, result *engine.Result) (learned bool, err error) {
	facts, wf := &p.memory.facts, p.version.Object.Meta()
	ensure := func(ref engine.Reference, create func() error) {
		if _, tried := facts.Provided[ref]; tried {
			return
		}
		var refusal *engine.CreateError
		if cause := create(); cause != nil {
			refusal = &engine.CreateError{Message: cause.Error(), Permanent: apicall.Permanent(cause) || errors.Is(cause, owned.ErrTaken)}
			if !refusal.Permanent {
				err = errors.Join(err, fmt.Errorf("creating %s %q: %w", ref.Kind, ref.Name, cause))
			}
		}
		lazymap.Set(&facts.Provided, ref, refusal)
		learned = true
	}
	for _, claim := range result.Volumes {
		ensure(engine.Reference{Kind: engine.KindVolume, Name: claim.Name}, func() error { return p.owned.EnsureClaim(ctx, wf, claim) })
	}
	if budget := result.Disruption; budget != nil {
		ensure(engine.Reference{Kind: engine.KindBudget, Name: budget.Name}, func() error { return p.owned.EnsureBudget(ctx, wf, budget) })
	}
	return learned, err
}

// discard removes the claims and the budget that are no longer needed. What
// we may not remove is left to go with the workflow, which must still be able to end.
func (p *pass) discard(ctx context.Context, result *engine.Result) error {
	for _, ref := range result.Discard {
		if err := p.owned.Discard(ctx, p.version.Object.Meta(), ref); err != nil && apicall.Permanent(err) {
			p.warn(result.Workflow, "DiscardFailed", err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}
