package scope

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// loopVariable returns a field of a member that loops. Its parameters and results are JSON lists over the
// items that succeeded, in order, and its artifacts are references to the loop. The rest describes its group.
func (f *Frame) loopVariable(name string, m templates.Member, field string, group *workflow.Node) (string, tmpl.State) {
	if group == nil && f.Template.DAG == nil {
		group = f.nodes.Find(m.GroupName(f.Node.Name))
	}
	if f.noteRead(group) == nil || !strings.HasPrefix(field, "outputs.") {
		return f.nodeVariable(m, field, group)
	}
	if artifact, ok := strings.CutPrefix(field, "outputs.artifacts."); ok {
		return f.loopArtifact(m, group, artifact)
	}
	if value, ok := f.gathered[name]; ok {
		return value, tmpl.Present
	}
	var succeeded []*workflow.Node
	for _, item := range f.nodes.Loop(group.ID, m.NodeName(f.Node.Name)).Items() {
		if gives(item) {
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
		value, err = gatherResults(succeeded)
	default:
		return "", tmpl.Absent
	}
	if err != nil {
		return f.values.failed(name, err)
	}
	if group.Phase.Settled() {
		lazymap.Set(&f.gathered, name, value)
	}
	return value, tmpl.Present
}

// gives reports whether an item, which may be nil, has outputs to gather.
func gives(item *workflow.Node) bool {
	return item != nil && item.Outputs != nil && graph.Outcome(item) == workflow.Succeeded
}

// loopArtifact has no value until the loop has ended. A name with a dot would be a field of an artifact, which a loop's lacks.
func (f *Frame) loopArtifact(m templates.Member, group *workflow.Node, name string) (string, tmpl.State) {
	reference := gathered.Loop{Name: m.NodeName(f.Node.Name), Artifact: name}
	if !group.Phase.Settled() || name == "" || strings.Contains(name, ".") || f.isForeign(m, f.nodes.Loop(group.ID, reference.Name), name) {
		return "", tmpl.Absent
	}
	return jsontext.Encode(workflow.Artifact{Name: name, ArtifactLocation: reference.Location()}), tmpl.Present
}

// isForeign reports whether items have succeeded, and none knows an artifact of that name.
// The validator cannot tell that of a log, or of a template that a tag names, and an empty directory would hide the mistake.
func (f *Frame) isForeign(m templates.Member, loop graph.Loop, name string) (foreign bool) {
	declares := func(target templates.Target) bool {
		template, _ := f.library.Known(f.Resource, target)
		mayBe := func(output workflow.Artifact) bool { return output.Name == name || tmpl.HasTag(output.Name) }
		return template != nil && slices.ContainsFunc(template.Outputs.Artifacts, mayBe)
	}
	target := templates.OfStep(m.Step)
	if declares(target) {
		return false
	}
	for index := range loop.Len() {
		if item := loop.At(index); item != nil && graph.Outcome(item) == workflow.Succeeded {
			if artifactOf(item, name) != nil || declares(target.As(item)) {
				return false
			}
			foreign = true
		}
	}
	return foreign
}

func gatherResults(items []*workflow.Node) (string, error) {
	results := []any{}
	for _, item := range items {
		if item.Outputs.Result == nil {
			continue
		}
		value, err := jsontext.Decode(*item.Outputs.Result)
		if err != nil {
			const advice = "gathered results must be, so print a JSON string or use an output parameter"
			return "", fmt.Errorf("the result of %s is %w; %s", item.DisplayName, err, advice)
		}
		results = append(results, value)
	}
	return jsontext.Encode(results), nil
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
	return jsontext.Encode(all)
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
		trimmed := strings.TrimSpace(text)
		if !strings.HasPrefix(trimmed, "{") && !strings.HasPrefix(trimmed, "[") {
			return jsontext.Encode(texts)
		}
		document, err := jsontext.Decode(text)
		if err != nil {
			return jsontext.Encode(texts)
		}
		documents[i] = document
	}
	return jsontext.Encode(documents)
}
