package controller

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// maxRounds bounds the steps of one pass; the next pass does the rest.
const maxRounds = 12

// decide runs the engine, and again whenever it has fetched facts that the engine asked for.
// The result is valid even if some could not be had; the error then makes the key back off.
func (p *pass) decide(ctx context.Context) (engine.Result, error) {
	p.input.Workflow = p.version.Workflow
	p.input.UnknownFields = p.version.UnknownFields
	switch v := p.version; {
	case v.StatusErr != nil:
		return engine.Abort(p.input, workflow.Error, "invalid "+v.StatusErr.Error()), nil
	case v.SpecErr != nil && !v.Workflow.Status.Phase.Finished():
		return engine.Abort(p.input, workflow.Failed, "invalid spec: "+v.SpecErr.Error()), nil
	}
	p.notePods()
	defer p.memory.forgetPassing()
	p.memory.facts.Execs = p.execs.Results(p.name, p.memory.uid)
	var refused error
	for round := 1; ; round++ {
		p.input.Facts = p.memory.facts
		result := p.step()
		if round == maxRounds { // the templates are kept, so that the next pass gets further along a chain of references
			p.retryAt(p.input.Now)
			return result, refused
		}
		provided, refusal := p.provide(ctx, &result)
		refused = errors.Join(refused, refusal)
		learned, err := p.fetch(ctx, &result)
		if learned || provided {
			continue
		}
		found, findErr := p.findPodsOfEndedNodes(ctx, &result)
		if findErr != nil {
			result = p.stepAsIfCreated()
		} else if found {
			continue
		}
		p.memory.facts.Templates = nil
		p.poll(result.Needs.AllPods || result.Needs.Namespace)
		return result, errors.Join(refused, err, findErr)
	}
}

// step confines a fault in the engine to the workflow that brought it out.
func (p *pass) step() (result engine.Result) {
	defer func() {
		if r := recover(); r != nil {
			p.log().WithField("stack", string(debug.Stack())).Errorf("The engine panicked: %v", r)
			p.metrics.errors.WithLabelValues("OperationPanic").Inc()
			message := fmt.Sprintf("internal error, please report it: %v", r)
			if p.input.Workflow.Status.Phase.Finished() {
				result = engine.Abandon(p.input, message)
			} else {
				result = engine.Abort(p.input, workflow.Error, message)
			}
		}
	}()
	return engine.Step(p.input)
}
