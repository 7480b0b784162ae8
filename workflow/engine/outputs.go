package engine

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// computeOutputs returns the outputs of a template that has no pod, or nil if it declares none.
func (p *pass) computeOutputs(template *workflow.Template, scope tmpl.Scope) (*workflow.Outputs, error) {
	if len(template.Outputs.Parameters)+len(template.Outputs.Artifacts) == 0 {
		return nil, nil
	}
	// As under Argo, an artifact that names no source is left out.
	sourced := slices.DeleteFunc(slices.Clone(template.Outputs.Artifacts), func(a workflow.Artifact) bool {
		return a.From == "" && a.FromExpression == "" && a.Kind() == ""
	})
	artifacts, err := p.passOn(sourced, scope)
	if err != nil {
		return nil, err
	}
	outputs := &workflow.Outputs{Artifacts: artifacts}
	for _, declared := range template.Outputs.Parameters {
		value, err := p.valueOf(&declared, scope)
		if err != nil {
			return nil, fmt.Errorf("outputs.parameters.%s: %w", declared.Name, err)
		}
		outputs.Parameters = append(outputs.Parameters, newOutput(&declared, &value, scope))
	}
	return outputs, nil
}

func newOutput(declared *workflow.Parameter, value *string, scope tmpl.Scope) workflow.Parameter {
	return workflow.Parameter{
		Name:       expandLeniently(declared.Name, scope),
		Value:      (*workflow.Text)(value),
		GlobalName: expandLeniently(declared.GlobalName, scope),
	}
}

// setOutputs records a node's outputs and publishes those that have a global name.
func (p *pass) setOutputs(id string, outputs *workflow.Outputs) {
	p.edit(id).Outputs = outputs
	if outputs == nil {
		return
	}
	for _, output := range outputs.Parameters {
		if output.Value != nil {
			p.grown += len(*output.Value)
		}
		p.publish(output)
	}
	for _, artifact := range outputs.Artifacts {
		p.publishArtifact(artifact)
	}
}

func (p *pass) publishArtifact(artifact workflow.Artifact) {
	if artifact.GlobalName == "" {
		return
	}
	global := p.editGlobals()
	global.Artifacts = append(
		slices.DeleteFunc(slices.Clone(global.Artifacts), func(a workflow.Artifact) bool { return a.Name == artifact.GlobalName }),
		workflow.Artifact{Name: artifact.GlobalName, Archive: artifact.Archive, ArtifactLocation: artifact.ArtifactLocation})
}

// editGlobals returns the global outputs, whose lists may then be replaced.
func (p *pass) editGlobals() *workflow.Outputs {
	p.wf.Status.Outputs = new(ptr.Deref(p.wf.Status.Outputs, workflow.Outputs{}))
	p.changed(Advanced)
	p.moves++ // a node may have been waiting for them
	return p.wf.Status.Outputs
}

func (p *pass) publish(output workflow.Parameter) {
	if output.GlobalName == "" || output.Value == nil {
		return
	}
	global := p.editGlobals()
	global.Parameters = slices.Clone(global.Parameters)
	if existing := workflow.FindParameter(global.Parameters, output.GlobalName); existing != nil {
		existing.Value = output.Value
	} else {
		global.Parameters = append(global.Parameters, workflow.Parameter{Name: output.GlobalName, Value: output.Value})
	}
}
