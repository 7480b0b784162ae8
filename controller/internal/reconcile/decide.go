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
func (s *session) decide(ctx context.Context) (engine.Result, error) {
	s.Input.Workflow = s.Version.Workflow
	s.Input.UnknownFields = s.Version.UnknownFields
	switch v := s.Version; {
	case v.StatusErr != nil:
		return engine.Abort(s.Input, workflow.Error, "invalid "+v.StatusErr.Error()), nil
	case v.SpecErr != nil && !v.Workflow.Status.Phase.Finished():
		return engine.Abort(s.Input, workflow.Failed, "invalid spec: "+v.SpecErr.Error()), nil
	}
	if phase := s.Version.Workflow.Status.Phase; phase == workflow.Running || phase.Finished() {
		s.pods.NoteExisting()
	} else {
		s.memory.endRun()
	}
	defer s.Facts.EndReconcile()
	s.Facts.Execs = s.Commands.Results(s.Name, s.UID)
	var refused error
	for round := 1; ; round++ {
		s.Input.Facts = s.Facts.Facts
		result := s.step()
		if round == MaxRounds {
			s.RetryAt(s.Input.Now)
			return result, refused
		}
		provided, refusal := s.provisioner.provide(ctx, &result)
		refused = errors.Join(refused, refusal)
		learned, err := s.lookups.Fetch(ctx, &result)
		if learned || provided {
			continue
		}
		found, findErr := s.pods.FindPodsOfEndedNodes(ctx, &result)
		if findErr != nil {
			// Their nodes wait, and the rest of the workflow goes on.
			s.Input.Facts.Created = s.pods.PossiblyCreated()
			result = s.step()
		} else if found {
			continue
		}
		s.Facts.EndLookups()
		s.poll(result.Needs.AllPods || result.Needs.Namespace)
		return result, errors.Join(refused, err, findErr)
	}
}

// step confines a fault in the engine to the workflow that brought it out.
func (s *session) step() (result engine.Result) {
	defer func() {
		if r := recover(); r != nil {
			s.Log().WithField("stack", string(debug.Stack())).Errorf("The engine panicked: %v", r)
			s.Metrics.Errors.WithLabelValues("OperationPanic").Inc()
			message := fmt.Sprintf("internal error, please report it: %v", r)
			if s.Input.Workflow.Status.Phase.Finished() {
				result = engine.AbandonCleanup(s.Input, message)
			} else {
				result = engine.Abort(s.Input, workflow.Error, message)
			}
		}
	}()
	return engine.Step(s.Input)
}

// poll arranges another reconcile while the engine waits for a change that no event will announce.
func (s *session) poll(waiting bool) {
	if !waiting {
		s.memory.polls = 0
		return
	}
	s.RetryAt(s.Input.Now.Add(min(minPoll<<min(s.memory.polls, 10), maxPoll)))
	s.memory.polls++
}
