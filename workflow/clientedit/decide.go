package clientedit

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Waiting returns the Suspend nodes that have yet to end, by name.
func Waiting(wf *workflow.Workflow) []*workflow.Node {
	return slices.DeleteFunc(sorted(wf.Status.Nodes), func(n *workflow.Node) bool { return !waiting(n) })
}

// UnsuppliedOutputs returns the outputs of a Suspend node that a person has yet to give, each with its choices in Enum.
func UnsuppliedOutputs(node *workflow.Node) (parameters []workflow.Parameter) {
	for _, output := range outputs(node) {
		if !isUnsupplied(&output) {
			continue
		}
		// Argo's UI offers the choices of the input that has the same name.
		if len(output.Enum) == 0 && node.Inputs != nil {
			if input := workflow.FindParameter(node.Inputs.Parameters, output.Name); input != nil {
				output.Enum = input.Enum
			}
		}
		parameters = append(parameters, output)
	}
	return parameters
}

// Decide ends waiting Suspend nodes in the edit's phase. It refuses a value that is not
// among an output's choices, and lets no node succeed while an output has no value.
func Decide(wf *workflow.Workflow, ids []string, edit NodeEdit, now time.Time) (*workflow.Workflow, error) {
	wf = wf.DeepCopy()
	for _, id := range ids {
		node := wf.Status.Nodes[id]
		if node == nil || !waiting(node) {
			return nil, fmt.Errorf("node %s does not wait for a decision", id)
		}
		for _, output := range UnsuppliedOutputs(node) {
			value, given := edit.Outputs[output.Name]
			if given && len(output.Enum) > 0 && !slices.Contains(output.Enum, workflow.Text(value)) {
				return nil, fmt.Errorf("node %s: output %q must be one of %q, not %q",
					node.DisplayName, output.Name, output.Enum, value)
			}
		}
		err := Supply(&wf.Status, node, edit.Outputs)
		if err == nil && edit.Phase == workflow.Succeeded {
			err = takeDefaults(node)
		}
		if err != nil {
			return nil, err
		}
		node.Phase = edit.Phase
		if edit.Message != "" || reason.Pausing.Is(node.Message) {
			node.Message = edit.Message
		}
		node.FinishedAt = storedTime(now)
	}
	return wf, nil
}

// A MissingOutput keeps a Suspend node from succeeding.
type MissingOutput struct{ Node, Output string }

func (e MissingOutput) Error() string {
	return fmt.Sprintf("node %s: output %q has not been set and has no default", e.Node, e.Output)
}

func takeDefaults(node *workflow.Node) error {
	for i := range outputs(node) {
		output := &node.Outputs.Parameters[i]
		if !isUnsupplied(output) {
			continue
		}
		if output.ValueFrom.Default == nil {
			return MissingOutput{node.DisplayName, output.Name}
		}
		output.Value, output.ValueFrom = output.ValueFrom.Default, nil
	}
	return nil
}

// NodeEdit is what Decide changes. Empty fields change nothing.
type NodeEdit struct {
	Phase   workflow.Phase
	Message string
	Outputs map[string]string
}

// Supply gives values to outputs of a Suspend node, in place.
func Supply(status *workflow.Status, node *workflow.Node, values map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		output := workflow.FindParameter(outputs(node), name)
		if output == nil || !isUnsupplied(output) {
			return fmt.Errorf("node %s does not wait for an output %q", node.DisplayName, name)
		}
		output.Value, output.ValueFrom = new(workflow.Text(values[name])), nil
		if output.GlobalName != "" {
			if status.Outputs == nil {
				status.Outputs = &workflow.Outputs{}
			}
			setParameter(&status.Outputs.Parameters, output.GlobalName, values[name])
		}
	}
	return nil
}

func waiting(node *workflow.Node) bool {
	return node.Type == workflow.NodeSuspend && node.Phase == workflow.Running
}

func isUnsupplied(output *workflow.Parameter) bool {
	return output.ValueFrom != nil && output.ValueFrom.Supplied != nil
}

func outputs(node *workflow.Node) []workflow.Parameter {
	if node.Outputs == nil {
		return nil
	}
	return node.Outputs.Parameters
}
