// Package scope gives the variables in tags and expressions their values, and binds a template's inputs.
// The validator knows the same variables by package variable.
package scope

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// ErrNoValue means that a parameter's or an artifact's source has nothing for it, so that a default may apply.
var ErrNoValue = errors.New("no value")

// GlobalOutputs begins the variables that any node may yet give a value.
const GlobalOutputs = "workflow.outputs."

// Resolver computes parameters and artifacts, and tells a value that is late from one that will never come.
type Resolver struct {
	Globals *Globals
	// FailOnMissingGlobals is for when nothing is left that could produce a global output.
	FailOnMissingGlobals bool

	sources Sources
	// failures says why a variable that should have a value has none. No default hides such a reason.
	failures map[string]error
}

// NewResolver returns one that charges all its tags and expressions to env.
func NewResolver(wf *draft.Draft, sources Sources, env *tmpl.Env) *Resolver {
	r := &Resolver{sources: sources}
	r.Globals = &Globals{wf: wf, values: r, env: env}
	return r
}

// absentName returns the variable whose lack of a value caused err, or "".
func absentName(err error) string {
	if absent, ok := errors.AsType[*tmpl.AbsentError](err); ok {
		return absent.Name
	}
	return ""
}

// WaitFor returns what could make an error go away: a fact that was asked for, or a global
// output. Every other variable belongs to a node that has settled, and so will never come.
func (r *Resolver) WaitFor(err error) wait.For {
	absent, isAbsent := errors.AsType[*tmpl.AbsentError](err)
	switch {
	case errors.Is(err, facts.ErrPending) || isAbsent && errors.Is(r.failures[absent.Name], facts.ErrPending):
		return wait.On(wait.Lookup)
	case isAbsent && !absent.Optional && strings.HasPrefix(absent.Name, GlobalOutputs) && !r.FailOnMissingGlobals:
		return wait.On(wait.GlobalOutput)
	}
	return wait.For{}
}

// defaultApplies reports whether err says only that a value does not exist and never will.
func (r *Resolver) defaultApplies(err error) bool {
	name := absentName(err)
	return !r.WaitFor(err).Any() && r.failures[name] == nil && (name != "" || errors.Is(err, ErrNoValue))
}

// failed answers the lookup of a variable that could not be computed, and keeps the cause for Explain.
func (r *Resolver) failed(name string, cause error) (string, tmpl.State) {
	lazymap.Set(&r.failures, name, cause)
	return "", tmpl.Absent
}

// absentOutputHint follows the error for a variable that memberOutput matches. "absent optional" is Argo's term.
const absentOutputHint = ": it is an absent optional, as its step was skipped, omitted or did not write it, and it has no default"

var memberOutput = regexp.MustCompile(`^(steps|tasks)\.[^.]+\.outputs\.(result$|parameters\.)`)

// Explain words an error for a node's message.
func (r *Resolver) Explain(err error) string {
	message := err.Error()
	if name := absentName(err); r.failures[name] != nil {
		message += ": " + r.failures[name].Error()
	} else if memberOutput.MatchString(name) {
		message += absentOutputHint
	}
	return reason.Clip(message)
}

// Parameter computes a parameter from its value or its valueFrom.
func (r *Resolver) Parameter(parameter *workflow.Parameter, scope tmpl.Scope) (string, error) {
	if parameter.Value != nil {
		return tmpl.Expand(string(*parameter.Value), scope)
	}
	from := parameter.ValueFrom
	if from == nil {
		return "", ErrNoValue
	}
	value, err := r.valueFrom(from, scope)
	if err != nil && from.Default != nil && (r.defaultApplies(err) || from.Expression != "" && !r.WaitFor(err).Any()) {
		return tmpl.Expand(string(*from.Default), scope)
	}
	return value, err
}

func (r *Resolver) valueFrom(from *workflow.ValueFrom, scope tmpl.Scope) (string, error) {
	switch {
	case from.Expression != "":
		expression, err := tmpl.Expand(from.Expression, scope)
		if err != nil {
			return "", err
		}
		return tmpl.Eval(expression, scope)
	case from.Parameter != "":
		tagged, _ := tmpl.WholeTag(from.Parameter)
		name := cmp.Or(tagged, from.Parameter) // a variable's name needs no braces here
		switch value, state := scope.Lookup(name); state {
		case tmpl.Present:
			return value, nil
		case tmpl.Absent, tmpl.Optional:
			return "", &tmpl.AbsentError{Name: name, Optional: state == tmpl.Optional}
		}
		return tmpl.Expand(from.Parameter, scope)
	case from.ConfigMapKeyRef != nil:
		ref, err := tmpl.ExpandAll(from.ConfigMapKeyRef, scope)
		if err != nil {
			return "", err
		}
		value, err := r.sources.ConfigMapValue(ref)
		return tmpl.ExpandOrKeep(value, r.Globals), err
	}
	return "", ErrNoValue
}

// Outputs computes the outputs of a template that has no pod. It returns nil if that declares none.
func (r *Resolver) Outputs(declared *workflow.Outputs, scope tmpl.Scope) (*workflow.Outputs, error) {
	if len(declared.Parameters)+len(declared.Artifacts) == 0 {
		return nil, nil
	}
	artifacts, err := r.outputArtifacts(declared.Artifacts, scope)
	if err != nil {
		return nil, err
	}
	outputs := &workflow.Outputs{Artifacts: artifacts}
	for _, parameter := range declared.Parameters {
		value, err := r.Parameter(&parameter, scope)
		if err != nil {
			return nil, fmt.Errorf("outputs.parameters.%s: %w", parameter.Name, err)
		}
		outputs.Parameters = append(outputs.Parameters, NewOutput(&parameter, &value, scope))
	}
	return outputs, nil
}

// NewOutput returns an output parameter as a node records it. The value may be nil.
func NewOutput(declared *workflow.Parameter, value *string, scope tmpl.Scope) workflow.Parameter {
	return workflow.Parameter{
		Name:       tmpl.ExpandOrKeep(declared.Name, scope),
		Value:      (*workflow.Text)(value),
		GlobalName: tmpl.ExpandOrKeep(declared.GlobalName, scope),
	}
}
