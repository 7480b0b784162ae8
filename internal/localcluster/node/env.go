package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// environment holds the variables that a container declares.
type environment map[string]string

func (r *references) environment(ctx context.Context, c *corev1.Container) (environment, error) {
	env := environment{}
	for _, from := range c.EnvFrom {
		var data map[string][]byte
		var err error
		if ref := from.ConfigMapRef; ref != nil {
			data, err = r.data(ctx, configMapRef(ref.Name), ref.Optional)
		} else if ref := from.SecretRef; ref != nil {
			data, err = r.data(ctx, secretRef(ref.Name), ref.Optional)
		}
		if err != nil {
			return nil, err
		}
		for key, value := range data {
			env[from.Prefix+key] = string(value)
		}
	}
	for _, v := range c.Env {
		if v.ValueFrom == nil {
			env[v.Name] = env.expand(v.Value)
			continue
		}
		value, ok, err := r.valueFrom(ctx, v, c.Name)
		if err != nil {
			return nil, err
		}
		if ok {
			env[v.Name] = value
		}
	}
	return env, nil
}

func (r *references) valueFrom(ctx context.Context, v corev1.EnvVar, container string) (value string, ok bool, err error) {
	switch from := v.ValueFrom; {
	case from.ConfigMapKeyRef != nil:
		return r.key(ctx, configMapRef(from.ConfigMapKeyRef.Name), from.ConfigMapKeyRef.Key, from.ConfigMapKeyRef.Optional)
	case from.SecretKeyRef != nil:
		return r.key(ctx, secretRef(from.SecretKeyRef.Name), from.SecretKeyRef.Key, from.SecretKeyRef.Optional)
	case from.FieldRef != nil:
		value, err = r.field(from.FieldRef.FieldPath)
	case from.ResourceFieldRef != nil:
		value, err = r.resourceField(from.ResourceFieldRef, container)
	default:
		err = fmt.Errorf("variable %s has a valueFrom that the local node does not support", v.Name)
	}
	return value, err == nil, err
}

// expand replaces $(NAME) by a variable's value and $$ by $. Anything else, a reference to an
// unknown variable included, stays as it is.
func (e environment) expand(text string) string {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		value, length := e.reference(rest)
		out.WriteString(value)
		text = rest[length:]
	}
}

// reference takes the text after a dollar sign. It returns what replaces that sign and the first
// length bytes of the text.
func (e environment) reference(text string) (value string, length int) {
	if strings.HasPrefix(text, "$") {
		return "$", 1
	}
	if !strings.HasPrefix(text, "(") {
		return "$", 0
	}
	name, _, closed := strings.Cut(text[1:], ")")
	if !closed {
		return "$", 0
	}
	value, ok := e[name]
	if !ok {
		value = "$(" + name + ")"
	}
	return value, len(name) + len("()")
}

// list returns the variables, over the given defaults, in the form that exec takes.
func (e environment) list(defaults environment) []string {
	all := maps.Clone(defaults)
	maps.Copy(all, e)
	var list []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, name+"="+all[name])
	}
	return list
}
