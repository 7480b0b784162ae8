package reconcile

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

const (
	// MaxRounds bounds the calls of the engine in one reconcile; the next reconcile does the rest.
	MaxRounds = 12
	// What the controller does not watch is read at an interval that doubles between these bounds.
	minPoll = 100 * time.Millisecond
	maxPoll = 5 * time.Second
)

// decide runs the engine, and again whenever it has fetched facts that the engine asked for.
// The result is valid even if some could not be had; the error then makes the key back off.
func (r *reconciliation) decide(ctx context.Context) (engine.Result, error) {
	r.Input.Workflow = r.Version.Workflow
	r.Input.UnknownFields = r.Version.UnknownFields
	switch v := r.Version; {
	case v.StatusErr != nil:
		return engine.Abort(r.Input, workflow.Error, "invalid "+v.StatusErr.Error()), nil
	case v.SpecErr != nil && !v.Workflow.Status.Phase.Finished():
		return engine.Abort(r.Input, workflow.Failed, "invalid spec: "+v.SpecErr.Error()), nil
	}
	if phase := r.Version.Workflow.Status.Phase; phase == workflow.Running || phase.Finished() {
		r.pods.NoteExisting()
	} else {
		r.memory.endRun()
	}
	defer r.Facts.EndReconcile()
	r.Facts.Execs = r.Commands.Results(r.Name, r.UID)
	var refused error
	for round := 1; ; round++ {
		r.Input.Facts = r.Facts.Facts
		result := r.step()
		if round == MaxRounds {
			r.RetryAt(r.Input.Now)
			return result, refused
		}
		provided, refusal := r.provisioner.provide(ctx, &result)
		refused = errors.Join(refused, refusal)
		learned, err := r.lookups.Fetch(ctx, &result)
		if learned || provided {
			continue
		}
		found, findErr := r.pods.FindPodsOfEndedNodes(ctx, &result)
		if findErr != nil {
			// Their nodes wait, and the rest of the workflow goes on.
			r.Input.Facts.Created = r.pods.PossiblyCreated()
			result = r.step()
		} else if found {
			continue
		}
		r.Facts.EndLookups()
		r.poll(result.Needs.AllPods || result.Needs.Namespace)
		return result, errors.Join(refused, err, findErr)
	}
}

// step confines a fault in the engine to the workflow that brought it out.
func (r *reconciliation) step() (result engine.Result) {
	defer func() {
		if cause := recover(); cause != nil {
			r.Log().WithField("stack", string(debug.Stack())).Errorf("The engine panicked: %v", cause)
			r.Metrics.Errors.WithLabelValues("OperationPanic").Inc()
			message := fmt.Sprintf("internal error, please report it: %v", cause)
			if r.Input.Workflow.Status.Phase.Finished() {
				result = engine.AbandonCleanup(r.Input, message)
			} else {
				result = engine.Abort(r.Input, workflow.Error, message)
			}
		}
	}()
	return engine.Step(r.Input)
}

// poll arranges another reconcile while the engine waits for a change that no event will announce.
func (r *reconciliation) poll(waiting bool) {
	if !waiting {
		r.memory.polls = 0
		return
	}
	r.RetryAt(r.Input.Now.Add(min(minPoll<<min(r.memory.polls, 10), maxPoll)))
	r.memory.polls++
}
