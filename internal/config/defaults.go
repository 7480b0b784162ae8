package config

import (
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

func readDefaults(r *reading) error {
	raw, err := yaml.YAMLToJSON(r.value)
	if err != nil {
		return err
	}
	defaults, problems, unknown := validate.Decode(raw)
	if problems != nil {
		// Argo takes a bare number or boolean here for the text that a field wants.
		defaults = &workflow.Workflow{}
		if yaml.Unmarshal(r.value, defaults) != nil {
			return problems
		}
	}
	for _, problem := range unknown {
		r.note(problem.Field, problem.Message)
	}
	r.config.WorkflowDefaults = defaults
	return nil
}
