package workflow

import corev1 "k8s.io/api/core/v1"

// BodyKind is what the engine, the validator and the CLI need to know of a kind of template.
// +k8s:deepcopy-gen=false
type BodyKind struct {
	// Field is the field of a template that holds the body.
	Field string
	// Node is the type of the node that a call creates, or "" if the kind is not supported.
	Node NodeType
	// HasContainers is set if the pod runs containers of the author's. Otherwise it runs the agent, if there is a pod.
	HasContainers bool
	// HasFiles is set if the pod can load and save artifacts at a path.
	HasFiles bool

	body body
}

var bodyKinds = []BodyKind{
	{"container", NodePod, true, true, pointerBody(func(t *Template) **corev1.Container { return &t.Container })},
	{"script", NodePod, true, true, pointerBody(func(t *Template) **Script { return &t.Script })},
	{"steps", NodeSteps, false, false, body{
		isSet: func(t *Template) bool { return t.Steps != nil },
		clear: func(t *Template) { t.Steps = nil },
	}},
	{"dag", NodeDAG, false, false, pointerBody(func(t *Template) **DAG { return &t.DAG })},
	{"suspend", NodeSuspend, false, false, pointerBody(func(t *Template) **Suspend { return &t.Suspend })},
	{"containerSet", NodePod, true, true, pointerBody(func(t *Template) **ContainerSet { return &t.ContainerSet })},
	{"resource", NodePod, false, true, pointerBody(func(t *Template) **ResourceAction { return &t.Resource })},
	{"http", NodeHTTP, false, false, pointerBody(func(t *Template) **HTTPRequest { return &t.HTTP })},
	{"data", NodePod, false, false, pointerBody(func(t *Template) **Data { return &t.Data })},
	{"plugin", NodePlugin, false, false, pointerBody(func(t *Template) **PluginValue { return &t.Plugin })},
}

// body reaches the field of one kind.
// +k8s:deepcopy-gen=false
type body struct {
	isSet func(*Template) bool
	clear func(*Template)
}

func pointerBody[T any](field func(*Template) **T) body {
	return body{
		isSet: func(t *Template) bool { return *field(t) != nil },
		clear: func(t *Template) { *field(t) = nil },
	}
}

// Kind returns the template's kind. It is the zero value if the template has no body.
func (t *Template) Kind() BodyKind {
	for i := range bodyKinds {
		if bodyKinds[i].body.isSet(t) {
			return bodyKinds[i]
		}
	}
	return BodyKind{}
}

// BodyFields names the fields that hold a body. A valid template has one.
func (t *Template) BodyFields() []string {
	var fields []string
	for _, kind := range bodyKinds {
		if kind.body.isSet(t) {
			fields = append(fields, kind.Field)
		}
	}
	return fields
}

// KeepBodiesOf clears each body that the other template lacks.
func (t *Template) KeepBodiesOf(other *Template) {
	for _, kind := range bodyKinds {
		if !kind.body.isSet(other) {
			kind.body.clear(t)
		}
	}
}

// CallsTemplates reports whether the kind has steps or tasks.
func (k BodyKind) CallsTemplates() bool { return k.Node == NodeSteps || k.Node == NodeDAG }
