package draft

import (
	"slices"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
)

// SetOutputs stores a node's outputs, which may be nil, and publishes those that have a global name.
func (d *Draft) SetOutputs(id string, outputs *workflow.Outputs) {
	d.Nodes.SetOutputs(id, outputs)
	if outputs != nil {
		d.Publish(outputs)
	}
}

// Publish copies the outputs that have a global name to the workflow's own.
func (d *Draft) Publish(outputs *workflow.Outputs) {
	for _, output := range outputs.Parameters {
		if output.GlobalName == "" || output.Value == nil {
			continue
		}
		global := d.editOutputs()
		global.Parameters = slices.Clone(global.Parameters)
		if existing := workflow.FindParameter(global.Parameters, output.GlobalName); existing != nil {
			existing.Value = output.Value
		} else {
			global.Parameters = append(global.Parameters, workflow.Parameter{Name: output.GlobalName, Value: output.Value})
		}
	}
	for _, output := range outputs.Artifacts {
		if output.GlobalName == "" {
			continue
		}
		global := d.editOutputs()
		replaced := func(a workflow.Artifact) bool { return a.Name == output.GlobalName }
		global.Artifacts = append(slices.DeleteFunc(slices.Clone(global.Artifacts), replaced),
			workflow.Artifact{Name: output.GlobalName, Archive: output.Archive, ArtifactLocation: output.ArtifactLocation})
	}
}

// editOutputs returns the workflow's outputs, whose lists may then be replaced.
func (d *Draft) editOutputs() *workflow.Outputs {
	d.EditStatus().Outputs = new(ptr.Deref(d.Status.Outputs, workflow.Outputs{}))
	return d.Status.Outputs
}
