package offload

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// record is one line of the log: a change to one node.
type record struct {
	ID string `json:"id"`
	// Set has the fields that take a new value. An empty one is unchanged.
	Set *workflow.Node `json:"set,omitempty"`
	// Unset names the fields that become empty.
	Unset []string `json:"unset,omitempty"`
	// AddChildren spares a loop's group the repetition of its list for each item.
	AddChildren []string `json:"addChildren,omitempty"`
	Delete      bool     `json:"delete,omitempty"`

	// foreignSet, if not nil, is written in place of Set.
	foreignSet json.RawMessage
}

// foreignRecord is the first record of a node that has fields which our types lack.
type foreignRecord struct {
	ID  string          `json:"id"`
	Set json.RawMessage `json:"set"`
}

// trackForeign gives the first record of a foreign node all its fields, and forgets them at its last.
func (r *record) trackForeign(foreign storedjson.ForeignNodes, isFirst bool) error {
	node, isForeign := foreign[r.ID]
	switch {
	case r.Delete:
		delete(foreign, r.ID)
	case isForeign && isFirst:
		rebased, err := node.Rebased(r.Set)
		if err != nil {
			return err
		}
		foreign[r.ID], r.foreignSet = rebased, rebased.JSON
	}
	return nil
}

// fieldNames are the JSON names of a node's fields, by index. Reflection keeps the log whole when Node gains a field.
var fieldNames = func() (names []string) {
	for field := range reflect.TypeFor[workflow.Node]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return names
}()

// diff returns the record that turns before into after, either of which may be nil, or nil if they are the same.
// It also returns what that record makes obsolete, as a record of the same shape.
func diff(id string, before, after *workflow.Node) (change, obsolete *record) {
	switch {
	case before == after:
		return nil, nil
	case before == nil:
		return &record{ID: id, Set: after}, nil
	case after == nil:
		return &record{ID: id, Delete: true}, &record{ID: id, Set: before, Delete: true}
	}
	change, obsolete = &record{ID: id}, &record{ID: id}
	if count := len(before.Children); count <= len(after.Children) && slices.Equal(before.Children, after.Children[:count]) {
		change.AddChildren = after.Children[count:]
		before, after = new(*before), new(*after)
		before.Children, after.Children = nil, nil
	}
	for i, name := range fieldNames {
		was, is := field(before, i), field(after, i)
		if sameValue(was, is) {
			continue
		}
		if change.Set == nil {
			change.Set, obsolete.Set = &workflow.Node{}, &workflow.Node{}
		}
		field(change.Set, i).Set(is)
		field(obsolete.Set, i).Set(was)
		if isEmpty(is) {
			change.Unset = append(change.Unset, name)
		}
	}
	if change.Set == nil && len(change.AddChildren) == 0 {
		return nil, nil
	}
	obsolete.Unset = change.Unset
	return change, obsolete
}

// applyTo changes a node in place. It changes nothing that the node points to, but for spare capacity of Children.
func (r *record) applyTo(node *workflow.Node) error {
	for i := range fieldNames {
		if r.Set != nil && !isEmpty(field(r.Set, i)) {
			field(node, i).Set(field(r.Set, i))
		}
	}
	for _, name := range r.Unset {
		i := slices.Index(fieldNames, name)
		if i < 0 {
			return fmt.Errorf("a node has no field %.50q", name)
		}
		field(node, i).SetZero()
	}
	node.Children = append(node.Children, r.AddChildren...)
	return nil
}

func field(node *workflow.Node, index int) reflect.Value {
	return reflect.ValueOf(node).Elem().Field(index)
}

// isEmpty reports whether JSON leaves a value out.
func isEmpty(value reflect.Value) bool {
	switch value.Kind() {
	case reflect.Slice, reflect.Map:
		return value.Len() == 0
	case reflect.Struct:
		if at, ok := reflect.TypeAssert[*metav1.Time](value.Addr()); ok {
			return at.IsZero()
		}
	}
	return value.IsZero()
}

func sameValue(a, b reflect.Value) bool {
	if isEmpty(a) || isEmpty(b) {
		return isEmpty(a) == isEmpty(b)
	}
	return a.Comparable() && a.Equal(b) || reflect.DeepEqual(a.Interface(), b.Interface())
}

// What an element of a list takes in memory at least, however short its JSON is.
const (
	stringWeight = 16
	structWeight = 128
)

// weigh returns the size of a record's JSON, plus a charge for each element of a list.
// Without that, `[{},{},...]` would let a small log make its reader allocate a hundred times as much.
func weigh(line []byte) int {
	weight := len(line)
	var open []byte // the brackets around this place
	startsElement := false
	for i := 0; i < len(line); i++ {
		c := line[i]
		switch {
		case startsElement && c == '"':
			weight += stringWeight
		case startsElement:
			weight += structWeight
		}
		switch c {
		case '"':
			for i++; i < len(line) && line[i] != '"'; i++ {
				if line[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			open = append(open, c)
		case ']', '}':
			open = open[:max(0, len(open)-1)]
		}
		startsElement = c == '[' || c == ',' && len(open) > 0 && open[len(open)-1] == '['
	}
	return weight
}
