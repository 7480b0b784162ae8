package world

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// actOnAgent takes the HTTP and plugin steps that the engine hands over, and reports whether there were any.
func (w *world) actOnAgent() bool {
	steps := w.last.After.Agent.Start
	for _, step := range steps {
		work := w.begin(w.in.Workflow.Status.Nodes[step.ID])
		if step.HTTP != nil {
			work.Call = requestCall(step.HTTP)
		}
		outcome := w.outcomeOf(work.Node)
		lazymap.Set(&w.in.Facts.Agent.Steps, step.ID, nil)
		w.after(outcome.Takes, work, func() { w.in.Facts.Agent.Steps[step.ID] = w.answerOf(work, outcome) })
	}
	return len(steps) > 0
}

func requestCall(request *workflow.HTTPRequest) Call {
	return Call{URL: request.URL, Body: request.Body}
}

func (w *world) answerOf(work *Work, outcome *stub.Outcome) *agentapi.Answer {
	if outcome.Error != "" {
		return &agentapi.Answer{Phase: workflow.Error, Message: outcome.Error}
	}
	answer := &agentapi.Answer{Phase: workflow.Succeeded, Message: outcome.Message}
	if outcome.ExitCode != 0 {
		answer.Phase, answer.Message = workflow.Failed, cmp.Or(outcome.Message, "its stub says that it fails")
	}
	asked := outputs{result: true}
	if work.Type == workflow.NodePlugin {
		asked = w.askedOfPlugin(work, outcome)
	}
	report := w.report(work, outcome, asked)
	answer.Outputs, answer.ResultTooLarge = &workflow.Outputs{Result: report.Result}, report.ResultTooLarge
	for _, name := range slices.Sorted(maps.Keys(report.Parameters)) {
		value := workflow.Text(report.Parameters[name])
		answer.Outputs.Parameters = append(answer.Outputs.Parameters, workflow.Parameter{Name: name, Value: &value})
	}
	return answer
}
