package manifestfile

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Parameter overrides an entry of spec.arguments.parameters.
type Parameter struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// ParseParameters parses the values of -p, each name=value.
func ParseParameters(flags []string) ([]Parameter, error) {
	parameters := make([]Parameter, len(flags))
	for i, flag := range flags {
		name, value, ok := strings.Cut(flag, "=")
		switch {
		case !ok || name == "":
			return nil, fmt.Errorf("-p %q: want name=value", flag)
		case !utf8.ValidString(flag):
			return nil, fmt.Errorf("-p %q: the value is not valid UTF-8", name)
		}
		parameters[i] = Parameter{Name: name, Value: value}
	}
	return parameters, nil
}

// withOverrides leaves a manifest alone if a value on the way is of the wrong type, which decoding reports with its place.
func withOverrides(manifest []byte, overrides []Parameter, path ...string) []byte {
	if len(overrides) == 0 {
		return manifest
	}
	if edited, err := override(manifest, append(path, "arguments", "parameters"), overrides); err == nil {
		return edited
	}
	return manifest
}

// override edits the list of parameters at path, and leaves every other value as it is.
func override(raw json.RawMessage, path []string, overrides []Parameter) (json.RawMessage, error) {
	if raw == nil {
		raw = json.RawMessage("null")
	}
	if len(path) == 0 {
		return replaceEntries(raw, overrides)
	}
	var object map[string]json.RawMessage
	err := json.Unmarshal(raw, &object)
	if err != nil {
		return nil, err
	}
	if object == nil {
		object = map[string]json.RawMessage{}
	}
	if object[path[0]], err = override(object[path[0]], path[1:], overrides); err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

func replaceEntries(raw json.RawMessage, overrides []Parameter) (json.RawMessage, error) {
	var entries []json.RawMessage
	if err := json.Unmarshal(raw, &entries); err != nil {
		return nil, err
	}
	for _, parameter := range overrides {
		entry, _ := json.Marshal(parameter) // Strings always marshal.
		i := slices.IndexFunc(entries, func(old json.RawMessage) bool {
			var named struct{ Name string }
			return json.Unmarshal(old, &named) == nil && named.Name == parameter.Name
		})
		if i < 0 {
			entries = append(entries, entry)
		} else {
			entries[i] = entry
		}
	}
	return json.Marshal(entries)
}

// ReadParameters reads a file that maps names to values. A scalar keeps its text,
// character for character, and a list or a map becomes JSON.
func ReadParameters(path string) (parameters []Parameter, err error) {
	r := reader{seen: map[string]bool{}}
	r.readFile(path)
	if r.problems != nil {
		return nil, r.problems
	}
	if len(r.documents) == 0 { // Most likely the command that generates it has failed.
		return nil, Problem{File: path, Message: "the file is empty; write {} for no parameters"}
	}
	for i := range r.documents {
		d := &r.documents[i]
		if d.root.Kind != yaml.MappingNode {
			return nil, d.Problem("", "want a map from the parameters' names to their values")
		}
		if d.IsArgo() {
			return nil, d.Problem("", "this is a %s, not a map from the parameters' names to their values", d.Kind)
		}
		for entry := range slices.Chunk(d.root.Content, 2) {
			name, value := resolve(entry[0]).Value, resolve(entry[1])
			text := value.Value
			if value.ShortTag() == "!!null" {
				return nil, d.Problem(name, `has no value; write "" for an empty one`)
			} else if value.Kind != yaml.ScalarNode {
				data, err := new(converter).toJSON(value, nil)
				if err != nil {
					return nil, d.Problem(name, "%v", err)
				}
				text = string(data)
			}
			parameters = append(parameters, Parameter{Name: name, Value: text})
		}
	}
	return parameters, nil
}
