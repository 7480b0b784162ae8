package manifestfile

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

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
