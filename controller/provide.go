package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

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

// claimsListedFor is how long after a workflow's end its status still lists the claims that were deleted.
// A write right after the end would fail an `argo retry` that waited for it, which does not try again on a conflict.
const claimsListedFor = 15 * time.Second

// deleteClaims deletes the volume claims of a workflow whose end is stored, and later takes them off its status.
// While they are listed there the workflow is not idle, so a new leader finishes the job.
func (p *pass) deleteClaims(ctx context.Context) error {
	if !p.version.Object.HasClaimsToDelete() {
		return nil
	}
	if !p.memory.verified { // the workflow may have been retried, and be using them again
		p.memory.doubted = true
		p.retryAt(p.input.Now)
		return nil
	}
	next := *p.version.Workflow
	var claims []engine.Reference
	for _, volume := range next.Status.PersistentVolumeClaims {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			claims = append(claims, engine.Reference{Kind: engine.KindVolume, Name: claim.ClaimName})
		}
	}
	if err := p.discard(ctx, claims); err != nil {
		return err
	}
	if due := next.Status.FinishedAt.Add(claimsListedFor); p.input.Now.Before(due) {
		p.retryAt(due)
		return nil
	}
	next.Status.PersistentVolumeClaims = nil
	_, err := p.commit(ctx, &engine.Result{Workflow: &next, Change: engine.Advanced})
	return err
}

// discard deletes claims and budgets. One that we may not delete is left to go with the workflow, which must still be able to end.
func (p *pass) discard(ctx context.Context, objects []engine.Reference) error {
	for _, ref := range objects {
		if err := p.owned.Discard(ctx, p.version.Object.Meta(), ref); err != nil && apicall.Permanent(err) {
			p.warn(p.version.Workflow, "DiscardFailed", err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}
