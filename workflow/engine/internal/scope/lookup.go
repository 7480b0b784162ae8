package scope

import (
	"cmp"
	"errors"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Overlay looks in Top first, and in Base for what Top does not know.
type Overlay struct{ Top, Base tmpl.Scope }

func (o Overlay) Lookup(name string) (string, tmpl.State) {
	if value, state := o.Top.Lookup(name); state != tmpl.Unknown {
		return value, state
	}
	return o.Base.Lookup(name)
}

func (o Overlay) Children(prefix string) []string {
	if children := o.Base.Children(prefix); children != nil {
		return children
	}
	return o.Top.Children(prefix)
}

func (o Overlay) Env() *tmpl.Env { return cmp.Or(o.Base.Env(), o.Top.Env()) }

// Lenient returns a scope in which a tag with no value stays as text, unless its name begins with except.
//
// A hook or an exit handler is how people learn of a failure, so a value that was never produced does not stop it.
// An empty value would not do: it would make "rm -r /data/{{...}}" delete everything.
func (r *Resolver) Lenient(scope tmpl.Scope, except string) tmpl.Scope {
	return lenient{scope, r, except}
}

type lenient struct {
	tmpl.Scope
	values *Resolver
	except string
}

func (l lenient) Lookup(name string) (string, tmpl.State) {
	value, state := l.Scope.Lookup(name)
	if l.except != "" && strings.HasPrefix(name, l.except) {
		return value, state
	}
	return value, l.values.optional(name, state)
}

// optional turns the state of a variable that has no value, and is not being looked up, into tmpl.Optional.
func (r *Resolver) optional(name string, state tmpl.State) tmpl.State {
	if state == tmpl.Absent && !errors.Is(r.failures[name], facts.ErrPending) {
		return tmpl.Optional
	}
	return state
}

// isOptionalTag reports whether text is one tag, whose variable is tmpl.Optional.
func isOptionalTag(text string, scope tmpl.Scope) bool {
	name, whole := tmpl.WholeTag(text)
	if !whole {
		return false
	}
	_, state := scope.Lookup(name)
	return state == tmpl.Optional
}

// Blanks is a scope in which a variable with no value is empty.
type Blanks struct{ tmpl.Scope }

func (b Blanks) Lookup(name string) (string, tmpl.State) {
	value, state := b.Scope.Lookup(name)
	if state == tmpl.Absent && b.Children(name) == nil {
		return "", tmpl.Present
	}
	return value, state
}

// emptyLiterals is a scope in which each tmpl.Optional variable is an empty string in quotes.
type emptyLiterals struct{ tmpl.Scope }

func (e emptyLiterals) Lookup(name string) (string, tmpl.State) {
	value, state := e.Scope.Lookup(name)
	if state == tmpl.Optional {
		return "''", tmpl.Present
	}
	return value, state
}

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
