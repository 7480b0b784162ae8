package walk

import (
	"errors"
	"fmt"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// runSuspend waits for the node's duration to pass, or for a client to end the node.
func runSuspend(e *execution) wait.For {
	if halted := e.w.gate.halt(e.call); halted != nil {
		e.finish(halted.Phase, halted.Message)
		return wait.For{}
	}
	waits, err := suspend(e)
	if err != nil {
		e.w.Fail(e.Node.ID, err)
	}
	return waits
}

func suspend(e *execution) (wait.For, error) {
	if err := declareOutputs(e); err != nil {
		return wait.For{}, err
	}
	written := string(e.Template.Suspend.Duration)
	text, err := tmpl.Expand(written, e.Invocation)
	var duration time.Duration
	if err == nil && text != "" {
		duration, err = tmpl.Duration(text)
	}
	switch until := e.Node.StartedAt.Add(duration); {
	case err != nil && !errors.Is(err, tmpl.ErrNegative): // a wait that was computed may be over already
		return wait.For{}, fmt.Errorf("suspend.duration: %w", err)
	case text == "":
		return wait.On(wait.Person), nil
	case e.w.Workflow.Reached(until):
		return wait.For{}, resume(e)
	default:
		if text != written && e.Node.Message == "" { // clients cannot expand it
			e.w.Workflow.Nodes.Edit(e.Node.ID).Message = reason.Pausing.Message(reason.InWords(duration))
		}
		return wait.Until(until), nil
	}
}

// declareOutputs puts the outputs on the node before they have values, which is where clients look for what to supply.
func declareOutputs(e *execution) error {
	if e.Node.Outputs != nil || len(e.Template.Outputs.Parameters) == 0 {
		return nil
	}
	declared, err := tmpl.ExpandAll(&e.Template.Outputs, e.Invocation)
	if err != nil {
		return fmt.Errorf("outputs: %w", err)
	}
	outputs := declared.DeepCopy()
	for _, output := range outputs.Parameters {
		input := workflow.FindParameter(e.Inputs.Parameters, output.Name)
		if from := output.ValueFrom; from != nil && from.Default == nil && input != nil {
			from.Default = input.Default
		}
	}
	e.w.Workflow.Nodes.Edit(e.Node.ID).Outputs = outputs
	return nil
}

// resume ends a node whose time is up. Outputs that nobody supplied take their defaults.
func resume(e *execution) error {
	wf := e.w.Workflow
	if outputs := wf.Nodes.Get(e.Node.ID).Outputs.DeepCopy(); outputs != nil {
		for i := range outputs.Parameters {
			output := &outputs.Parameters[i]
			if output.Value != nil {
				continue
			}
			if output.ValueFrom == nil || output.ValueFrom.Default == nil {
				return fmt.Errorf("outputs.parameters.%s: it was not supplied in time and has no default", output.Name)
			}
			output.Value = output.ValueFrom.Default
			output.ValueFrom = nil
		}
		wf.SetOutputs(e.Node.ID, outputs)
	}
	e.finish(workflow.Succeeded, "")
	return nil
}

// publishSupplied completes a settled Suspend node that a client has ended, which no handler sees happen.
func publishSupplied(s *state.State, node *workflow.Node) {
	if node.Type != workflow.NodeSuspend {
		return
	}
	progress := graph.FinalProgress(node)
	justEnded := progress != node.Progress
	if justEnded {
		s.Workflow.Nodes.Edit(node.ID).Progress = progress
	}
	if node.Outputs == nil {
		return
	}
	for _, output := range node.Outputs.Parameters {
		if output.GlobalName == "" {
			continue
		}
		_, published := s.Values.Globals.Lookup(scope.GlobalOutputs + "parameters." + output.GlobalName)
		if justEnded || published != tmpl.Present {
			s.Workflow.Publish(&workflow.Outputs{Parameters: []workflow.Parameter{output}})
		}
	}
}
