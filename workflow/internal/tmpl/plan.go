package tmpl

import (
	"reflect"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// A plan says where the strings of a type are. It is nil for a type with none.
type plan struct {
	kind      reflect.Kind
	key, elem *plan
	fields    []field
}

type field struct {
	index int
	name  string // as in JSON; empty if the field is inlined
	plan  *plan
	// The kubelet expands "$" in a container's command, args and env (startsKubelet), and of env only in values (keepsKubelet).
	startsKubelet, keepsKubelet bool
}

var plans sync.Map // reflect.Type to *plan

func planFor(t reflect.Type) *plan {
	if p, ok := plans.Load(t); ok {
		return p.(*plan)
	}
	p := planner{}.plan(t)
	plans.Store(t, p)
	return p
}

// A planner remembers the plans it has begun, which ends the descent into recursive types.
type planner map[reflect.Type]*plan

func (begun planner) plan(t reflect.Type) *plan {
	if p, ok := begun[t]; ok {
		return p
	}
	p := &plan{kind: t.Kind()}
	begun[t] = p
	switch t.Kind() {
	case reflect.String:
		return p
	case reflect.Map:
		p.key, p.elem = begun.plan(t.Key()), begun.plan(t.Elem())
	case reflect.Pointer, reflect.Slice:
		p.elem = begun.plan(t.Elem())
	case reflect.Struct:
		p.fields = begun.fields(t)
	}
	if p.key == nil && p.elem == nil && p.fields == nil {
		begun[t] = nil
	}
	return begun[t]
}

func (begun planner) fields(t reflect.Type) []field {
	if t == reflect.TypeFor[resource.Quantity]() {
		return nil
	}
	var fields []field
	for i := range t.NumField() {
		f := t.Field(i)
		if !f.IsExported() {
			continue
		}
		p := begun.plan(f.Type)
		if p == nil {
			continue
		}
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		if t == reflect.TypeFor[intstr.IntOrString]() {
			name = ""
		} else if name == "" && !f.Anonymous && options != "inline" {
			name = f.Name
		}
		fields = append(fields, field{
			index:         i,
			name:          name,
			plan:          p,
			startsKubelet: t == reflect.TypeFor[corev1.Container]() && (name == "command" || name == "args" || name == "env"),
			keepsKubelet:  t == reflect.TypeFor[corev1.EnvVar]() && name == "value",
		})
	}
	return fields
}
