package scope

import (
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// These answer a lookup from a list of parameters or artifacts.

func presentIfSet(value *string) (string, tmpl.State) {
	if value == nil {
		return "", tmpl.Absent
	}
	return *value, tmpl.Present
}

func parameterValue(parameters []workflow.Parameter, name string) (string, tmpl.State) {
	if parameter := workflow.FindParameter(parameters, name); parameter != nil {
		return presentIfSet((*string)(parameter.Value))
	}
	return "", tmpl.Absent
}

func artifactValue(artifacts []workflow.Artifact, name string) (string, tmpl.State) {
	if artifact := workflow.FindArtifact(artifacts, name); artifact != nil && artifact.Kind() != "" {
		return jsontext.Encode(artifact), tmpl.Present
	}
	return "", tmpl.Absent
}

// outputValue looks up "parameters.NAME" or "artifacts.NAME" in outputs, which may be nil.
func outputValue(outputs *workflow.Outputs, key string) (string, tmpl.State) {
	if name, ok := strings.CutPrefix(key, "parameters."); ok && outputs != nil {
		return parameterValue(outputs.Parameters, name)
	}
	if name, ok := strings.CutPrefix(key, "artifacts."); ok && outputs != nil {
		return artifactValue(outputs.Artifacts, name)
	}
	return "", tmpl.Absent
}

func parameterNames(parameters []workflow.Parameter) []string {
	names := make([]string, len(parameters))
	for i := range parameters {
		names[i] = parameters[i].Name
	}
	return names
}

func artifactNames(artifacts []workflow.Artifact) []string {
	names := make([]string, len(artifacts))
	for i := range artifacts {
		names[i] = artifacts[i].Name
	}
	return names
}
