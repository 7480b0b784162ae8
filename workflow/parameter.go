package workflow

import (
	"encoding/json"
	"errors"

	corev1 "k8s.io/api/core/v1"
)

// Arguments are the values passed to a template, or the inputs that it declares.
type Arguments struct {
	Parameters []Parameter `json:"parameters,omitempty" patchStrategy:"merge" patchMergeKey:"name"`
	Artifacts  []Artifact  `json:"artifacts,omitempty" patchStrategy:"merge" patchMergeKey:"name"`
}

// Outputs are the values that a template declares, or that a node produced.
type Outputs struct {
	Parameters []Parameter `json:"parameters,omitempty" patchStrategy:"merge" patchMergeKey:"name"`
	Artifacts  []Artifact  `json:"artifacts,omitempty" patchStrategy:"merge" patchMergeKey:"name"`
	// Result is the standard output of the main container.
	Result   *string `json:"result,omitempty"`
	ExitCode *string `json:"exitCode,omitempty"`
}

// Parameter is a named string.
type Parameter struct {
	Name      string     `json:"name"`
	Default   *Text      `json:"default,omitempty"`
	Value     *Text      `json:"value,omitempty"`
	ValueFrom *ValueFrom `json:"valueFrom,omitempty"`
	// GlobalName also publishes an output as workflow.outputs.parameters.<GlobalName>.
	GlobalName  string `json:"globalName,omitempty"`
	Enum        []Text `json:"enum,omitempty"`
	Description *Text  `json:"description,omitempty"`
}

// ValueFrom says where a parameter's value comes from.
type ValueFrom struct {
	Path            string                       `json:"path,omitempty"`
	JSONPath        string                       `json:"jsonPath,omitempty"`
	JQFilter        string                       `json:"jqFilter,omitempty"`
	Event           string                       `json:"event,omitempty"`
	Parameter       string                       `json:"parameter,omitempty"`
	Expression      string                       `json:"expression,omitempty"`
	Supplied        *Empty                       `json:"supplied,omitempty"`
	ConfigMapKeyRef *corev1.ConfigMapKeySelector `json:"configMapKeyRef,omitempty"`
	// Default is the value when the source has none.
	Default *Text `json:"default,omitempty"`
}

// FindParameter returns the parameter of that name, or nil.
func FindParameter(parameters []Parameter, name string) *Parameter {
	for i := range parameters {
		if parameters[i].Name == name {
			return &parameters[i]
		}
	}
	return nil
}

// Text is a string that may be written as a bare number or boolean, which it
// keeps character for character.
type Text string

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		return json.Unmarshal(data, (*string)(t))
	case '{', '[':
		return errors.New("want a string, a number or a boolean; quote a list or a map to pass it as JSON")
	case 'n':
		return nil
	}
	*t = Text(data)
	return nil
}
