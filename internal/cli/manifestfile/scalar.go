package manifestfile

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var (
	rawType         = reflect.TypeFor[json.RawMessage]()
	intOrStringType = reflect.TypeFor[intstr.IntOrString]()
)

// yamlBooleans are those of YAML 1.1, which kubectl reads.
var yamlBooleans = map[string]bool{
	"true": true, "True": true, "TRUE": true, "false": false, "False": false, "FALSE": false,
	"yes": true, "Yes": true, "YES": true, "y": true, "Y": true, "on": true, "On": true, "ON": true,
	"no": false, "No": false, "NO": false, "n": false, "N": false, "off": false, "Off": false, "OFF": false,
}

// appendScalar lets the field decide what unquoted text means: 007 is a number
// where a number is wanted, and keeps its three digits where a string is.
func appendScalar(out []byte, node *yaml.Node, t reflect.Type) ([]byte, error) {
	text := node.Value
	switch tag := node.ShortTag(); {
	case tag == "!!null":
		return append(out, "null"...), nil
	case tag == "!!binary":
		data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
		if err != nil {
			return nil, problemAt(node.Line, "the !!binary value is not base64")
		}
		return appendString(out, string(data)), nil
	case !strings.HasPrefix(tag, "!!") && t != nil:
		// The parser takes the start of `depends: !a.Failed` for a tag and drops it.
		return nil, problemAt(node.Line, "%s is read as a YAML tag; put the value in quotes", tag)
	case tag == "!!str" && node.Style != 0:
		return appendString(out, text), nil
	}
	if literal, ok := literalFor(text, t); ok {
		return append(out, literal...), nil
	}
	return appendString(out, text), nil
}

// literalFor returns the JSON number or boolean that text means in a field of type t.
func literalFor(text string, t reflect.Type) (string, bool) {
	switch {
	case t == nil || t == rawType:
		return text, text == "true" || text == "false" || survivesAsNumber(text)
	case t.Kind() == reflect.Bool:
		value, ok := yamlBooleans[text]
		return strconv.FormatBool(value), ok
	case t == intOrStringType:
		n, ok := parseInteger(text)
		return strconv.FormatInt(n, 10), ok && n >= math.MinInt32 && n <= math.MaxInt32
	case t.Kind() >= reflect.Int && t.Kind() <= reflect.Uint64:
		if n, ok := parseInteger(text); ok {
			return strconv.FormatInt(n, 10), true
		}
		return text, survivesAsNumber(text)
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map:
		return literalFor(text, nil) // a mistake, which validation reports
	}
	return "", false
}

// parseInteger reads 0755, 0o755, 0x1F, 1_000 and 1e3.
func parseInteger(text string) (int64, bool) {
	text = strings.ReplaceAll(text, "_", "")
	if n, err := strconv.ParseInt(text, 0, 64); err == nil {
		return n, true
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || f != math.Trunc(f) || math.Abs(f) > 1<<53 {
		return 0, false
	}
	return int64(f), true
}

// survivesAsNumber reports whether text is a number that the API server, which
// holds numbers as int64 or float64, gives back character for character.
func survivesAsNumber(text string) bool {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return strconv.FormatInt(n, 10) == text
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return false
	}
	written, err := json.Marshal(f)
	return err == nil && string(written) == text
}

func appendString(out []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // a string always marshals
	return append(out, quoted...)
}
