package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// bind gives each of the template's inputs its value. From then on the node's
// stored inputs are the truth, so no expression is evaluated twice.
func (p *pass) bind(s *templateScope) error {
	if len(s.template.Inputs.Parameters)+len(s.template.Inputs.Artifacts) == 0 {
		return nil
	}
	callerScope := overlay{s.call.scope, locals{s}}
	arguments := withExpandedArgumentNames(s.call.arguments(), callerScope)
	if err := p.bindParameters(s, arguments.Parameters, callerScope); err != nil {
		return err
	}
	if s.call.inHook {
		arguments.Artifacts = p.excuseMissingArtifacts(arguments.Artifacts, callerScope)
	}
	return p.bindArtifacts(s, arguments.Artifacts, callerScope)
}

// withExpandedArgumentNames returns arguments whose names hold no tags.
func withExpandedArgumentNames(arguments workflow.Arguments, scope tmpl.Scope) workflow.Arguments {
	arguments.Parameters, arguments.Artifacts = slices.Clone(arguments.Parameters), slices.Clone(arguments.Artifacts)
	for i := range arguments.Parameters {
		arguments.Parameters[i].Name = expandLeniently(arguments.Parameters[i].Name, scope)
	}
	for i := range arguments.Artifacts {
		arguments.Artifacts[i].Name = expandLeniently(arguments.Artifacts[i].Name, scope)
	}
	return arguments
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
		argument := workflow.FindParameter(arguments, inputs[i].Name)
		if argument == nil {
			continue
		}
		value, given, err := p.argumentValue(argument, &declared[i], s.call, callerScope)
		if err != nil {
			return fmt.Errorf("argument %q: %w", argument.Name, err)
		}
		if given {
			inputs[i].Value = new(workflow.Text(bindLate(value, s)))
		}
	}
	own := &fallbacks{templateScope: s}
	for i := range inputs {
		if own.bind(i); own.err != nil {
			return own.err
		}
	}
	if s.template.Suspend != nil {
		expandChoices(s)
	}
	return nil
}

// argumentValue computes an argument, unless it gives way to the input's own value.
func (p *pass) argumentValue(argument, input *workflow.Parameter, c *call, scope tmpl.Scope) (value string, given bool, err error) {
	if argument.Value != nil && hasOwnValue(input) && isOptionalTag(string(*argument.Value), scope) {
		return "", false, nil
	}
	value, err = p.valueOf(argument, scope)
	switch {
	case err == nil:
	case p.mayOmit(argument, input, err):
		return "", false, nil
	case c.inHook && c.step == nil && p.defaultApplies(err):
		// As under Argo, an output parameter that the hook's own step did not write is empty.
		value, err = p.valueOf(argument, blanks{scope})
	}
	return value, err == nil, err
}

// expandChoices expands what a person is shown of a suspend template's inputs.
func expandChoices(s *templateScope) {
	for i := range s.inputs.Parameters {
		input := &s.inputs.Parameters[i]
		shown, err := tmpl.ExpandAll(&workflow.Parameter{Enum: input.Enum, Default: input.Default, Description: input.Description}, s)
		if err == nil {
			input.Enum, input.Default, input.Description = shown.Enum, shown.Default, shown.Description
		}
	}
}

// fallbacks is the scope of the inputs that were given no argument. They may refer to each other in any order,
// so each is computed when it is first needed.
type fallbacks struct {
	*templateScope
	begun map[int]bool
	// err is the first failure, which is the cause of any others.
	err error
}

func (f *fallbacks) Lookup(name string) (string, tmpl.State) {
	if key, ok := strings.CutPrefix(name, "inputs.parameters."); ok {
		if i := slices.IndexFunc(f.inputs.Parameters, func(p workflow.Parameter) bool { return p.Name == key }); i >= 0 {
			f.bind(i)
		}
	}
	return f.templateScope.Lookup(name)
}

func (f *fallbacks) bind(i int) {
	p, input := f.pass, &f.inputs.Parameters[i]
	if input.Value != nil || f.begun[i] {
		return
	}
	lazymap.Set(&f.begun, i, true)
	declared := &f.template.Inputs.Parameters[i]
	value, err := p.ownValue(declared, f)
	if strings.HasPrefix(absentName(err), "workflow.parameters.") && p.defaultApplies(err) {
		// A shared template may fall back on a parameter that only some workflows have. The validator warns of it.
		value, err = p.ownValue(declared, lenient{Scope: f, pass: p, except: "inputs."})
	}
	if err == nil {
		input.Value = new(workflow.Text(value))
	} else if f.err == nil {
		f.err = fmt.Errorf("inputs.parameters.%s: %w", input.Name, err)
	}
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
	return p.defaultApplies(err) && hasOwnValue(input)
}

func hasOwnValue(input *workflow.Parameter) bool {
	return input.Default != nil || input.Value != nil || input.ValueFrom != nil
}

// ownValue is the value of an input that was given no argument.
func (p *pass) ownValue(input *workflow.Parameter, s tmpl.Scope) (string, error) {
	if from := input.ValueFrom; input.Value != nil && from != nil && from.ConfigMapKeyRef != nil {
		input = &workflow.Parameter{ValueFrom: from, Default: input.Value} // as under Argo, the ConfigMap comes first
	}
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
