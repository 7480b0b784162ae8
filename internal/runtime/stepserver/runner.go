package stepserver

import (
	"context"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/runtime/apistep"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// maxRequests is how many HTTP steps wait for their responses at once.
	maxRequests = 256
	// maxPluginCalls is as many as plugins were written to take.
	maxPluginCalls = 16
)

// runner does the work of steps.
type runner struct {
	setup                 *agentapi.Setup
	secrets               artifactcreds.Dir
	log                   io.Writer
	plugins               []*plugin
	requests, pluginCalls *semaphore.Weighted
}

func newRunner(setup *agentapi.Setup, dir string, secrets artifactcreds.Dir, log io.Writer) (*runner, error) {
	r := &runner{
		setup: setup, secrets: secrets, log: log,
		requests: semaphore.NewWeighted(maxRequests), pluginCalls: semaphore.NewWeighted(maxPluginCalls),
	}
	for _, declared := range setup.Plugins {
		p, err := newPlugin(declared, dir)
		if err != nil {
			return nil, err
		}
		r.plugins = append(r.plugins, p)
	}
	return r, nil
}

// run posts each answer to a step, until one is final or ctx ends. An HTTP step's request is sent only if maySend says so.
func (r *runner) run(ctx context.Context, step *agentapi.Step, maySend func() bool, post func(agentapi.Answer)) {
	report := func(answer agentapi.Answer) {
		if ctx.Err() != nil {
			return
		}
		if answer.Phase.Finished() {
			_, _ = fmt.Fprintln(r.log, strings.TrimSuffix(fmt.Sprintf("%s: %s: %.500s", step.ID, answer.Phase, answer.Message), ": "))
		}
		post(answer)
	}
	if step.HTTP == nil {
		r.runPlugin(ctx, step.Plugin, report)
	} else if r.requests.Acquire(ctx, 1) == nil {
		defer r.requests.Release(1)
		if maySend() {
			report(r.request(ctx, step.HTTP))
		}
	}
}

func (r *runner) request(ctx context.Context, request *workflow.HTTPRequest) agentapi.Answer {
	answer := agentapi.Answer{Phase: workflow.Succeeded}
	outputs, err := apistep.HTTP(ctx, request, r.secrets)
	if outputs != nil {
		answer.Outputs, answer.ResultTooLarge = &workflow.Outputs{Result: outputs.Result}, outputs.ResultTooLarge
	}
	if err != nil {
		answer.Phase, answer.Message = workflow.Failed, err.Error()
	}
	return answer
}
