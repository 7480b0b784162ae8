package engine

import (
	"fmt"
	"strings"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// loopVariable returns a field of a member that loops. Its outputs are JSON
// lists over the items that succeeded, in order; the rest describes its group.
func (f *frame) loopVariable(name string, m member, field string, node *workflow.Node) (string, tmpl.State) {
	group := node
	if group == nil && m.group != "" {
		group = f.pass.find(f.call.name + m.group)
	}
	if group == nil || !strings.HasPrefix(field, "outputs.") {
		return f.nodeVariable(m, field, group)
	}
	if value, ok := f.gathered[name]; ok {
		return value, tmpl.Present
	}
	var succeeded []*workflow.Node
	for _, item := range f.pass.itemNodes(group.ID, f.nodeName(m)) {
		if item != nil && item.Outputs != nil && outcome(item) == workflow.Succeeded {
			succeeded = append(succeeded, item)
		}
	}
	var value string
	var err error
	switch parameter, named := strings.CutPrefix(field, "outputs.parameters."); {
	case named:
		value = gatherParameter(succeeded, parameter)
	case field == "outputs.parameters":
		value = gatherParameters(succeeded)
	case field == "outputs.result":
		if value, err = gatherResults(succeeded); err != nil {
			return f.pass.withhold(name, err)
		}
	default:
		return "", tmpl.Absent
	}
	if group.Phase.Settled() {
		lazymap.Set(&f.gathered, name, value)
	}
	return value, tmpl.Present
}

func gatherResults(items []*workflow.Node) (string, error) {
	results := []any{}
	for _, item := range items {
		if item.Outputs.Result == nil {
			continue
		}
		value, err := decodeJSON(*item.Outputs.Result)
		if err != nil {
			return "", fmt.Errorf("the result of %s is %w; gathered results must be, so print a JSON string or use an output parameter", item.DisplayName, err)
		}
		results = append(results, value)
	}
	return marshal(results), nil
}

func gatherParameters(items []*workflow.Node) string {
	all := []map[string]workflow.Text{}
	for _, item := range items {
		values := map[string]workflow.Text{}
		for _, parameter := range item.Outputs.Parameters {
			if parameter.Value != nil {
				values[parameter.Name] = *parameter.Value
			}
		}
		if len(values) > 0 {
			all = append(all, values)
		}
	}
	return marshal(all)
}

// gatherParameter embeds the values as JSON if every one is an object or a list, and else as strings.
func gatherParameter(items []*workflow.Node, name string) string {
	texts := []string{}
	for _, item := range items {
		if value, state := parameterValue(item.Outputs.Parameters, name); state == tmpl.Present {
			texts = append(texts, value)
		}
	}
	documents := make([]any, len(texts))
	for i, text := range texts {
		var err error
		trimmed := strings.TrimSpace(text)
		if !strings.HasPrefix(trimmed, "{") && !strings.HasPrefix(trimmed, "[") {
			return marshal(texts)
		}
		if documents[i], err = decodeJSON(text); err != nil {
			return marshal(texts)
		}
	}
	return marshal(documents)
}
