package scope

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Bind gives each of the template's inputs its value, and returns them for the node to store, or nil if there
// are none. From then on the stored inputs are the truth, so no expression is evaluated twice.
func (in *Invocation) Bind() (*workflow.Arguments, error) {
	if len(in.Template.Inputs.Parameters)+len(in.Template.Inputs.Artifacts) == 0 {
		return in.Node.Inputs, nil
	}
	b := &binder{Invocation: in, callerScope: Overlay{in.Caller.Scope, locals{in}}}
	arguments := b.arguments()
	if err := b.bindParameters(arguments.Parameters); err != nil {
		return nil, err
	}
	if err := b.bindArtifacts(arguments.Artifacts); err != nil {
		return nil, err
	}
	return new(in.Inputs), nil
}

// binder is also the scope of the inputs that were given no argument. They may
// refer to each other in any order, so each is computed when it is first needed.
type binder struct {
	*Invocation
	callerScope tmpl.Scope
	// begun has the indexes of those inputs that are computed, or being so.
	begun map[int]bool
	// err is their first failure, which is the cause of any others.
	err error
}

func (b *binder) Lookup(name string) (string, tmpl.State) {
	if key, ok := strings.CutPrefix(name, "inputs.parameters."); ok {
		if i := slices.IndexFunc(b.Inputs.Parameters, func(p workflow.Parameter) bool { return p.Name == key }); i >= 0 {
			b.bindOwnValue(i)
		}
	}
	return b.Invocation.Lookup(name)
}

// arguments returns a copy of the caller's, whose names hold no tags.
func (b *binder) arguments() workflow.Arguments {
	var arguments workflow.Arguments
	if b.Caller.Arguments != nil {
		arguments = *b.Caller.Arguments
	} else {
		arguments = b.values.Globals.asArguments()
	}
	arguments.Parameters = slices.Clone(arguments.Parameters)
	for i := range arguments.Parameters {
		arguments.Parameters[i].Name = tmpl.ExpandOrKeep(arguments.Parameters[i].Name, b.callerScope)
	}
	arguments.Artifacts = slices.Clone(arguments.Artifacts)
	for i := range arguments.Artifacts {
		arguments.Artifacts[i].Name = tmpl.ExpandOrKeep(arguments.Artifacts[i].Name, b.callerScope)
	}
	return arguments
}

func (b *binder) bindParameters(arguments []workflow.Parameter) error {
	declared := b.Template.Inputs.Parameters
	inputs := slices.Clone(declared)
	for i := range inputs {
		inputs[i].Value = nil
	}
	b.Inputs = workflow.Arguments{Parameters: inputs}

	// Arguments come first, since the inputs that have none may refer to them.
	for i := range inputs {
		argument := workflow.FindParameter(arguments, inputs[i].Name)
		if argument == nil {
			continue
		}
		value, given, err := b.argumentValue(argument, &declared[i])
		if err != nil {
			return fmt.Errorf("argument %q: %w", argument.Name, err)
		}
		if given {
			inputs[i].Value = new(workflow.Text(locals{b.Invocation}.fillIn(value)))
		}
	}
	for i := range inputs {
		b.bindOwnValue(i)
		if b.err != nil {
			return b.err
		}
	}
	if b.Template.Suspend != nil {
		b.expandChoices()
	}
	return nil
}

// argumentValue computes an argument. One that has no value gives way to the
// input's own, unless it has other text around the missing variable.
func (b *binder) argumentValue(argument, input *workflow.Parameter) (value string, given bool, err error) {
	mayGiveWay := input.Default != nil || input.Value != nil || input.ValueFrom != nil
	if mayGiveWay && argument.Value != nil {
		if isOptionalTag(string(*argument.Value), b.callerScope) {
			return "", false, nil
		}
		_, mayGiveWay = tmpl.WholeTag(string(*argument.Value))
	}
	value, err = b.values.Parameter(argument, b.callerScope)
	switch {
	case err == nil || !b.values.defaultApplies(err):
	case mayGiveWay:
		return "", false, nil
	case b.Caller.InHook && b.Caller.Step == nil:
		// As under Argo, an output parameter that the hook's own step did not write is empty.
		value, err = b.values.Parameter(argument, Blanks{b.callerScope})
	case b.values.Globals.ofMetaflow() && memberOutput.MatchString(absentName(err)):
		// Where branches join, Metaflow names the output of each, and takes a tag that is left for a branch that did not run.
		value, err = b.values.Parameter(argument, b.values.Lenient(b.callerScope, ""))
	}
	return value, err == nil, err
}

func (b *binder) bindOwnValue(i int) {
	input := &b.Inputs.Parameters[i]
	if input.Value != nil || b.begun[i] {
		return
	}
	lazymap.Set(&b.begun, i, true)
	declared := &b.Template.Inputs.Parameters[i]
	value, err := b.ownValue(declared, b)
	if strings.HasPrefix(absentName(err), "workflow.parameters.") && b.values.defaultApplies(err) {
		// A shared template may fall back on a parameter that only some workflows have. The validator warns of it.
		value, err = b.ownValue(declared, b.values.Lenient(b, "inputs."))
	}
	if err == nil {
		input.Value = new(workflow.Text(value))
	} else if b.err == nil {
		b.err = fmt.Errorf("inputs.parameters.%s: %w", input.Name, err)
	}
}

// ownValue is the value of an input that was given no argument.
func (b *binder) ownValue(input *workflow.Parameter, scope tmpl.Scope) (string, error) {
	if from := input.ValueFrom; input.Value != nil && from != nil && from.ConfigMapKeyRef != nil {
		input = &workflow.Parameter{ValueFrom: from, Default: input.Value} // as under Argo, the ConfigMap comes first
	}
	value, err := b.values.Parameter(input, scope)
	switch {
	case err == nil:
		return value, nil
	case input.Default != nil && b.values.defaultApplies(err):
		return tmpl.Expand(string(*input.Default), scope)
	case errors.Is(err, ErrNoValue) && input.ValueFrom == nil:
		return "", errors.New("no argument was given and there is no default")
	}
	return "", err
}

// expandChoices expands what a person is shown of a suspend template's inputs.
func (b *binder) expandChoices() {
	for i := range b.Inputs.Parameters {
		input := &b.Inputs.Parameters[i]
		written := &workflow.Parameter{Enum: input.Enum, Default: input.Default, Description: input.Description}
		if shown, err := tmpl.ExpandAll(written, b.Invocation); err == nil {
			input.Enum, input.Default, input.Description = shown.Enum, shown.Default, shown.Description
		}
	}
}

func (b *binder) bindArtifacts(arguments []workflow.Artifact) error {
	for i := range arguments {
		if b.Caller.InHook { // a hook runs even if an artifact was never produced
			_, err := b.values.artifact(&arguments[i], b.callerScope)
			arguments[i].Optional = arguments[i].Optional || err != nil && b.values.defaultApplies(err)
		}
	}
	for _, declared := range b.Template.Inputs.Artifacts {
		input, err := b.bindArtifact(&declared, workflow.FindArtifact(arguments, declared.Name))
		if err != nil {
			return fmt.Errorf("inputs.artifacts.%s: %w", declared.Name, err)
		}
		b.Inputs.Artifacts = append(b.Inputs.Artifacts, input)
	}
	return nil
}

// bindArtifact gives an input its location from the argument, which may be nil, or else its own. An optional one may get none.
func (b *binder) bindArtifact(declared, argument *workflow.Artifact) (workflow.Artifact, error) {
	input := workflow.Artifact{Name: declared.Name, Optional: declared.Optional}
	input.Mode, input.RecurseMode = declared.Mode, declared.RecurseMode
	var source *workflow.Artifact
	err := fmt.Errorf("%w: no argument was given", ErrNoValue)
	if argument != nil {
		source, err = b.values.artifact(argument, b.callerScope)
		input.Optional = input.Optional || argument.Optional
	}
	if err != nil && hasSource(declared) && b.values.defaultApplies(err) {
		source, err = b.values.artifact(declared, b.Invocation)
	}
	if err == nil {
		input.ArtifactLocation = source.ArtifactLocation
		input.Archive = cmp.Or(declared.Archive, source.Archive)
	} else if !input.Optional || !b.values.defaultApplies(err) {
		return input, err
	}
	input.Path, err = tmpl.Expand(declared.Path, b.Invocation)
	if err != nil {
		return input, err
	}
	return input, CheckPath(declared.Path, input.Path)
}
