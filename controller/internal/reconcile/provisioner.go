package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/controller/internal/memo"
	"github.com/tiphys-io/tiphys/controller/internal/provision"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// provisioner makes and deletes the objects, other than pods, that must be in order before the status is written.
type provisioner struct {
	*Reconciler
	*state.Reconcile
	memory *memory
}

// provide makes the PersistentVolumeClaims and the PodDisruptionBudget that a result lists. A retryable
// error is both a fact, for the status to show, and an error, so that it is tried again.
func (s provisioner) provide(ctx context.Context, result *engine.Result) (learned bool, err error) {
	wf := s.Version.Object.Meta()
	ensure := func(ref reference.Object, create func() error) {
		if _, tried := s.Facts.Provided[ref]; tried {
			return
		}
		var refusal *facts.CreateError
		if cause := create(); cause != nil {
			permanent := apicall.Permanent(cause) || errors.Is(cause, provision.ErrTaken)
			refusal = &facts.CreateError{Message: cause.Error(), Permanent: permanent}
			if !refusal.Permanent {
				err = errors.Join(err, fmt.Errorf("creating %s %q: %w", ref.Kind, ref.Name, cause))
			}
		}
		lazymap.Set(&s.Facts.Provided, ref, refusal)
		learned = true
	}
	for _, claim := range result.Before.Claims {
		ref := reference.Object{Kind: reference.PersistentVolumeClaim, Name: claim.Name}
		ensure(ref, func() error { return s.Objects.EnsureClaim(ctx, wf, claim) })
	}
	if pdb := result.Before.DisruptionBudget; pdb != nil {
		ref := reference.Object{Kind: reference.PodDisruptionBudget, Name: pdb.Name}
		ensure(ref, func() error { return s.Objects.EnsurePDB(ctx, wf, pdb) })
	}
	return learned, err
}

// discard deletes PersistentVolumeClaims and PodDisruptionBudgets.
// One that we may not delete is left to go with the workflow, which must still be able to end.
func (s provisioner) discard(ctx context.Context, objects []reference.Object) error {
	for _, ref := range objects {
		if err := s.Objects.Discard(ctx, s.Version.Object.Meta(), ref); apicall.Permanent(err) {
			s.Events.Warn(s.Version.Workflow, "DiscardFailed", err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

// memoize saves outputs in their caches. A step whose outputs can never be saved has succeeded all the same.
func (s provisioner) memoize(ctx context.Context, result *engine.Result) error {
	byCache := map[string][]plan.CacheEntry{}
	for _, memory := range result.Before.Memoize {
		byCache[memory.Cache] = append(byCache[memory.Cache], memory)
	}
	for cache, memories := range byCache {
		if err := s.Memos.Save(ctx, s.Name.Namespace, cache, memories, s.Input.Now); errors.Is(err, memo.ErrUnusable) {
			s.Events.Warn(result.Workflow, "MemoizationFailed", err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

// pdbKey stands for the PodDisruptionBudget in memory.prepared.
var pdbKey = reference.Object{}

// prepareForDeletion makes what a safe shutdown and a cleanup will need. It comes before the write,
// so that whoever sees the finalizer can count on the clones.
func (s provisioner) prepareForDeletion(ctx context.Context, result *engine.Result) error {
	m := s.memory
	if len(result.Before.Clone) == 0 && !result.Before.ProtectPods {
		m.prepared = nil // the keeper removes it, so it must be made again if it is wanted again
		return nil
	}
	var errs []error
	ensure := func(key reference.Object, reason, consequence string, create func() error) {
		if m.prepared[key] {
			return
		}
		err := create()
		if err != nil && !apicall.Denied(err) {
			errs = append(errs, err)
			return
		}
		lazymap.Set(&m.prepared, key, true)
		if err != nil {
			s.Events.Warn(result.Workflow, reason, consequence+": "+err.Error())
		}
	}
	maps.DeleteFunc(m.prepared, func(key reference.Object, _ bool) bool {
		return key != pdbKey && !slices.Contains(result.Before.Clone, key)
	})
	for _, original := range result.Before.Clone {
		consequence := fmt.Sprintf("the cleanup will use %s %q itself, which must outlive the workflow "+
			"(cloning needs manifests/overlays/on-delete)",
			original.Kind, original.Name)
		ensure(original, "CloneFailed", consequence, func() error { return s.Keeper.EnsureClone(ctx, s.Owner(), original) })
	}
	if result.Before.ProtectPods {
		ensure(pdbKey, "BudgetFailed", "steps that shut down safely are not protected from eviction",
			func() error { return s.Keeper.EnsurePDB(ctx, s.Owner()) })
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("preparing for the workflow's end: %w", err)
	}
	return nil
}
