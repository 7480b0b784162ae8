package workflow

import (
	"bytes"
	"encoding/json"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ExecutorPlugin is a container that runs plugin steps, beside the agent.
type ExecutorPlugin struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec ExecutorPluginSpec `json:"spec"`
}

type ExecutorPluginSpec struct {
	Sidecar PluginSidecar `json:"sidecar"`
}

// PluginSidecar listens on the first port of its container.
type PluginSidecar struct {
	// AutomountServiceAccountToken gives it the token of the service account NAME-executor-plugin.
	AutomountServiceAccountToken bool             `json:"automountServiceAccountToken,omitempty"`
	Container                    corev1.Container `json:"container"`
}

// CheckPluginContainer says what a plugin's container lacks.
func CheckPluginContainer(c *corev1.Container) error {
	switch {
	case c.Name == "" || c.Image == "":
		return errors.New("needs a name and an image")
	case c.Name == MainContainer || c.Name == InitContainer:
		return errors.New("has the name of one of the agent's containers, main or init")
	case len(c.Ports) == 0:
		return errors.New("needs a port, on which the plugin listens")
	case c.Resources.Requests == nil || c.Resources.Limits == nil:
		return errors.New("needs resources.requests and resources.limits")
	case c.SecurityContext == nil:
		return errors.New("needs a securityContext")
	}
	return nil
}

// PluginValue is the body of a plugin template, or a part of it: any JSON, whose shape only the plugin knows.
// It is a tree, so that the tags in its strings are found as in any other field. One of its fields is set.
type PluginValue struct {
	Text   *string                `json:",inline"`
	List   []PluginValue          `json:",inline"`
	Object map[string]PluginValue `json:",inline"`
	// Literal is a number, a boolean or null, as written.
	Literal json.RawMessage `json:",inline"`
}

func (v *PluginValue) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var decoded any
	err := decoder.Decode(&decoded)
	*v = newPluginValue(decoded)
	return err
}

func newPluginValue(decoded any) (v PluginValue) {
	switch decoded := decoded.(type) {
	case string:
		v.Text = &decoded
	case []any:
		v.List = make([]PluginValue, len(decoded))
		for i, item := range decoded {
			v.List[i] = newPluginValue(item)
		}
	case map[string]any:
		v.Object = make(map[string]PluginValue, len(decoded))
		for key, member := range decoded {
			v.Object[key] = newPluginValue(member)
		}
	default:
		v.Literal, _ = json.Marshal(decoded) // it came from JSON
	}
	return v
}

func (v PluginValue) MarshalJSON() ([]byte, error) { return json.Marshal(v.plain()) }

// plain lets a deep value be encoded in one go, rather than once for each level.
func (v PluginValue) plain() any {
	switch {
	case v.Text != nil:
		return v.Text
	case v.List != nil:
		list := make([]any, len(v.List))
		for i, item := range v.List {
			list[i] = item.plain()
		}
		return list
	case v.Object != nil:
		object := make(map[string]any, len(v.Object))
		for key, member := range v.Object {
			object[key] = member.plain()
		}
		return object
	}
	return v.Literal
}
