package tmpl

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// ExpandAll expands every string and map key in v, but not bytes, raw JSON, quantities or
// times. It never changes v: the result shares what needed no change, and may be v itself.
//
// In a container's command, args and env values it escapes the "$$" of substituted values,
// so expand a container only once.
func ExpandAll[T any](v *T, s Scope) (*T, error) {
	e := newExpander(s)
	w := walker{visit: e.field}
	out, err := w.start(v)
	if err != nil {
		if path := w.path(); path != "" {
			err = fmt.Errorf("%s: %w", path, err)
		}
		return nil, err
	}
	if !out.IsValid() {
		return v, nil
	}
	return out.Interface().(*T), nil
}

// Strings calls visit, in a stable order, for each string that ExpandAll would look at and
// that holds "{{". A path looks like "container.args[0]".
func Strings[T any](v *T, visit func(path, text string)) {
	var w walker
	w.visit = func(text string, _ bool) (string, error) {
		visit(w.path(), text)
		return text, nil
	}
	_, _ = w.start(v) // only a change can fail
}

// A walker rewrites the strings of a value, copying on write. Its methods return the
// zero Value for "unchanged". After an error, steps is the path of the string that failed.
type walker struct {
	visit func(text string, kubelet bool) (string, error)
	steps []step
}

// A step is one part of a path: an index or, if that is negative, a field or key.
type step struct {
	name  string
	index int
}

var unchanged reflect.Value

func (w *walker) start(pointer any) (reflect.Value, error) {
	v := reflect.ValueOf(pointer)
	w.steps = make([]step, 0, 12)
	return w.walk(v, planFor(v.Type()), false)
}

func (w *walker) path() string {
	var path strings.Builder
	for _, s := range w.steps {
		switch {
		case s.index >= 0:
			path.WriteString("[" + strconv.Itoa(s.index) + "]")
		case s.name != "" && path.Len() > 0:
			path.WriteString("." + s.name)
		default:
			path.WriteString(s.name)
		}
	}
	return path.String()
}

func (w *walker) descend(s step, v reflect.Value, p *plan, kubelet bool) (reflect.Value, error) {
	w.steps = append(w.steps, s)
	out, err := w.walk(v, p, kubelet)
	if err == nil {
		w.steps = w.steps[:len(w.steps)-1]
	}
	return out, err
}

func (w *walker) walk(v reflect.Value, p *plan, kubelet bool) (reflect.Value, error) {
	switch {
	case p == nil:
		return unchanged, nil
	case p.kind == reflect.String:
		return w.walkString(v, kubelet)
	case p.kind == reflect.Struct:
		return w.walkStruct(v, p, kubelet)
	case v.IsNil():
		return unchanged, nil
	case p.kind == reflect.Slice:
		return w.walkSlice(v, p, kubelet)
	case p.kind == reflect.Map:
		return w.walkMap(v, p)
	}
	elem, err := w.walk(v.Elem(), p.elem, kubelet)
	if !elem.IsValid() {
		return unchanged, err
	}
	if !elem.CanAddr() {
		elem = shallowCopy(elem)
	}
	return elem.Addr(), nil
}

func (w *walker) walkString(v reflect.Value, kubelet bool) (reflect.Value, error) {
	if !HasTag(v.String()) {
		return unchanged, nil
	}
	text, err := w.visit(v.String(), kubelet)
	if err != nil || text == v.String() {
		return unchanged, err
	}
	out := reflect.New(v.Type()).Elem()
	out.SetString(text)
	return out, nil
}

func (w *walker) walkStruct(v reflect.Value, p *plan, kubelet bool) (out reflect.Value, _ error) {
	for _, f := range p.fields {
		member, err := w.descend(step{f.name, -1}, v.Field(f.index), f.plan, f.startsKubelet || kubelet && f.keepsKubelet)
		if err != nil {
			return unchanged, err
		}
		if !member.IsValid() {
			continue
		}
		if !out.IsValid() {
			out = shallowCopy(v)
		}
		out.Field(f.index).Set(member)
	}
	return out, nil
}

func (w *walker) walkSlice(v reflect.Value, p *plan, kubelet bool) (out reflect.Value, _ error) {
	for i := range v.Len() {
		member, err := w.descend(step{index: i}, v.Index(i), p.elem, kubelet)
		if err != nil {
			return unchanged, err
		}
		if !member.IsValid() {
			continue
		}
		if !out.IsValid() {
			out = reflect.MakeSlice(v.Type(), v.Len(), v.Len())
			reflect.Copy(out, v)
		}
		out.Index(i).Set(member)
	}
	return out, nil
}

func (w *walker) walkMap(v reflect.Value, p *plan) (reflect.Value, error) {
	if m, ok := v.Interface().(map[string]string); ok && !mapHasTag(m) {
		return unchanged, nil
	}
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	members := make([]reflect.Value, len(keys))
	changed := false
	for i, key := range keys {
		members[i] = v.MapIndex(key)
		for _, part := range [...]struct {
			value *reflect.Value
			plan  *plan
		}{{&keys[i], p.key}, {&members[i], p.elem}} {
			out, err := w.descend(step{key.String(), -1}, *part.value, part.plan, false)
			if err != nil {
				return unchanged, err
			}
			if out.IsValid() {
				*part.value, changed = out, true
			}
		}
	}
	if !changed {
		return unchanged, nil
	}
	return makeMap(v.Type(), keys, members)
}

func makeMap(t reflect.Type, keys, members []reflect.Value) (reflect.Value, error) {
	out := reflect.MakeMapWithSize(t, len(keys))
	for i, key := range keys {
		out.SetMapIndex(key, members[i])
		if out.Len() <= i {
			return unchanged, fmt.Errorf("two keys both become %s", excerpt(key.String()))
		}
	}
	return out, nil
}

func mapHasTag(m map[string]string) bool {
	for key, value := range m {
		if HasTag(key) || HasTag(value) {
			return true
		}
	}
	return false
}

func shallowCopy(v reflect.Value) reflect.Value {
	out := reflect.New(v.Type()).Elem()
	out.Set(v)
	return out
}
