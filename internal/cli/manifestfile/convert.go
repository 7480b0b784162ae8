package manifestfile

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/internal/base/jsonfield"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

// converter turns the documents of one file into JSON. The size limits apply to all of them together, since aliases can
// make a small file expand without bound.
type converter struct {
	out          []byte
	values, size int
	flat         map[*yaml.Node]bool // mappings whose merge keys are resolved
}

func (c *converter) overLimit() bool {
	return c.values > maxValues || c.size+len(c.out) > maxExpandedSize
}

func (c *converter) checkLimits(node *yaml.Node, values, depth int) error {
	c.values += values
	switch {
	case depth > maxDepth:
		return tooDeep(node.Line)
	case c.overLimit():
		return tooMany(node.Line)
	}
	return nil
}

func tooMany(line int) error {
	return problemAt(line, "with its aliases expanded, the file has more than %d values or %d MiB",
		maxValues, maxExpandedSize>>20)
}

// toJSON converts a document that is meant for the type t, which may be nil.
func (c *converter) toJSON(root *yaml.Node, t reflect.Type) ([]byte, error) {
	err := c.value(root, t, 0)
	out := c.out
	c.out = nil
	c.size += len(out)
	return out, err
}

func (c *converter) value(node *yaml.Node, t reflect.Type, depth int) error {
	if err := c.checkLimits(node, 1, depth); err != nil {
		return err
	}
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	node = resolve(node)
	switch node.Kind {
	case yaml.MappingNode:
		return c.mapping(node, t, depth)
	case yaml.SequenceNode:
		return c.sequence(node, t, depth)
	default:
		var err error
		c.out, err = appendScalar(c.out, node, t)
		return err
	}
}

func (c *converter) sequence(node *yaml.Node, t reflect.Type, depth int) error {
	c.out = append(c.out, '[')
	for i, item := range node.Content {
		if i > 0 {
			c.out = append(c.out, ',')
		}
		if err := c.value(item, childType(t, ""), depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, ']')
	return nil
}

func (c *converter) mapping(node *yaml.Node, t reflect.Type, depth int) error {
	if err := c.flatten(node, depth); err != nil {
		return err
	}
	c.out = append(c.out, '{')
	for i := 0; i < len(node.Content); i += 2 {
		if i > 0 {
			c.out = append(c.out, ',')
		}
		key := resolve(node.Content[i]).Value
		c.out = append(appendString(c.out, key), ':')
		if err := c.value(node.Content[i+1], childType(t, key), depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, '}')
	return nil
}

// childType returns the type of a field or an element of t, or nil if that is not known.
func childType(t reflect.Type, key string) reflect.Type {
	switch {
	case t == nil || t == rawType:
		return t
	case t.Kind() == reflect.Struct:
		return jsonfield.Of(t)[key]
	case t.Kind() == reflect.Map || t.Kind() == reflect.Slice:
		return t.Elem()
	}
	return nil
}

// flatten checks a mapping's keys and replaces its merge keys, in place, with
// the entries that they bring. Its own entries win, then the earliest merged.
func (c *converter) flatten(node *yaml.Node, depth int) error {
	if c.flat[node] || len(node.Content) == 0 {
		return nil
	}
	if err := c.checkLimits(node, len(node.Content)/2, depth); err != nil {
		return err
	}
	entries := make([]*yaml.Node, 0, len(node.Content))
	var merged []*yaml.Node
	lines := make(map[string]int, len(node.Content)/2)
	for entry := range slices.Chunk(node.Content, 2) {
		key, value := resolve(entry[0]), resolve(entry[1])
		line := entry[0].Line
		switch {
		case key.Kind != yaml.ScalarNode:
			return problemAt(line, `a key must be text; if this is a {{tag}}, put the value in quotes`)
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			if err := c.checkLimits(entry[0], len(value.Content), depth); err != nil {
				return err
			}
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, entry[1])
		case lines[key.Value] > 0:
			return duplicateKey(key.Value, line, lines[key.Value])
		case strings.HasPrefix(key.Value, "\u00a0") && key.Style == 0:
			return problemAt(line, "a no-break space (U+00A0) is used for indentation; YAML allows only plain spaces")
		default:
			lines[key.Value] = line
			entries = append(entries, entry...)
		}
	}
	for _, from := range merged {
		inherited, err := c.mergedEntries(from, depth+1)
		if err != nil {
			return err
		}
		for entry := range slices.Chunk(inherited, 2) {
			if key := resolve(entry[0]); lines[key.Value] == 0 {
				lines[key.Value] = key.Line
				entries = append(entries, entry...)
			}
		}
	}
	node.Content = entries
	lazymap.Set(&c.flat, node, true)
	return nil
}

func (c *converter) mergedEntries(written *yaml.Node, depth int) ([]*yaml.Node, error) {
	from := resolve(written)
	if from.Kind != yaml.MappingNode {
		return nil, problemAt(written.Line, "the merge key << takes a map or a list of maps")
	}
	if err := c.flatten(from, depth); err != nil {
		return nil, err
	}
	return from.Content, c.checkLimits(written, len(from.Content)/2, depth)
}

func duplicateKey(key string, line, first int) error {
	advice := ""
	if key == "apiVersion" {
		advice = `; put "---" between documents`
	}
	return problemAt(line, "duplicate key %q, first set on line %d%s", key, first, advice)
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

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
