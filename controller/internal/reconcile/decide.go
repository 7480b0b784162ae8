package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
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
	r.Input.Cache = r.memory.cache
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
	r.Input.TooLarge = r.memory.tooLarge
	defer r.Facts.EndReconcile()
	r.Facts.Execs = r.Commands.Results(r.Name, r.UID)
	r.Facts.MayLand = r.memory.pods.MayLand()
	r.Facts.Agent = r.Agents.Facts(r.Name, r.UID)
	var refused error
	for round := 1; ; round++ {
		result, findErr := r.stepMindingLatePods(ctx)
		if round == MaxRounds {
			r.RetryAt(r.Input.Now)
			return result, errors.Join(refused, findErr)
		}
		provided, refusal := r.provisioner.provide(ctx, &result)
		refused = errors.Join(refused, refusal)
		learned, err := r.lookups.Fetch(ctx, &result)
		if learned || provided {
			continue
		}
		r.Facts.EndLookups()
		r.poll(result.Needs.AllPods || result.Needs.Namespace || result.Needs.TaskSet)
		return result, errors.Join(refused, err, findErr)
	}
}

// stepMindingLatePods ends no node for want of a pod that a create of unknown result has made, or may yet make.
// Such a pod must be stopped and waited for, or its locks would be given back while it runs.
func (r *reconciliation) stepMindingLatePods(ctx context.Context) (engine.Result, error) {
	r.Input.Facts = r.Facts.Facts
	result := r.step()
	names := r.pods.EndedInDoubt(&result)
	if len(names) == 0 {
		return result, nil
	}
	inDoubt, err := r.pods.FindLate(ctx, names)

	// Told that those pods exist, the engine leaves their nodes open and asks to see them, which is left to FindLate.
	r.Input.Facts.Created = maps.Clone(r.Facts.Created)
	for name := range inDoubt {
		lazymap.Set(&r.Input.Facts.Created, name, true)
	}
	result = r.step()
	result.Needs.Pods = slices.DeleteFunc(result.Needs.Pods, inDoubt.Has)
	return result, err
}

// step confines a fault in the engine to the workflow that brought it out.
func (r *reconciliation) step() (result engine.Result) {
	defer r.Shares.compute(r.Name)()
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
	r.Input.ChangedPods = r.pods.TakeChanged()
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
