package engine

import (
	"errors"
	"fmt"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// runSuspend waits for the node's duration to pass, or for a client to end the node.
func (p *pass) runSuspend(s *templateScope) {
	id := s.node.ID
	if p.halted(s.call.onExit) {
		p.finish(id, p.halt.phase, p.halt.message)
		return
	}
	if s.node.Outputs == nil && len(s.template.Outputs.Parameters) > 0 {
		outputs, err := p.suspendOutputs(s)
		if err != nil {
			p.fail(id, err)
			return
		}
		p.edit(id).Outputs = outputs
	}
	if s.template.Suspend.Duration != "" {
		wait, err := duration("suspend.duration", s.template.Suspend.Duration, s)
		if err != nil && !errors.Is(err, tmpl.ErrNegative) { // a wait that was computed may be over already
			p.fail(id, err)
			return
		}
		if p.due(s.node.StartedAt.Add(wait)) {
			p.resume(id)
			return
		}
	}
	p.waiting = true
}

// suspendOutputs puts the outputs on the node before they have values, which is where clients look for what to supply.
func (p *pass) suspendOutputs(s *templateScope) (*workflow.Outputs, error) {
	declared, err := tmpl.ExpandAll(&s.template.Outputs, s)
	if err != nil {
		return nil, fmt.Errorf("outputs: %w", err)
	}
	outputs := declared.DeepCopy()
	for _, output := range outputs.Parameters {
		input := workflow.FindParameter(s.parameters(), output.Name)
		if from := output.ValueFrom; from != nil && from.Default == nil && input != nil {
			from.Default = input.Default
		}
	}
	return outputs, nil
}

// resume ends a node whose time is up. Outputs that nobody supplied take their defaults.
func (p *pass) resume(id string) {
	if outputs := p.nodes[id].Outputs.DeepCopy(); outputs != nil {
		for i := range outputs.Parameters {
			output := &outputs.Parameters[i]
			if output.Value != nil {
				continue
			}
			if output.ValueFrom == nil || output.ValueFrom.Default == nil {
				p.fail(id, fmt.Errorf("outputs.parameters.%s: it was not supplied in time and has no default", output.Name))
				return
			}
			output.Value, output.ValueFrom = output.ValueFrom.Default, nil
		}
		p.setOutputs(id, outputs)
	}
	p.finish(id, workflow.Succeeded, "")
}

// publishSupplied completes a Suspend node that a client has ended, which no handler sees happen.
func (p *pass) publishSupplied(node *workflow.Node) {
	if node.Type != workflow.NodeSuspend {
		return
	}
	progress := finalProgress(node)
	justEnded := progress != node.Progress
	if justEnded {
		p.edit(node.ID).Progress = progress
	}
	if node.Outputs == nil {
		return
	}
	for _, output := range node.Outputs.Parameters {
		if _, state := p.globals.Lookup(globalOutputs + "parameters." + output.GlobalName); justEnded || state != tmpl.Present {
			p.publish(output)
		}
	}
}
