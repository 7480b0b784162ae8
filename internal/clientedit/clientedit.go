// Package clientedit makes the edits that clients make to a workflow: resume,
// node set, retry and resubmit, with the effects that Argo's CLI has.
//
// It does no I/O. Each function takes a workflow whose nodes are expanded,
// leaves it alone and returns the object to write.
package clientedit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/tiphys-io/tiphys/workflow"
)

// Resume lifts spec.suspend and ends each waiting Suspend node. Outputs that nobody supplied take their defaults.
func Resume(wf *workflow.Workflow, now time.Time) (*workflow.Workflow, error) {
	wf = wf.DeepCopy()
	wf.Spec.Suspend = nil
	for _, node := range sorted(wf.Status.Nodes) {
		if !waiting(node) {
			continue
		}
		if err := takeDefaults(node); err != nil {
			return nil, err
		}
		node.Phase, node.FinishedAt = workflow.Succeeded, stamp(now)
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
		if !awaited(output) {
			continue
		}
		if output.ValueFrom.Default == nil {
			return MissingOutput{node.DisplayName, output.Name}
		}
		output.Value, output.ValueFrom = output.ValueFrom.Default, nil
	}
	return nil
}

// NodeEdit is what SetNode changes. Empty fields change nothing.
type NodeEdit struct {
	Phase   workflow.Phase
	Message string
	Outputs map[string]string
}

// SetNode edits the waiting Suspend nodes that match a field selector, such as
// "displayName=approve". Resuming or stopping by selector is an edit of the phase.
func SetNode(wf *workflow.Workflow, selector string, edit NodeEdit, now time.Time) (*workflow.Workflow, error) {
	if edit.Phase != "" && !edit.Phase.Finished() {
		return nil, fmt.Errorf("phase %q: want Succeeded, Failed or Error", edit.Phase)
	}
	wf = wf.DeepCopy()
	nodes, err := Select(wf.Status.Nodes, selector)
	if err != nil {
		return nil, err
	}
	if nodes = slices.DeleteFunc(nodes, func(n *workflow.Node) bool { return !waiting(n) }); len(nodes) == 0 {
		return nil, fmt.Errorf("no waiting Suspend node matches %q", selector)
	}
	for _, node := range nodes {
		if err := supply(&wf.Status, node, edit.Outputs); err != nil {
			return nil, err
		}
		if edit.Phase != "" {
			node.Phase, node.FinishedAt = edit.Phase, stamp(now)
		}
		if edit.Message != "" {
			node.Message = edit.Message
		}
	}
	return wf, nil
}

func supply(status *workflow.Status, node *workflow.Node, values map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		output := workflow.FindParameter(outputs(node), name)
		if output == nil || !awaited(output) {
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

// setParameter replaces a whole entry, or adds one.
func setParameter(parameters *[]workflow.Parameter, name, value string) {
	parameter := workflow.Parameter{Name: name, Value: new(workflow.Text(value))}
	if existing := workflow.FindParameter(*parameters, name); existing != nil {
		*existing = parameter
	} else {
		*parameters = append(*parameters, parameter)
	}
}

// Select returns the nodes that match a field selector, by name.
func Select(nodes workflow.Nodes, selector string) ([]*workflow.Node, error) {
	if selector == "" {
		return nil, errors.New("a node selector is needed")
	}
	parsed, err := fields.ParseSelector(selector)
	if err != nil {
		return nil, fmt.Errorf("node selector: %w", err)
	}
	return slices.DeleteFunc(sorted(nodes), func(n *workflow.Node) bool { return !parsed.Matches(nodeFields(n)) }), nil
}

func nodeFields(node *workflow.Node) fields.Set {
	set := fields.Set{
		"id": node.ID, "name": node.Name, "displayName": node.DisplayName,
		"templateName": node.TemplateName, "phase": string(node.Phase),
	}
	if ref := node.TemplateRef; ref != nil {
		set["templateRef.name"], set["templateRef.template"] = ref.Name, ref.Template
	}
	if node.Inputs != nil {
		for _, input := range node.Inputs.Parameters {
			if input.Value != nil {
				set["inputs.parameters."+input.Name+".value"] = string(*input.Value)
			}
		}
	}
	return set
}

func sorted(nodes workflow.Nodes) []*workflow.Node {
	list := slices.DeleteFunc(slices.Collect(maps.Values(nodes)), func(n *workflow.Node) bool { return n == nil })
	slices.SortFunc(list, func(a, b *workflow.Node) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// stamp is a time as it will be stored, in whole seconds.
func stamp(now time.Time) metav1.Time { return metav1.NewTime(now.UTC().Truncate(time.Second)) }

func waiting(node *workflow.Node) bool {
	return node.Type == workflow.NodeSuspend && node.Phase == workflow.Running
}

func awaited(output *workflow.Parameter) bool {
	return output.ValueFrom != nil && output.ValueFrom.Supplied != nil
}

func outputs(node *workflow.Node) []workflow.Parameter {
	if node.Outputs == nil {
		return nil
	}
	return node.Outputs.Parameters
}
