package source

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tiphys-io/tiphys/internal/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// kinds are those that users of Argo Workflows write. Argo CD, Events and
// Rollouts share the API group, and their kinds are none of our business.
var kinds = []string{workflow.Kind, "WorkflowTemplate", "ClusterWorkflowTemplate", "CronWorkflow", "WorkflowEventBinding"}

// IsArgo reports whether the document is, or is plainly meant to be, an object
// of Argo Workflows. Workflow says what is wrong with it, if anything.
func (d *Document) IsArgo() bool {
	group, _, _ := strings.Cut(d.APIVersion, "/")
	ourGroup := strings.Contains(group, "argo")
	otherGroup := !ourGroup && strings.Contains(group, ".")
	switch {
	case slices.Contains(kinds, d.Kind) && !otherGroup:
		return true
	case ourGroup && (d.Kind == "" || nearmiss.Closest(d.Kind, slices.Values(kinds)) != ""):
		return true
	}
	spec := child(d.root, "spec")
	return child(spec, "entrypoint") != nil && child(spec, "templates") != nil
}

// Parameter overrides an entry of spec.arguments.parameters.
type Parameter struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// ParseParameters parses the values of -p, each name=value.
func ParseParameters(flags []string) ([]Parameter, error) {
	parameters := make([]Parameter, len(flags))
	for i, flag := range flags {
		name, value, ok := strings.Cut(flag, "=")
		switch {
		case !ok || name == "":
			return nil, fmt.Errorf("-p %q: want name=value", flag)
		case !utf8.ValidString(flag):
			return nil, fmt.Errorf("-p %q: the value is not valid UTF-8", name)
		}
		parameters[i] = Parameter{Name: name, Value: value}
	}
	return parameters, nil
}

// Workflow applies the overrides, then decodes and validates the document. It
// also returns the JSON to submit. An error is of type Problems, in line order.
func (d *Document) Workflow(overrides []Parameter) (*workflow.Workflow, []byte, error) {
	if problems := d.checkType(); problems != nil {
		return nil, nil, d.locate(problems)
	}
	manifest := d.JSON
	if len(overrides) > 0 {
		// This fails only on a value of the wrong type, which Decode reports with its place.
		if edited, err := override(manifest, []string{"spec", "arguments", "parameters"}, overrides); err == nil {
			manifest = edited
		}
	}
	wf, wrong, unknown := validate.Decode(manifest)
	problems := slices.Concat(unknown, wrong)
	if wrong == nil { // else wf is incomplete, and would seem to have more faults
		problems = append(problems, validate.Workflow(wf)...)
	}
	if len(problems) > 0 {
		return nil, nil, d.locate(problems)
	}
	return wf, manifest, nil
}

func (d *Document) checkType() validate.Problems {
	var problem validate.Problem
	switch want := workflow.GroupVersion.String(); {
	case d.Kind == "":
		problem = validate.Problem{Field: "kind", Message: "is required; want " + workflow.Kind}
	case !slices.Contains(kinds, d.Kind):
		problem = validate.Problem{Field: "kind", Message: fmt.Sprintf("%q is not a kind of workflow%s", d.Kind, nearmiss.Hint(d.Kind, slices.Values(kinds)))}
	case d.APIVersion == "":
		problem = validate.Problem{Field: "apiVersion", Message: "is required; want " + want}
	case d.APIVersion != want:
		problem = validate.Problem{Field: "apiVersion", Message: fmt.Sprintf("want %s, not %q", want, d.APIVersion)}
	case d.Kind != workflow.Kind:
		problem = validate.Problem{Field: "kind", Message: d.Kind + " is not supported yet"}
	default:
		return nil
	}
	return validate.Problems{problem}
}

func (d *Document) locate(problems validate.Problems) Problems {
	located := make(Problems, len(problems))
	for i, p := range problems {
		located[i] = Problem{File: d.File, Line: d.LineOf(p.Field), Field: p.Field, Message: p.Message}
	}
	slices.SortStableFunc(located, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return located
}

// override edits the list of parameters at path, and leaves every other value as it is.
func override(raw json.RawMessage, path []string, overrides []Parameter) (json.RawMessage, error) {
	if raw == nil {
		raw = json.RawMessage("null")
	}
	if len(path) == 0 {
		return replaceEntries(raw, overrides)
	}
	var object map[string]json.RawMessage
	err := json.Unmarshal(raw, &object)
	if err != nil {
		return nil, err
	}
	if object == nil {
		object = map[string]json.RawMessage{}
	}
	if object[path[0]], err = override(object[path[0]], path[1:], overrides); err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

func replaceEntries(raw json.RawMessage, overrides []Parameter) (json.RawMessage, error) {
	var entries []json.RawMessage
	if err := json.Unmarshal(raw, &entries); err != nil {
		return nil, err
	}
	for _, parameter := range overrides {
		entry, err := json.Marshal(parameter)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(entries, func(old json.RawMessage) bool {
			var named struct{ Name string }
			return json.Unmarshal(old, &named) == nil && named.Name == parameter.Name
		})
		if i < 0 {
			entries = append(entries, entry)
		} else {
			entries[i] = entry
		}
	}
	return json.Marshal(entries)
}
