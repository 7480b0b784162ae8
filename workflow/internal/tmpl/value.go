package tmpl

import (
	"errors"
	"reflect"
)

// EvalWith evaluates an expression that sees one variable, of any type. The result is not rendered, and may be nil.
func EvalWith(expression, name string, value any, env *Env) (any, error) {
	p, err := compileFor(expression, env)
	if err != nil {
		return nil, err
	}
	result, err := p.evaluate(oneValue{name, value, env}, &meter{env: env})
	if absent, ok := errors.AsType[*AbsentError](err); ok && absent.Name == "its result" {
		return nil, nil
	}
	return result, err
}

// oneValue is a typed Scope with one variable.
type oneValue struct {
	name  string
	value any
	env   *Env
}

func (o oneValue) Lookup(name string) (string, State) {
	if _, found := o.Value(name); found {
		return "", Present
	}
	return "", Unknown
}

func (o oneValue) Value(name string) (any, bool) {
	return memberAt(map[string]any{o.name: o.value}, name)
}

func (o oneValue) Children(string) []string { return nil }
func (o oneValue) Env() *Env                { return o.env }

// memberAt follows a dotted path through maps, whose keys may hold dots of their own.
func memberAt(value any, path string) (any, bool) {
	members := reflect.ValueOf(value)
	if members.Kind() != reflect.Map || !reflect.TypeFor[string]().AssignableTo(members.Type().Key()) {
		return nil, false
	}
	if member := members.MapIndex(reflect.ValueOf(path)); member.IsValid() {
		return member.Interface(), true
	}
	for i := range len(path) {
		if path[i] != '.' {
			continue
		}
		if member := members.MapIndex(reflect.ValueOf(path[:i])); member.IsValid() {
			return memberAt(member.Interface(), path[i+1:])
		}
	}
	return nil, false
}
