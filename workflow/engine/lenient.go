package engine

import (
	"errors"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// A hook or an exit handler is how people learn of a failure, so a value that was never produced does not stop it.
// The tag stays as text, as under Argo: an empty value would make "rm -r /data/{{...}}" delete everything.

// makeOptional turns the state of a variable that has no value, and is not being fetched, into tmpl.Optional.
func (p *pass) makeOptional(name string, state tmpl.State) tmpl.State {
	if state == tmpl.Absent && !errors.Is(p.withheld[name], errBlocked) {
		return tmpl.Optional
	}
	return state
}

// lenient is a scope in which a tag with no value stays as text.
type lenient struct {
	tmpl.Scope
	pass *pass
	// except, if set, is the prefix of the variables that stay Absent.
	except string
}

func (l lenient) Lookup(name string) (string, tmpl.State) {
	value, state := l.Scope.Lookup(name)
	if l.except != "" && strings.HasPrefix(name, l.except) {
		return value, state
	}
	return value, l.pass.makeOptional(name, state)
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

// excuseMissingArtifacts marks as optional the arguments whose artifacts were never produced.
func (p *pass) excuseMissingArtifacts(arguments []workflow.Artifact, scope tmpl.Scope) []workflow.Artifact {
	arguments = slices.Clone(arguments)
	for i := range arguments {
		if _, err := p.source(&arguments[i], scope); err != nil && p.defaultApplies(err) {
			arguments[i].Optional = true
		}
	}
	return arguments
}

// whenWithoutValues decides a condition that does not parse because tags stayed as text, and reports whether that was
// the cause. Each missing value counts as an empty string. If that cannot be compared either, the condition is false.
func whenWithoutValues(c *call, asText string) (text string, proceed, decided bool) {
	text, err := tmpl.Expand(c.step.When, emptyLiterals{c.scope})
	if err != nil || text == asText {
		return "", false, false
	}
	proceed, _ = c.scope.Budget().When(text)
	return text, proceed, true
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
