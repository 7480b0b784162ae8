package manifestfile

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
)

// A Value is part of a document that is no Kubernetes object, such as a test. Unlike decoded JSON, it keeps the order
// of a map's keys and its own place. Whatever is wrong with it is added to the list that Document.Value was given.
type Value struct {
	Place
	node     *yaml.Node
	field    string
	problems *Problems
}

// Place is where something is written.
type Place struct {
	File string
	Line int
}

// Problem returns a problem at the place.
func (p Place) Problem(format string, args ...any) Problem {
	return Problem{File: p.File, Line: p.Line, Message: fmt.Sprintf(format, args...)}
}

// Value returns the whole of a document that was read from a file.
func (d *Document) Value(problems *Problems) Value {
	return Value{Place: Place{d.File, d.Line}, node: d.root, problems: problems}
}

// Fail adds a problem with the value.
func (v Value) Fail(format string, args ...any) {
	problem := v.Problem(format, args...)
	problem.Field = v.field
	*v.problems = append(*v.problems, problem)
}

// IsMap reports whether the value is a map.
func (v Value) IsMap() bool { return v.node.Kind == yaml.MappingNode }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.node.Kind == yaml.SequenceNode }

// IsNull reports whether the value is left out, as after a bare key.
func (v Value) IsNull() bool { return v.node.ShortTag() == "!!null" }

func (v Value) describe() string {
	switch {
	case v.IsMap():
		return "a map"
	case v.IsList():
		return "a list"
	case v.IsNull():
		return "nothing"
	}
	return fmt.Sprintf("%.40q", v.node.Value)
}

// Entries yields the entries of a map, in order.
func (v Value) Entries() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		if !v.IsMap() {
			v.Fail("want a map, not %s", v.describe())
			return
		}
		for entry := range slices.Chunk(v.node.Content, 2) {
			key := resolve(entry[0]).Value
			if !yield(key, Value{Place{v.File, entry[0].Line}, resolve(entry[1]), strings.TrimPrefix(v.field+"."+key, "."), v.problems}) {
				return
			}
		}
	}
}

// Fields says how to read each key that a map may have.
type Fields map[string]func(Value)

// Read reads a map that has no other keys than the fields', and reports whether that added no problem.
func (v Value) Read(fields Fields) bool {
	before := len(*v.problems)
	for key, value := range v.Entries() {
		if read := fields[key]; read != nil {
			read(value)
		} else if hint := nearmiss.Hint(key, maps.Keys(fields)); hint != "" {
			value.Fail("unknown field %q%s", key, hint)
		} else {
			value.Fail("unknown field %q; want one of %s", key, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
	}
	return len(*v.problems) == before
}

// Items returns the items of a list. Any other value is a list of one.
func (v Value) Items() []Value {
	if !v.IsList() {
		return []Value{v}
	}
	items := make([]Value, len(v.node.Content))
	for i, item := range v.node.Content {
		items[i] = Value{Place{v.File, item.Line}, resolve(item), v.field + "[" + strconv.Itoa(i) + "]", v.problems}
	}
	return items
}

// Text returns a scalar, character for character.
func (v Value) Text() string {
	switch tag := v.node.ShortTag(); {
	case v.IsNull():
		v.Fail(`has no value; write "" for an empty one`)
	case v.node.Kind != yaml.ScalarNode:
		v.Fail("want text, not %s", v.describe())
	case !strings.HasPrefix(tag, "!!") || tag == "!!binary":
		v.Fail("%s is read as a YAML tag; put the value in quotes", tag)
	default:
		return v.node.Value
	}
	return ""
}

// TextOrJSON is Text, except that a list or a map becomes JSON.
func (v Value) TextOrJSON() string {
	if v.node.Kind == yaml.ScalarNode {
		return v.Text()
	}
	data, err := new(converter).toJSON(v.node, nil)
	if err != nil {
		v.Fail("%v", err)
	}
	return string(data)
}

// OneOf returns text that is among the choices, or else "".
func (v Value) OneOf(choices ...string) string {
	if v.node.Kind == yaml.ScalarNode && slices.Contains(choices, v.node.Value) {
		return v.node.Value
	}
	v.Fail("want one of %s, not %s%s", strings.Join(choices, ", "), v.describe(), nearmiss.Hint(v.node.Value, slices.Values(choices)))
	return ""
}

// Int returns an integer from 0 to most.
func (v Value) Int(most int) int {
	n, err := strconv.Atoi(v.node.Value)
	if err != nil || n < 0 || n > most {
		v.Fail("want a whole number from 0 to %d, not %s", most, v.describe())
		return 0
	}
	return n
}

// Duration returns a duration that is not negative.
func (v Value) Duration() time.Duration {
	d, err := time.ParseDuration(v.node.Value)
	if err != nil || d < 0 {
		v.Fail("want a duration such as 90s or 36h, not %s", v.describe())
		return 0
	}
	return d
}

// Parameters returns a map from names to values, each as TextOrJSON has it.
func (v Value) Parameters() (parameters []Parameter) {
	for name, value := range v.Entries() {
		parameters = append(parameters, Parameter{Name: name, Value: value.TextOrJSON()})
	}
	return parameters
}
