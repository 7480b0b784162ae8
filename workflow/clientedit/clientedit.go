// Package clientedit makes the edits that clients make to a workflow: approve,
// reject, retry and resubmit, with the effects that Argo's CLI has.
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

// setParameter replaces a whole entry, or adds one.
func setParameter(parameters *[]workflow.Parameter, name, value string) {
	parameter := workflow.Parameter{Name: name, Value: new(workflow.Text(value))}
	if existing := workflow.FindParameter(*parameters, name); existing != nil {
		*existing = parameter
	} else {
		*parameters = append(*parameters, parameter)
	}
}

func sorted(nodes workflow.Nodes) []*workflow.Node {
	list := slices.DeleteFunc(slices.Collect(maps.Values(nodes)), func(n *workflow.Node) bool { return n == nil })
	slices.SortFunc(list, func(a, b *workflow.Node) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// storedTime rounds a time down to whole seconds, as the API server does.
func storedTime(now time.Time) metav1.Time { return metav1.NewTime(now.UTC().Truncate(time.Second)) }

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
