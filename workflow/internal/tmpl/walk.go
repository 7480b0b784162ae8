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
	out := w.start(v)
	switch {
	case w.err != nil:
		return nil, w.err
	case !out.IsValid():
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
	w.start(v)
}

// A walker rewrites the strings of a value, copying on write. Its methods return the
// zero Value for "unchanged". After an error it visits nothing more.
type walker struct {
	visit func(text string, kubelet bool) (string, error)
	steps []step
	err   error
}

// A step is one part of a path: an index or, if that is negative, a field or key.
type step struct {
	name  string
	index int
}

var unchanged reflect.Value

func (w *walker) start(pointer any) reflect.Value {
	v := reflect.ValueOf(pointer)
	w.steps = make([]step, 0, 12)
	return w.walk(v, planFor(v.Type()), false)
}

func (w *walker) fail(err error) {
	w.err = err
	if path := w.path(); path != "" {
		w.err = fmt.Errorf("%s: %w", path, err)
	}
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

func (w *walker) descend(s step, v reflect.Value, p *plan, kubelet bool) reflect.Value {
	w.steps = append(w.steps, s)
	out := w.walk(v, p, kubelet)
	w.steps = w.steps[:len(w.steps)-1]
	return out
}

func (w *walker) walk(v reflect.Value, p *plan, kubelet bool) reflect.Value {
	switch {
	case p == nil || w.err != nil:
		return unchanged
	case p.kind == reflect.String:
		return w.walkString(v, kubelet)
	case p.kind == reflect.Struct:
		return w.walkStruct(v, p, kubelet)
	case v.IsNil():
		return unchanged
	case p.kind == reflect.Slice:
		return w.walkSlice(v, p, kubelet)
	case p.kind == reflect.Map:
		return w.walkMap(v, p)
	}
	elem := w.walk(v.Elem(), p.elem, kubelet)
	if !elem.IsValid() {
		return unchanged
	}
	if !elem.CanAddr() {
		elem = shallowCopy(elem)
	}
	return elem.Addr()
}

func (w *walker) walkString(v reflect.Value, kubelet bool) reflect.Value {
	if !HasTag(v.String()) {
		return unchanged
	}
	text, err := w.visit(v.String(), kubelet)
	if err != nil {
		w.fail(err)
	}
	if text == v.String() {
		return unchanged
	}
	return reflect.ValueOf(text).Convert(v.Type())
}

func (w *walker) walkStruct(v reflect.Value, p *plan, kubelet bool) (out reflect.Value) {
	for _, f := range p.fields {
		member := w.descend(step{f.name, -1}, v.Field(f.index), f.plan, f.startsKubelet || kubelet && f.keepsKubelet)
		if !member.IsValid() {
			continue
		}
		if !out.IsValid() {
			out = shallowCopy(v)
		}
		out.Field(f.index).Set(member)
	}
	return out
}

func (w *walker) walkSlice(v reflect.Value, p *plan, kubelet bool) (out reflect.Value) {
	for i := range v.Len() {
		member := w.descend(step{index: i}, v.Index(i), p.elem, kubelet)
		if !member.IsValid() {
			continue
		}
		if !out.IsValid() {
			out = reflect.MakeSlice(v.Type(), v.Len(), v.Len())
			reflect.Copy(out, v)
		}
		out.Index(i).Set(member)
	}
	return out
}

func (w *walker) walkMap(v reflect.Value, p *plan) reflect.Value {
	if m, ok := v.Interface().(map[string]string); ok && !mapHasTag(m) {
		return unchanged
	}
	changed := false
	rewrite := func(key, part reflect.Value, p *plan) reflect.Value {
		if out := w.descend(step{key.String(), -1}, part, p, false); out.IsValid() {
			changed = true
			return out
		}
		return part
	}
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	members := make([]reflect.Value, len(keys))
	for i, key := range keys {
		keys[i] = rewrite(key, key, p.key)
		members[i] = rewrite(key, v.MapIndex(key), p.elem)
	}
	if !changed || w.err != nil {
		return unchanged
	}
	out := reflect.MakeMapWithSize(v.Type(), len(keys))
	for i, key := range keys {
		out.SetMapIndex(key, members[i])
		if out.Len() <= i {
			w.fail(fmt.Errorf("two keys both become %s", excerpt(key.String())))
			break
		}
	}
	return out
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
