package tmpl

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/expr-lang/expr/vm"

	"github.com/tiphys-io/tiphys/workflow"
)

// Eval evaluates an expression. A result that is not a string is rendered as JSON,
// and nil is an *AbsentError.
func Eval(expression string, s Scope) (string, error) {
	p, err := compileFor(expression, s.Env())
	if err != nil {
		return "", err
	}
	return p.text(s, &meter{env: s.Env()})
}

// EvalBool evaluates an expression that must yield a boolean.
func EvalBool(expression string, s Scope) (bool, error) {
	p, err := compileFor(expression, s.Env())
	if err != nil {
		return false, err
	}
	value, err := p.evaluate(s, &meter{env: s.Env()})
	if err != nil {
		return false, err
	}
	result, ok := value.(bool)
	if !ok {
		return false, expressionError(expression, fmt.Errorf("want true or false, got a value of type %T", value))
	}
	return result, nil
}

var errUnknownVariable = errors.New("unknown variable")

func (p *program) text(s Scope, m *meter) (string, error) {
	value, err := p.evaluate(s, m)
	if err != nil {
		return "", err
	}
	text, err := render(value)
	if err == nil && len(text) > workflow.MaxValueSize {
		err = errValueSize
	}
	if err != nil {
		return "", expressionError(p.source, err)
	}
	return text, nil
}

// evaluate returns a value that is not nil and is within the limits.
func (p *program) evaluate(s Scope, m *meter) (any, error) {
	r := &run{scope: s, meter: m, slots: make([]slot, len(p.variables))}
	if err := r.bind(p.variables); err != nil {
		return nil, expressionError(p.source, err)
	}
	machine := vm.VM{MemoryBudget: maxElements}
	value, err := machine.Run(p.code, map[string]any{runName: r})
	if err == nil {
		err = m.pay(value)
	}
	switch {
	case err != nil && r.absent != "":
		return nil, fmt.Errorf("%w: %w", expressionError(p.source, err), &AbsentError{Name: r.absent, Optional: r.optional})
	case err != nil && r.missing != "":
		return nil, fmt.Errorf("%w: %s is not defined", expressionError(p.source, err), r.missing)
	case err != nil:
		return nil, expressionError(p.source, err)
	case value == nil:
		return nil, expressionError(p.source, &AbsentError{Name: cmp.Or(r.absent, r.missing, "its result"), Optional: r.optional})
	}
	return value, nil
}

// A variable is a static path in an expression, such as steps['a-b'].outputs.result.
type variable struct {
	name, parent string
	indexed      bool // followed by a subscript that is not a string literal
	optional     bool // guarded by "?." or "??"
	parsed       bool // given to a function that reads JSON text
	absorbed     bool // only the start of a longer path, or the name of a function
	slot         int
}

func (v *variable) root() string {
	root, _, _ := strings.Cut(v.name, ".")
	return root
}

// A run is one evaluation of a program.
type run struct {
	scope Scope
	meter *meter
	slots []slot
	// The last Absent and Unknown names that were read explain a failure.
	absent, missing string
	// optional is set if absent names an Optional variable.
	optional bool
}

type slot struct {
	text       string
	state      State
	children   []string
	collection map[string]any // built on first use
}

// bind looks up each variable. It asks for children only where they can matter.
func (r *run) bind(variables []*variable) error {
	for i, v := range variables {
		s := r.find(v.name, v.indexed)
		if v.parsed && s.state == Present {
			s.children = nil
		}
		if s.state == Unknown && s.children == nil && !r.exists(v.root()) {
			return fmt.Errorf("%w %s", errUnknownVariable, v.name)
		}
		if err := r.meter.charge(float64(elementWeight * (1 + len(s.children)))); err != nil {
			return err
		}
		r.slots[i] = s
	}
	return nil
}

// find sets children if name is to be read as a collection. Some names are both that and a value.
func (r *run) find(name string, indexed bool) slot {
	var s slot
	s.text, s.state = r.scope.Lookup(name)
	last := name[strings.LastIndexByte(name, '.')+1:]
	if s.state == Unknown || name == "item" {
		s.children = r.scope.Children(name)
	} else if indexed || last == "outputs" || last == "parameters" || last == "labels" || last == "annotations" {
		if children := r.scope.Children(name); len(children) > 0 {
			s.children = children
		}
	}
	return s
}

func (r *run) exists(name string) bool {
	_, state := r.scope.Lookup(name)
	return state != Unknown || r.scope.Children(name) != nil
}

func (r *run) load(v *variable) (any, error) {
	s := &r.slots[v.slot]
	if s.state == Unknown && s.children == nil {
		// As with maps, a missing member is nil but a member of a missing parent is an error.
		if !v.optional && !r.exists(v.parent) {
			return nil, fmt.Errorf("%s is not defined", v.parent)
		}
		r.missing = v.name
		return nil, r.meter.charge(1 << 10)
	}
	return r.value(v.name, s, 0)
}

func (r *run) value(name string, s *slot, depth int) (any, error) {
	switch {
	case s.collection != nil:
		return s.collection, nil
	case s.children != nil:
		return r.collect(name, s, depth)
	case s.state == Present:
		if scope, ok := r.scope.(typed); ok {
			if value, ok := scope.Value(name); ok {
				return value, nil
			}
		}
		return s.text, nil
	case s.state == Absent || s.state == Optional:
		r.absent, r.optional = name, s.state == Optional
	}
	return nil, nil
}

func (r *run) collect(name string, s *slot, depth int) (any, error) {
	if depth > maxValueDepth {
		return nil, errDepth
	}
	s.collection = make(map[string]any, len(s.children))
	for _, child := range s.children {
		path := name + "." + child
		member := r.find(path, false)
		if err := r.meter.charge(float64(4*elementWeight + len(path) + len(member.text))); err != nil {
			return nil, err
		}
		value, err := r.value(path, &member, depth+1)
		if err != nil {
			return nil, err
		}
		s.collection[child] = value
	}
	return s.collection, nil
}
