package validate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	kjson "sigs.k8s.io/json"

	"github.com/tiphys-io/tiphys/internal/base/jsonfield"
	"github.com/tiphys-io/tiphys/workflow"
)

// DecodeSpec decodes a stored spec, case-sensitively. The problems are values of
// the wrong type. Unknown fields are listed apart, as they do not stop a run.
func DecodeSpec(raw []byte) (spec workflow.Spec, problems, unknown Problems) {
	return decodeSpec[workflow.Spec](raw)
}

// DecodeCronSpec is DecodeSpec for the spec of a CronWorkflow.
func DecodeCronSpec(raw []byte) (spec workflow.CronSpec, problems, unknown Problems) {
	return decodeSpec[workflow.CronSpec](raw)
}

func decodeSpec[S any](raw []byte) (spec S, problems, unknown Problems) {
	if len(raw) > 0 {
		problems, unknown = decode(raw, "spec", &spec)
	}
	return spec, problems, unknown
}

type manifest[S any] struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            S                 `json:"spec"`
	Status          json.RawMessage   `json:"status"`
}

// Decode is DecodeSpec for a whole manifest. It ignores the status.
func Decode(raw []byte) (wf *workflow.Workflow, problems, unknown Problems) {
	var m manifest[workflow.Spec]
	problems, unknown = decode(raw, "", &m)
	return &workflow.Workflow{TypeMeta: m.TypeMeta, ObjectMeta: m.Metadata, Spec: m.Spec}, problems, unknown
}

// DecodeCron is Decode for a CronWorkflow.
func DecodeCron(raw []byte) (cron *workflow.CronWorkflow, problems, unknown Problems) {
	var m manifest[workflow.CronSpec]
	problems, unknown = decode(raw, "", &m)
	return &workflow.CronWorkflow{TypeMeta: m.TypeMeta, ObjectMeta: m.Metadata, Spec: m.Spec}, problems, unknown
}

func decode[T any](raw []byte, path string, into *T) (problems, unknown Problems) {
	strict, err := kjson.UnmarshalStrict(raw, into, kjson.DisallowUnknownFields)
	if err == nil && len(strict) == 0 {
		return nil, nil
	}
	// The decoder stops at the first bad value and names no index, so look again, slowly.
	var w walker
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	if decoder.Decode(&tree) == nil {
		w.walk(path, tree, reflect.TypeFor[T]())
	}
	if err != nil && len(w.wrong.problems) == 0 {
		w.wrong.add(path, "%v", err)
	}
	return w.wrong.problems, w.unknown.problems
}

// walker compares decoded JSON with the type that it is meant for.
type walker struct {
	wrong, unknown report
}

var unmarshaler = reflect.TypeFor[json.Unmarshaler]()

func (w *walker) walk(path string, value any, t reflect.Type) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	object, isObject := value.(map[string]any)
	list, isList := value.([]any)
	switch opaque := reflect.PointerTo(t).Implements(unmarshaler); {
	case !opaque && isObject && t.Kind() == reflect.Struct:
		w.walkStruct(path, object, jsonfield.Of(t))
	case !opaque && isObject && t.Kind() == reflect.Map:
		for _, key := range sortedKeys(object) {
			w.walk(path+"."+key, object[key], t.Elem())
		}
	case !opaque && isList && t.Kind() == reflect.Slice:
		for i, item := range list {
			w.walk(index(path, i), item, t.Elem())
		}
	case !fits(value, t):
		want := cmp.Or(typeWords[t], kindWords[t.Kind()], "an integer")
		w.wrong.add(path, "want %s, not %s%s", want, describeValue(value), advise(value, t))
	}
}

func (w *walker) walkStruct(path string, object map[string]any, fields map[string]reflect.Type) {
	if path != "" {
		path += "."
	}
	for _, key := range sortedKeys(object) {
		if t, ok := fields[key]; ok {
			w.walk(path+key, object[key], t)
		} else {
			w.unknown.add(path+key, "unknown field %q%s", key, w.unknown.hint(key, maps.Keys(fields)))
		}
	}
}

func fits(value any, t reflect.Type) bool {
	data, err := json.Marshal(value)
	return err == nil && kjson.UnmarshalCaseSensitivePreserveInts(data, reflect.New(t).Interface()) == nil
}

// What a message calls the types that decode themselves, and then each kind of type.
var (
	typeWords = map[reflect.Type]string{
		reflect.TypeFor[workflow.Text]():      "a string, a number or a boolean",
		reflect.TypeFor[intstr.IntOrString](): "a 32-bit integer or a string",
		reflect.TypeFor[resource.Quantity]():  "a quantity such as 500m or 2Gi",
		reflect.TypeFor[metav1.Time]():        "a time such as 2006-01-02T15:04:05Z",
	}
	kindWords = map[reflect.Kind]string{
		reflect.String: "a string", reflect.Bool: "true or false", reflect.Int32: "a 32-bit integer",
		reflect.Slice: "a list", reflect.Struct: "a map", reflect.Map: "a map",
	}
)

func describeValue(value any) string {
	switch value := value.(type) {
	case map[string]any:
		return "a map"
	case []any:
		return "a list"
	case string:
		return fmt.Sprintf("the string %q", value)
	default:
		return fmt.Sprint(value)
	}
}

// advise names the fix for the commonest slips.
func advise(value any, t reflect.Type) string {
	_, isObject := value.(map[string]any)
	switch {
	case t.Kind() == reflect.String:
		return "; put it in quotes"
	case isObject && t == reflect.TypeFor[[]workflow.Step]():
		return `; steps is a list of groups, so start each group with "- -"`
	}
	return ""
}
