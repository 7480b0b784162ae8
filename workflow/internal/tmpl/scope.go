// Package tmpl substitutes {{variables}} and {{=expressions}} into text, and evaluates
// "when" conditions. Its input is untrusted, so every call ends within the bounds in
// limits.go. It does not know which variables exist: a Scope does.
package tmpl

import (
	"slices"
	"strings"
)

// State says what a Scope knows of a name.
type State int

const (
	// Unknown is not a variable of this scope. A tag that names it stays as text.
	Unknown State = iota
	// Absent is a variable with no value, such as the output of a skipped step.
	// It is an error in a plain tag and nil in an expression.
	Absent
	// Present is a variable with a value.
	Present
	// Optional is like Absent, except that a tag which needs the value stays as text.
	Optional
)

// Scope supplies variables.
type Scope interface {
	// Lookup resolves a dotted name, such as "steps.a-b.outputs.result".
	Lookup(name string) (string, State)
	// Children returns the next segments below a collection, such as "inputs.parameters".
	// It returns nil for anything else; a collection with no members is empty but not nil.
	Children(prefix string) []string
	// Env is charged for all that is done in the scope. It may be nil.
	Env() *Env
}

// typed is a Scope in which some variables are not text to an expression, but numbers or times.
type typed interface {
	// Value is asked only about a variable that is Present.
	Value(name string) (value any, ok bool)
}

// Vars is a Scope in which every name is Present or Unknown.
type Vars map[string]string

// Lookup implements Scope.
func (v Vars) Lookup(name string) (string, State) {
	if value, ok := v[name]; ok {
		return value, Present
	}
	return "", Unknown
}

// Children implements Scope.
func (v Vars) Children(prefix string) []string {
	// The keys of labels and annotations hold dots of their own.
	dotted := prefix == "workflow.labels" || prefix == "workflow.annotations"
	prefix += "."
	var children []string
	for name := range v {
		child, ok := strings.CutPrefix(name, prefix)
		if !ok {
			continue
		}
		if !dotted {
			child, _, _ = strings.Cut(child, ".")
		}
		children = append(children, child)
	}
	slices.Sort(children)
	return slices.Compact(children)
}

// Env implements Scope.
func (Vars) Env() *Env { return nil }

// AbsentError reports that a value was needed from a variable that has none.
type AbsentError struct {
	Name string
	// Optional says that the variable's state was Optional.
	Optional bool
}

func (e *AbsentError) Error() string { return e.Name + " has no value" }
