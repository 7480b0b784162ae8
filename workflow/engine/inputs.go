package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// bind gives each of the template's inputs its value. From then on the node's
// stored inputs are the truth, so no expression is evaluated twice.
func (p *pass) bind(s *templateScope) error {
	if len(s.template.Inputs.Parameters)+len(s.template.Inputs.Artifacts) == 0 {
		return nil
	}
	arguments, callerScope := s.call.arguments(), overlay{s.call.scope, locals{s}}
	if err := p.bindParameters(s, arguments.Parameters, callerScope); err != nil {
		return err
	}
	return p.bindArtifacts(s, arguments.Artifacts, callerScope)
}

func (p *pass) bindParameters(s *templateScope, arguments []workflow.Parameter, callerScope tmpl.Scope) error {
	declared := s.template.Inputs.Parameters
	inputs := slices.Clone(declared)
	for i := range inputs {
		inputs[i].Value = nil
	}
	s.inputs = &workflow.Arguments{Parameters: inputs}

	// Arguments come first, since the inputs that fall back may refer to them.
	for i := range inputs {
		if argument := workflow.FindParameter(arguments, inputs[i].Name); argument != nil {
			value, err := p.valueOf(argument, callerScope)
			switch {
			case err == nil:
				inputs[i].Value = new(workflow.Text(bindLate(value, s)))
			case !p.mayOmit(argument, &declared[i], err):
				return fmt.Errorf("argument %q: %w", argument.Name, err)
			}
		}
	}
	for i := range inputs {
		if inputs[i].Value == nil {
			value, err := p.ownValue(&declared[i], s)
			if err != nil {
				return fmt.Errorf("inputs.parameters.%s: %w", inputs[i].Name, err)
			}
			inputs[i].Value = new(workflow.Text(value))
		}
		if enum := inputs[i].Enum; len(enum) > 0 && s.template.Suspend != nil {
			// A person picks from these, so they are shown as they will read.
			if expanded, err := tmpl.ExpandAll(&enum, s); err == nil {
				inputs[i].Enum = *expanded
			}
		}
	}
	return nil
}

// rebind refreshes the inputs of a node that a client's retry has reopened, perhaps with new parameters.
func (p *pass) rebind(s *templateScope) {
	stored := s.inputs
	if p.bind(s) != nil {
		s.inputs = stored
		return
	}
	s.node = p.edit(s.node.ID)
	s.node.Inputs = s.inputs
	if status := s.node.Memoization; status != nil && !status.Hit && s.template.Memoize != nil {
		if key, _, err := memoKey(s); err != nil || key != (MemoKey{Cache: status.CacheName, Key: status.Key}) {
			s.node.Memoization = nil // its outputs may come of both sets of inputs, and so belong under neither key
		}
	}
}

// mayOmit reports whether an argument that has no value gives way to the input's own.
// One that has other text around the missing variable does not.
func (p *pass) mayOmit(argument, input *workflow.Parameter, err error) bool {
	if argument.Value != nil {
		if _, whole := tmpl.WholeTag(string(*argument.Value)); !whole {
			return false
		}
	}
	return p.defaultApplies(err) && (input.Default != nil || input.Value != nil || input.ValueFrom != nil)
}

// ownValue is the value of an input that was given no argument.
func (p *pass) ownValue(input *workflow.Parameter, s *templateScope) (string, error) {
	value, err := p.valueOf(input, s)
	switch {
	case err == nil:
		return value, nil
	case input.Default != nil && p.defaultApplies(err):
		return tmpl.Expand(string(*input.Default), s)
	case errors.Is(err, errNoValue) && input.ValueFrom == nil:
		return "", errors.New("no argument was given and there is no default")
	}
	return "", err
}

// bindLate fills in the two tags that callers hand down through other templates
// because only the last one can know them. Nothing else in a value is ever
// expanded again: it may be a step's output, which is data.
func bindLate(value string, s *templateScope) string {
	if !strings.Contains(value, "{{") {
		return value
	}
	for _, name := range []string{"pod.name", "retries"} {
		if local, state := (locals{s}).Lookup(name); state == tmpl.Present {
			value = strings.ReplaceAll(value, "{{"+name+"}}", local)
		}
	}
	return value
}

// workflowArguments passes each of the workflow's arguments on under its own name.
func (p *pass) workflowArguments() workflow.Arguments {
	arguments := make([]workflow.Parameter, len(p.wf.Spec.Arguments.Parameters))
	for i, parameter := range p.wf.Spec.Arguments.Parameters {
		arguments[i] = workflow.Parameter{
			Name:      parameter.Name,
			ValueFrom: &workflow.ValueFrom{Parameter: "workflow.parameters." + parameter.Name},
		}
	}
	return workflow.Arguments{Parameters: arguments, Artifacts: p.wf.Spec.Arguments.Artifacts}
}
