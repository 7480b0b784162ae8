package podnode

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/takeover"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/transfer"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

var errResultTooLarge = fmt.Errorf("outputs.result: it is larger than the limit of %d MiB; pass it as an artifact",
	execapi.MaxValue>>20)

// record ends a node as its pod has ended. A step that lacks one of its outputs has not succeeded.
func record(s *Step, outcome *steppod.Outcome) {
	if err := recordOutputs(s, outcome); err != nil && outcome.Phase == workflow.Succeeded {
		outcome.Phase, outcome.Message = workflow.Error, err.Error()
	}
	if outcome.ResultTooLarge && outcome.Message == "" { // nothing in this workflow reads it, but a person may look for it
		outcome.Message = errResultTooLarge.Error()
	}
	recordEnd(s, outcome, outcome.Phase, outcome.Message)
}

// recordStopped keeps what a stopped pod has left, under the phase and the message that its stop decides.
func recordStopped(s *Step, outcome *steppod.Outcome, phase workflow.Phase, message string) {
	_ = recordOutputs(s, outcome) // what a stopped command did not get to write is no fault
	recordEnd(s, outcome, phase, message)
}

func recordEnd(s *Step, outcome *steppod.Outcome, phase workflow.Phase, message string) {
	observeContainers(s, outcome.Members)
	showProgress(s, outcome.Progress)
	node := s.finish(phase, message)
	node.ResourcesDuration = outcome.ResourcesDuration
	backdate(node, outcome.FinishedAt)
}

// backdate takes the kubelet's word for when a node that has just settled ended, within what we know: its clock is not ours.
func backdate(node *workflow.Node, at time.Time) {
	at = at.UTC().Truncate(time.Second)
	if !at.Before(node.StartedAt.Time) && at.Before(node.FinishedAt.Time) {
		node.FinishedAt.Time = at
	}
}

// recordOutputs stores all the outputs that a pod has reported, and returns an error for the first that it has not.
func recordOutputs(s *Step, outcome *steppod.Outcome) error {
	if outcome.ExitCode == nil && !outcome.Reported && len(outcome.Artifacts) == 0 {
		return nil
	}
	var first error
	if outcome.ResultTooLarge && resultIsRead(s.Invocation) {
		first = errResultTooLarge
	}
	artifacts, err := savedArtifacts(s, outcome)
	if err != nil {
		first = cmp.Or(first, errors.New(s.Values.Explain(err)))
	}
	outputs := &workflow.Outputs{ExitCode: outcome.ExitCode, Result: outcome.Result, Artifacts: artifacts}
	parameters := s.Template.Outputs.Parameters
	if s.Cleanup != nil && s.Cleanup.Exec {
		parameters = nil // only its command ran
	}
	for _, declared := range parameters {
		value, err := outputValue(s, &declared, outcome)
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("outputs.parameters.%s: %s", declared.Name, s.Values.Explain(err)))
		}
		outputs.Parameters = append(outputs.Parameters, scope.NewOutput(&declared, value, s.Invocation))
	}
	s.Workflow.SetOutputs(s.Node.ID, outputs)
	return first
}

// resultIsRead reports whether anything in this workflow reads a step's outputs.result.
func resultIsRead(in *scope.Invocation) bool {
	return in.Caller.Step != nil && in.Caller.Frame.Layout.ReadsResult(in.Caller.Step.Name) ||
		in.Template.Metrics != nil && strings.Contains(jsontext.Encode(in.Template.Metrics), "outputs.result")
}

func savedArtifacts(s *Step, outcome *steppod.Outcome) ([]workflow.Artifact, error) {
	if outcome.Foreign {
		outputs, err := takeover.Outputs(s.Facts, s.Node.ID)
		return outputs.Artifacts, err
	}
	if len(outcome.Artifacts) == 0 {
		return nil, nil
	}
	return transfer.For(s.Workflow.Workflow, s.Invocation).Saved(func(a *workflow.Artifact) (string, bool) {
		key, saved := outcome.Artifacts[a.Name]
		return key, saved
	})
}

// outputValue lets a default stand in for a file that does not exist, and never for one that could not be delivered.
func outputValue(s *Step, declared *workflow.Parameter, outcome *steppod.Outcome) (*string, error) {
	if value, ok := outcome.Parameters[declared.Name]; ok {
		return &value, nil
	}
	if cause, ok := outcome.Unreadable[declared.Name]; ok {
		return nil, errors.New(cause)
	}
	value, err := s.Values.Parameter(declared, s.Invocation)
	if errors.Is(err, scope.ErrNoValue) {
		err = errors.New(cmp.Or(outcome.Missing[declared.Name], "the step did not report it"))
	}
	if err != nil {
		return nil, err
	}
	return &value, nil
}

// listUnreported records what a step that ended unseen may yet save, so that artifact GC deletes that too.
func listUnreported(s *Step) {
	node := s.node()
	if !node.Phase.Settled() || node.Outputs != nil || !s.Workflow.HasFinalizer(workflow.ArtifactGCFinalizer) {
		return
	}
	planner := transfer.For(s.Workflow.Workflow, s.Invocation)
	// What cannot be planned was never given to a pod.
	artifacts, _ := planner.Saved(func(a *workflow.Artifact) (string, bool) { return "", planner.Collected(*a) })
	if len(artifacts) > 0 {
		s.Workflow.Nodes.Edit(node.ID).Outputs = &workflow.Outputs{Artifacts: artifacts}
	}
}
