package config

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// DefaultsSelector selects the ConfigMap that has a namespace's defaults, under defaultsKey. Both are Argo 4.2's.
const (
	DefaultsSelector = workflow.LabelConfigMapType + "=" + workflow.ConfigMapOfDefaults
	defaultsKey      = "workflowDefaults"
)

func readDefaults(r *reading) error {
	defaults, unknown, err := decodeDefaults(r.value)
	for _, problem := range unknown {
		r.note(problem.Field, problem.Message)
	}
	r.config.WorkflowDefaults = defaults
	return err
}

func decodeDefaults(text []byte) (defaults *workflow.Workflow, unknown validate.Problems, err error) {
	raw, err := yaml.YAMLToJSON(text)
	if err != nil {
		return nil, nil, err
	}
	defaults, problems, unknown := validate.Decode(raw)
	if problems != nil {
		// Argo takes a bare number or boolean here for the text that a field wants.
		defaults = &workflow.Workflow{}
		if yaml.Unmarshal(text, defaults) != nil {
			return nil, nil, problems
		}
	}
	return defaults, unknown, nil
}

// DefaultsWith returns the defaults of the workflows of a namespace, given its ConfigMaps that DefaultsSelector
// selects. They are nil if neither it nor the controller has any. An error names the ConfigMap at fault.
func (c *Config) DefaultsWith(configMaps []*corev1.ConfigMap) (*workflow.Workflow, error) {
	if len(configMaps) == 0 {
		return c.WorkflowDefaults, nil
	}
	if len(configMaps) > 1 {
		var names []string
		for _, configMap := range configMaps {
			names = append(names, configMap.Name)
		}
		slices.Sort(names)
		return nil, fmt.Errorf("a namespace may have one ConfigMap with the label %s, and this has %d: %.500s",
			DefaultsSelector, len(names), strings.Join(names, ", "))
	}
	name := configMaps[0].Name
	text, ok := configMaps[0].Data[defaultsKey]
	if !ok {
		return nil, fmt.Errorf("the namespace's defaults in ConfigMap %q: there is no key %s", name, defaultsKey)
	}
	defaults, unknown, err := decodeDefaults([]byte(text))
	if unknown != nil {
		err = unknown
	}
	if err == nil {
		defaults, err = validate.NamespaceDefaults(defaults, c.WorkflowDefaults, c.WorkflowRestrictions.TemplateReferencing)
	}
	if err != nil {
		return nil, fmt.Errorf("the namespace's defaults in ConfigMap %q: %w", name, err)
	}
	return defaults, nil
}
