package clientedit

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/tiphys-io/tiphys/workflow"
)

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
