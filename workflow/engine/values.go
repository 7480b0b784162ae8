package engine

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// errBlocked means that a fact is missing and has been asked for.
var errBlocked = errors.New("waiting for the cluster to be read")

// ask adds to one of the lists in Needs, and returns errBlocked.
func ask[T comparable](p *pass, list *[]T, need T) error {
	if !slices.Contains(*list, need) {
		*list = append(*list, need)
	}
	p.waiting = true
	return errBlocked
}

// errNoValue means that a parameter's source has nothing for it, so that a default may apply.
var errNoValue = errors.New("no value")

const globalOutputs = "workflow.outputs."

// absentName returns the variable whose lack of a value caused err, or "".
func absentName(err error) string {
	if absent, ok := errors.AsType[*tmpl.AbsentError](err); ok {
		return absent.Name
	}
	return ""
}

// mustWait tells "late" from "never". Only a fact that was asked for, or a global
// output while other work is under way, can still arrive. Every other variable
// belongs to a node that has settled.
func (p *pass) mustWait(err error) bool {
	name := absentName(err)
	if errors.Is(err, errBlocked) || errors.Is(p.withheld[name], errBlocked) {
		return true
	}
	if absent, ok := errors.AsType[*tmpl.AbsentError](err); ok && absent.Optional {
		return false
	}
	if strings.HasPrefix(name, globalOutputs) && !p.impatient {
		p.late = true
		return true
	}
	return false
}

// withhold notes why a variable has no value. No default hides such a reason.
func (p *pass) withhold(name string, reason error) (string, tmpl.State) {
	lazymap.Set(&p.withheld, name, reason)
	return "", tmpl.Absent
}

// absentOutputHint follows the error for a variable that memberOutput matches. "absent optional" is Argo's term.
const absentOutputHint = ": it is an absent optional, as its step was skipped, omitted or did not write it, and it has no default"

var memberOutput = regexp.MustCompile(`^(steps|tasks)\.[^.]+\.outputs\.(result$|parameters\.)`)

// explain words an error for a node's message.
func (p *pass) explain(err error) string {
	name := absentName(err)
	if reason := p.withheld[name]; reason != nil {
		return clip(fmt.Sprintf("%v: %v", err, reason))
	}
	if memberOutput.MatchString(name) {
		return clip(err.Error() + absentOutputHint)
	}
	return clip(err.Error())
}

// defaultApplies reports whether err says only that a value does not exist and never will.
func (p *pass) defaultApplies(err error) bool {
	name := absentName(err)
	return !p.mustWait(err) && p.withheld[name] == nil && (name != "" || errors.Is(err, errNoValue))
}

// valueOf computes a parameter from its value or its valueFrom.
func (p *pass) valueOf(parameter *workflow.Parameter, scope tmpl.Scope) (string, error) {
	if parameter.Value != nil {
		return tmpl.Expand(string(*parameter.Value), scope)
	}
	from := parameter.ValueFrom
	if from == nil {
		return "", errNoValue
	}
	value, err := p.valueFrom(from, scope)
	if err != nil && from.Default != nil && (p.defaultApplies(err) || from.Expression != "" && !p.mustWait(err)) {
		return tmpl.Expand(string(*from.Default), scope)
	}
	return value, err
}

func (p *pass) valueFrom(from *workflow.ValueFrom, scope tmpl.Scope) (string, error) {
	switch {
	case from.Expression != "":
		return evaluate(from.Expression, scope)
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
		value, err := p.configMapValue(ref)
		if err != nil {
			return "", err
		}
		return expandLeniently(value, p.globals), nil
	}
	return "", errNoValue
}

func (p *pass) configMapValue(ref *corev1.ConfigMapKeySelector) (string, error) {
	if p.rehearsing() {
		p.mapsRead[ref.Name] = true
	}
	fact, known := p.in.Facts.ConfigMaps[ref.Name]
	switch {
	case !known:
		if err := ask(p, &p.needs.ConfigMaps, ref.Name); !p.rehearsing() {
			return "", err
		}
		return "", nil // a rehearsal goes on with a blank, to find the rest
	case fact.Err != nil:
		return "", fmt.Errorf("reading ConfigMap %q: %w", ref.Name, fact.Err)
	case fact.Object == nil:
		return "", fmt.Errorf("%w: ConfigMap %q does not exist", errNoValue, ref.Name)
	case fact.Object.Labels[workflow.LabelConfigMapType] != workflow.ConfigMapOfParameters:
		// The label is the map's owner's consent: the controller reads it with its own rights.
		return "", fmt.Errorf("%w: ConfigMap %q lacks the label %s=Parameter", errNoValue, ref.Name, workflow.LabelConfigMapType)
	}
	value, found := fact.Object.Data[ref.Key]
	if !found {
		return "", fmt.Errorf("%w: ConfigMap %q has no key %q", errNoValue, ref.Name, ref.Key)
	}
	return value, nil
}

// evaluate runs an expression field, which may itself hold tags.
func evaluate(expression string, scope tmpl.Scope) (string, error) {
	expression, err := tmpl.Expand(expression, scope)
	if err != nil {
		return "", err
	}
	return tmpl.Eval(expression, scope)
}

// holds runs an expression field that must yield a boolean.
func holds(expression string, scope tmpl.Scope) (bool, error) {
	expression, err := tmpl.Expand(expression, scope)
	if err != nil {
		return false, err
	}
	return tmpl.EvalBool(expression, scope)
}

// expandLeniently is for text that may or may not be meant as a template.
func expandLeniently(text string, scope tmpl.Scope) string {
	if expanded, err := tmpl.Expand(text, scope); err == nil {
		return expanded
	}
	return text
}
