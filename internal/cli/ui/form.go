package ui

import (
	"cmp"
	"context"
	"net/url"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// A form is what a person fills in to confirm an action.
type form struct {
	// Context is what they decide on: the inputs of a step that waits.
	Context []field `json:"context,omitempty"`
	Entries []entry `json:"entries,omitempty"`
}

type entry struct {
	Name        string          `json:"name"`
	Value       string          `json:"value"`
	Choices     []workflow.Text `json:"choices,omitempty"`
	Description string          `json:"description,omitempty"`
	// Required is set if there is no value to fall back on. Others are sent only if they were changed.
	Required bool `json:"required,omitempty"`
	// Fixed is set if Value is cut short, so that it cannot be edited.
	Fixed bool `json:"fixed,omitempty"`
}

func entryOf(p *workflow.Parameter, value *workflow.Text) entry {
	text := string(ptr.Deref(value, ""))
	e := entry{Name: p.Name, Value: shorten(text, maxValue), Choices: p.Enum, Description: brief(string(ptr.Deref(p.Description, "")))}
	e.Fixed = e.Value != text
	return e
}

// form answers with the outputs that a waiting step takes, or with no step, the workflow's parameters.
func (s *Server) form(ctx context.Context, query url.Values, out *stream) error {
	wf, node, err := s.readNode(ctx, query)
	switch {
	case err != nil:
		return err
	case query.Get("step") == "":
		out.send(parametersForm(wf))
	case !slices.Contains(clientedit.Waiting(wf), node):
		return errNotWaiting
	default:
		out.send(approvalForm(node))
	}
	return nil
}

func parametersForm(wf *workflow.Workflow) (f form) {
	for _, p := range wf.EffectiveSpec().Arguments.Parameters {
		f.Entries = append(f.Entries, entryOf(&p, cmp.Or(p.Value, p.Default)))
	}
	return f
}

// approvalForm takes what an output lacks from the input of the same name, which is where Argo's users put it.
func approvalForm(node *workflow.Node) (f form) {
	var inputs []workflow.Parameter
	if node.Inputs != nil {
		inputs = slices.Clone(node.Inputs.Parameters)
	}
	for _, output := range clientedit.UnsuppliedOutputs(node) {
		input := *cmp.Or(workflow.FindParameter(inputs, output.Name), &workflow.Parameter{})
		output.Description = cmp.Or(output.Description, input.Description)
		e := entryOf(&output, cmp.Or(output.ValueFrom.Default, input.Value, input.Default))
		e.Required = output.ValueFrom.Default == nil
		if e.Required && e.Fixed { // It would be sent as it is shown.
			e.Value, e.Fixed = "", false
		}
		inputs = slices.DeleteFunc(inputs, func(p workflow.Parameter) bool { return p.Name == output.Name })
		f.Entries = append(f.Entries, e)
	}
	f.Context = values(inputs, nil)
	return f
}
