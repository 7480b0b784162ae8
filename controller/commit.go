package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// commit stores a result and reports whether that is known to have worked. A
// result that can never be stored is replaced by the workflow's end.
func (p *pass) commit(ctx context.Context, result *engine.Result) (bool, error) {
	// Once the result is stored, nothing would list these again.
	if err := errors.Join(p.remember(ctx, result), p.discard(ctx, result.Discard)); err != nil {
		return false, err
	}
	before := p.version.Workflow
	err := p.write(ctx, result)
	if errors.Is(err, stored.ErrTooLarge) || apierrors.IsInvalid(err) {
		err = p.writeEnd(ctx, result, err)
	}
	if err != nil {
		// Whether the write was refused or only its reply was lost, what we hold may be out of date.
		p.memory.verified, p.memory.doubted = false, true
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			p.metrics.statusWrites.WithLabelValues("conflict").Inc()
			p.retryAt(p.input.Now)
			return false, nil
		}
		p.metrics.statusWrites.WithLabelValues("error").Inc()
		p.reportDenial(&before.ObjectMeta, "storing the status", err)
		return false, fmt.Errorf("writing the status: %w", err)
	}
	m := p.memory
	m.latest, m.verified = p.version.Object, true
	m.inherited = true // this version's new nodes are our own
	m.keep(p.version)
	m.pace.wrote(p.version, p.clock.Now())
	// These are in the status now, or belong to a question that must be asked afresh.
	m.facts.Logs = nil
	maps.DeleteFunc(m.facts.Entrypoints, func(_ string, e engine.Entrypoint) bool { return e.Err != nil })
	p.report(before, result)
	if before.DeletionTimestamp != nil && !result.LetGo &&
		(result.Workflow.Status.Phase != before.Status.Phase || newCondition(before, result.Workflow, workflow.ConditionCleanupAbandoned) != nil) {
		p.retryAt(p.input.Now) // if that was an abort, what holds the workflow is still to be looked at
	}
	return true, nil
}

func (p *pass) write(ctx context.Context, result *engine.Result) error {
	var next *stored.Version
	var err error
	if p.version.StatusErr != nil {
		next, err = p.version.Overwrite(result.Workflow)
	} else {
		next, err = p.version.Next(result.Workflow, result.SpecChanged)
	}
	if err != nil {
		return err
	}
	if err := p.client.Update(ctx, next); err != nil {
		return err
	}
	p.version = next
	return nil
}

// writeEnd ends the workflow from the last state that did fit, and if need be without its nodes.
func (p *pass) writeEnd(ctx context.Context, result *engine.Result, cause error) error {
	message := "the API server refused the workflow's status: " + cause.Error()
	if errors.Is(cause, stored.ErrTooLarge) {
		message = cause.Error() + "; split it into several workflows, or pass smaller parameters"
	}
	if !p.input.Workflow.Status.Phase.Finished() { // else it is a cleanup that needs the room
		*result = engine.AbortSafely(p.input, message)
		err := p.write(ctx, result)
		if !result.Workflow.Status.Phase.Finished() {
			if !errors.Is(err, stored.ErrTooLarge) && !apierrors.IsInvalid(err) {
				p.retryAt(p.input.Now) // to begin the shutdowns
				return err
			}
			*result = engine.Abort(p.input, workflow.Error, message)
			err = p.write(ctx, result)
		}
		if !errors.Is(err, stored.ErrTooLarge) {
			return err
		}
	}
	if wf := p.input.Workflow; wf.Status.Phase.Finished() && wf.DeletionTimestamp != nil && len(wf.Status.Nodes) == 0 {
		*result = engine.Abandon(p.input, message) // there is no more room to make
		return p.write(ctx, result)
	}
	bare, input := *p.input.Workflow, p.input
	bare.Status.Nodes, bare.Status.Outputs = nil, nil
	input.Workflow = &bare
	*result = engine.Abort(input, workflow.Error, message+" (its nodes were dropped to make room for this message)")
	return p.write(ctx, result)
}
