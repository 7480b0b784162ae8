package engine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/tiphys-io/tiphys/internal/report"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

var errResultTooLarge = fmt.Errorf("outputs.result: it is larger than the limit of %d MiB; pass it as an artifact", report.MaxValue>>20)

// record ends a node as its pod has ended. A step that lacks one of its outputs has not succeeded.
func (p *pass) record(s *templateScope, result *steppod.Outcome) {
	if err := p.recordOutputs(s, result); err != nil && result.Phase == workflow.Succeeded {
		result.Phase, result.Message = workflow.Error, err.Error()
	}
	if result.ResultTooLarge && result.Message == "" { // nothing in this workflow reads it, but a person may look for it
		result.Message = errResultTooLarge.Error()
	}
	p.recordEnd(s, result)
}

// recordOutputs stores all the outputs that a pod has reported, and returns an error for the first that it has not.
func (p *pass) recordOutputs(s *templateScope, result *steppod.Outcome) error {
	if result.ExitCode == nil && !result.Reported && len(result.Artifacts) == 0 {
		return nil
	}
	var first error
	if result.ResultTooLarge && readsResult(s) {
		first = errResultTooLarge
	}
	artifacts, err := p.podArtifacts(s, result)
	if err != nil {
		first = cmp.Or(first, errors.New(p.explain(err)))
	}
	outputs := &workflow.Outputs{ExitCode: result.ExitCode, Result: result.Result, Artifacts: artifacts}
	declaredOutputs := s.template.Outputs.Parameters
	if p.cleaning() && p.cleanup.config.Exec {
		declaredOutputs = nil // only its command ran
	}
	for _, declared := range declaredOutputs {
		value, err := p.podOutput(&declared, result, s)
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("outputs.parameters.%s: %s", declared.Name, p.explain(err)))
		}
		outputs.Parameters = append(outputs.Parameters, newOutput(&declared, value, s))
	}
	p.setOutputs(s.node.ID, outputs)
	return first
}

func (p *pass) recordEnd(s *templateScope, result *steppod.Outcome) {
	p.observeMembers(s.node.ID, result.Members)
	node := p.finish(s.node.ID, result.Phase, result.Message)
	node.ResourcesDuration = result.ResourcesDuration
	p.backdate(node, result.FinishedAt)
}

// backdate takes the kubelet's word for when a node ended, within what we know: its clock is not ours.
func (p *pass) backdate(node *workflow.Node, at time.Time) {
	if at = at.UTC().Truncate(time.Second); !at.Before(node.StartedAt.Time) && at.Before(p.now.Time) {
		node.FinishedAt.Time = at
	}
}

func (p *pass) podArtifacts(s *templateScope, result *steppod.Outcome) ([]workflow.Artifact, error) {
	if result.Foreign {
		outputs, err := p.taskOutputs(s.node.ID)
		return outputs.Artifacts, err
	}
	if len(result.Artifacts) == 0 {
		return nil, nil
	}
	return p.savedArtifacts(s, func(a *workflow.Artifact) (string, bool) {
		key, saved := result.Artifacts[a.Name]
		return key, saved
	})
}

// podOutput lets a default stand in for a file that does not exist, and never for one that could not be delivered.
func (p *pass) podOutput(declared *workflow.Parameter, result *steppod.Outcome, s *templateScope) (*string, error) {
	if value, ok := result.Parameters[declared.Name]; ok {
		return &value, nil
	}
	if reason, ok := result.Unreadable[declared.Name]; ok {
		return nil, errors.New(reason)
	}
	value, err := p.valueOf(declared, s)
	if errors.Is(err, errNoValue) {
		err = errors.New(cmp.Or(result.Missing[declared.Name], "the step did not report it"))
	}
	if err != nil {
		return nil, err
	}
	return &value, nil
}
