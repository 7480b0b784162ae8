package engine

import (
	"cmp"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// overlay looks in top first, and in base for what top does not know.
type overlay struct{ top, base tmpl.Scope }

func (o overlay) Lookup(name string) (string, tmpl.State) {
	if value, state := o.top.Lookup(name); state != tmpl.Unknown {
		return value, state
	}
	return o.base.Lookup(name)
}

func (o overlay) Children(prefix string) []string {
	if children := o.base.Children(prefix); children != nil {
		return children
	}
	return o.top.Children(prefix)
}

func (o overlay) Budget() *tmpl.Budget { return cmp.Or(o.base.Budget(), o.top.Budget()) }

// templateScope is one node's view of its template: all that a handler needs,
// and the variables that the template's text may use.
type templateScope struct {
	pass     *pass
	call     *call
	template *workflow.Template
	origin   origin
	// node is as it was when the scope was made.
	node   *workflow.Node
	inputs *workflow.Arguments
}

func (s *templateScope) Budget() *tmpl.Budget { return s.pass.globals.Budget() }

func (s *templateScope) parameters() []workflow.Parameter {
	if s.inputs == nil {
		return nil
	}
	return s.inputs.Parameters
}

func (s *templateScope) artifacts() []workflow.Artifact {
	if s.inputs == nil {
		return nil
	}
	return s.inputs.Artifacts
}

// outer is the scope around the template's text: that of the caller for an inline one.
func (s *templateScope) outer() tmpl.Scope {
	if s.call.target.inline != nil {
		return s.call.scope
	}
	return s.pass.globals
}

func (s *templateScope) Lookup(name string) (string, tmpl.State) {
	value, state := s.lookUpStrictly(name)
	if s.call.inHook && !strings.HasPrefix(name, "inputs.") {
		state = s.pass.makeOptional(name, state)
	}
	return value, state
}

// lookUpStrictly is Lookup with no allowance for a hook.
func (s *templateScope) lookUpStrictly(name string) (string, tmpl.State) {
	if key, ok := strings.CutPrefix(name, "inputs.parameters."); ok {
		if value, state := parameterValue(s.parameters(), key); state == tmpl.Present || s.call.target.inline == nil {
			return value, state
		}
	} else if name == "inputs.parameters" {
		return marshal(s.parameters()), tmpl.Present
	} else if key, ok := strings.CutPrefix(name, "outputs.parameters."); ok {
		return orPlainText(s.outputPath(key))
	} else if key, ok := strings.CutPrefix(name, "outputs.artifacts."); ok {
		return orPlainText(s.artifactPath(s.template.Outputs.Artifacts, key))
	} else if key, ok := strings.CutPrefix(name, "inputs.artifacts."); ok {
		if value, state := s.inputArtifact(key); state == tmpl.Present || s.call.target.inline == nil {
			return value, state
		}
	}
	value, state := overlay{locals{s}, s.outer()}.Lookup(name)
	if strings.HasPrefix(name, "workflow.parameters.") {
		value = bindLate(value, s)
	}
	return value, state
}

// orPlainText is for the tags under "outputs.", a root that other tools' templates use too.
func orPlainText(value string, state tmpl.State) (string, tmpl.State) {
	if state == tmpl.Absent {
		return "", tmpl.Unknown
	}
	return value, state
}

func (s *templateScope) outputPath(key string) (string, tmpl.State) {
	name, isPath := strings.CutSuffix(key, ".path")
	output := workflow.FindParameter(s.template.Outputs.Parameters, name)
	if !isPath || output == nil || output.ValueFrom == nil {
		return "", tmpl.Absent
	}
	return expandLeniently(output.ValueFrom.Path, pathScope{s}), tmpl.Present
}

func (s *templateScope) inputArtifact(key string) (string, tmpl.State) {
	name, isPath := strings.CutSuffix(key, ".path")
	if !isPath {
		return artifactValue(s.artifacts(), name)
	}
	if bound := workflow.FindArtifact(s.artifacts(), name); bound != nil {
		return bound.Path, tmpl.Present
	}
	return s.artifactPath(s.template.Inputs.Artifacts, key)
}

func (s *templateScope) artifactPath(declared []workflow.Artifact, key string) (string, tmpl.State) {
	name, isPath := strings.CutSuffix(key, ".path")
	artifact := workflow.FindArtifact(declared, name)
	if !isPath || artifact == nil {
		return "", tmpl.Absent
	}
	return expandLeniently(artifact.Path, pathScope{s}), tmpl.Present
}

// pathScope is a template's scope without the paths of its outputs and artifacts, so that no path is defined by itself.
type pathScope struct{ *templateScope }

func (s pathScope) Lookup(name string) (string, tmpl.State) {
	if strings.HasPrefix(name, "outputs.") || strings.HasPrefix(name, "inputs.artifacts.") {
		return "", tmpl.Absent
	}
	return s.templateScope.Lookup(name)
}

func (s *templateScope) Children(prefix string) []string {
	switch prefix {
	case "inputs", "outputs":
		return []string{"parameters", "artifacts"}
	case "inputs.artifacts":
		return artifactNames(s.artifacts())
	case "inputs.parameters":
		return parameterNames(s.parameters())
	}
	return overlay{locals{s}, s.outer()}.Children(prefix)
}

// locals are the variables that describe a node itself. The arguments of its call may use them too.
type locals struct{ s *templateScope }

func (l locals) Budget() *tmpl.Budget { return l.s.Budget() }

func (l locals) Lookup(name string) (string, tmpl.State) {
	c, node := l.s.call, l.s.node
	switch {
	case name == "node.name":
		return node.Name, tmpl.Present
	case name == "pod.name" && node.Type.HasPod():
		return workflow.PodName(&l.s.pass.wf.ObjectMeta, node), tmpl.Present
	case c.step != nil && name == c.frame.layout.root+".name":
		name := c.shortName()
		if c.attempt != nil {
			name = name[:strings.LastIndexByte(name, '(')]
		}
		return name, tmpl.Present
	case c.attempt != nil:
		return c.attempt.variables.Lookup(name)
	}
	return "", tmpl.Unknown
}

func (l locals) Children(prefix string) []string {
	switch {
	case prefix == "node" || prefix == "pod" && l.s.node.Type.HasPod():
		return []string{"name"}
	case l.s.call.attempt != nil:
		return l.s.call.attempt.variables.Children(prefix)
	}
	return nil
}

// namespace answers a lookup of a name that is at most a collection of variables.
func namespace(ours bool) (string, tmpl.State) {
	if ours {
		return "", tmpl.Absent
	}
	return "", tmpl.Unknown
}

func optional(value *string) (string, tmpl.State) {
	if value == nil {
		return "", tmpl.Absent
	}
	return *value, tmpl.Present
}

func parameterValue(parameters []workflow.Parameter, name string) (string, tmpl.State) {
	if parameter := workflow.FindParameter(parameters, name); parameter != nil {
		return optional((*string)(parameter.Value))
	}
	return "", tmpl.Absent
}

func parameterNames(parameters []workflow.Parameter) []string {
	names := make([]string, len(parameters))
	for i := range parameters {
		names[i] = parameters[i].Name
	}
	return names
}
