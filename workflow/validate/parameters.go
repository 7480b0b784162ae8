package validate

import (
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// names indexes a list of parameters.
type names map[string]*workflow.Parameter

// hasTaggedKey reports whether any name may be among the keys.
func hasTaggedKey[V any](byName map[string]V) bool {
	for name := range byName {
		if tmpl.HasTag(name) {
			return true
		}
	}
	return false
}

func (c *checker) checkParameterNames(path string, parameters []workflow.Parameter, mayHaveTags bool) names {
	var found names
	for i, p := range parameters {
		c.checkValueName(index(path+".parameters", i)+".name", p.Name, found[p.Name] != nil, mayHaveTags)
		lazymap.Set(&found, p.Name, &parameters[i])
	}
	return found
}

func (c *checker) checkGlobalName(path, name string) {
	if name != "" {
		c.checkValueName(path+".globalName", name, false, true)
	}
}

// checkArguments checks the values that a workflow, a step or a hook passes.
func (c *checker) checkArguments(path string, arguments *workflow.Arguments, ofWorkflow bool) names {
	c.checkArtifactArguments(path, arguments.Artifacts, ofWorkflow)
	found := c.checkParameterNames(path, arguments.Parameters, !ofWorkflow)
	for i := range arguments.Parameters {
		p, field := &arguments.Parameters[i], index(path+".parameters", i)
		switch {
		case p.Value != nil:
			c.checkEnum(field, p)
		case ofWorkflow && c.partial:
		case ofWorkflow && p.ValueFrom != nil && p.ValueFrom.Event != "" && !yieldsValue(p):
			c.add(field, "parameter %q has no value: only an event binding fills in valueFrom.event; pass -p %[1]s=VALUE",
				p.Name)
		case ofWorkflow && (p.ValueFrom == nil || !yieldsValue(p) && p.ValueFrom.Supplied != nil):
			c.add(field, "parameter %q has no value: set value, or pass -p %s=VALUE", p.Name, p.Name)
		case p.ValueFrom == nil:
			c.add(field, "parameter %q has no value: set value or valueFrom", p.Name)
		}
		if from := p.ValueFrom; from != nil {
			c.checkConfigMapKey(field+".valueFrom", from.ConfigMapKeyRef)
			if !onlyFrom(from, "configMapKeyRef", "supplied", "event") {
				c.add(field+".valueFrom", "an argument takes valueFrom.configMapKeyRef; put variables and expressions in value")
			}
		}
	}
	return found
}

// yieldsValue reports whether an input or a workflow's parameter has a value when nobody gives it one.
func yieldsValue(p *workflow.Parameter) bool {
	if p.Value != nil || p.Default != nil {
		return true
	}
	from := p.ValueFrom
	return from != nil && (from.ConfigMapKeyRef != nil || from.Default != nil || from.Parameter != "" || from.Expression != "")
}

func (c *checker) checkEnum(path string, p *workflow.Parameter) {
	switch {
	case p.Enum == nil:
	case len(p.Enum) == 0:
		c.add(path+".enum", "must list at least one value")
	case !slices.Contains(p.Enum, *p.Value) && !tmpl.HasTag(string(*p.Value)):
		c.add(path+".value", "%q is not one of %q", *p.Value, p.Enum)
	}
}

// checkInputs reports the first few inputs of callee that a call leaves with no value.
func (c *checker) checkInputs(path string, callee *template, arguments names, artifacts []workflow.Artifact) {
	c.countCall(callee, arguments, artifacts)
	c.checkArtifactInputs(path, callee, artifacts)
	if hasTaggedKey(arguments) {
		return
	}
	const most = 10
	missing := 0
	for _, name := range callee.required {
		if arguments[name] != nil {
			continue
		}
		advice := "pass an argument of that name, or give the input a default"
		if path == "spec.entrypoint" {
			advice = "add it to spec.arguments, or pass -p " + name + "=VALUE"
		}
		advice += c.misspeltArgument(name, callee, arguments)
		c.add(path, "input %q of %s has no value: %s", name, callee.title(), advice)
		missing++
		if missing == most {
			return
		}
	}
}

func (c *checker) misspeltArgument(input string, callee *template, arguments names) string {
	if c.hints > maxHints {
		return ""
	}
	for _, argument := range slices.Sorted(maps.Keys(arguments)) {
		if callee.inputs[argument] != nil {
			continue
		}
		if hint := c.hint(argument, slices.Values([]string{input})); hint != "" {
			return ". The argument \"" + argument + "\" is unused" + hint
		}
	}
	return ""
}

func (t *template) title() string {
	if t.depth > 0 {
		return "the inline template"
	}
	if t.library.ref.Name != "" {
		return "template \"" + t.Name + "\" of " + describe(t.library.ref)
	}
	return "template \"" + t.Name + "\""
}

func (c *checker) checkOutputs(t *template, s *scope) {
	path := t.path + ".outputs"
	for i := range t.Outputs.Parameters {
		p, field := &t.Outputs.Parameters[i], index(path+".parameters", i)
		switch {
		case p.Value != nil && p.ValueFrom != nil:
			c.add(field, "has both value and valueFrom; keep one")
		case p.Value == nil && p.ValueFrom == nil && t.Plugin == nil: // a plugin supplies it
			c.add(field, "needs value or valueFrom")
		case p.ValueFrom != nil:
			from := p.ValueFrom
			c.checkOutputSource(field+".valueFrom", t, from)
			c.guarded(from.Default != nil, func() { s.checkExpression(field+".valueFrom.expression", from.Expression) })
		}
		c.checkGlobalName(field, p.GlobalName)
		checkTags(s, field, p)
	}
}

// onlyFrom reports whether from has exactly one source, and that is among allowed.
func onlyFrom(from *workflow.ValueFrom, allowed ...string) bool {
	sources := map[string]bool{
		"path": from.Path != "", "parameter": from.Parameter != "", "expression": from.Expression != "",
		"supplied": from.Supplied != nil, "configMapKeyRef": from.ConfigMapKeyRef != nil,
		"jsonPath": from.JSONPath != "", "jqFilter": from.JQFilter != "", "event": from.Event != "",
	}
	maps.DeleteFunc(sources, func(_ string, set bool) bool { return !set })
	return len(sources) == 1 && slices.ContainsFunc(allowed, func(source string) bool { return sources[source] })
}

// withParameters resolves a name that is given as one workflow parameter.
func (c *checker) withParameters(text string) string {
	if !tmpl.HasTag(text) || c.partial {
		return text
	}
	variable, _ := tmpl.WholeTag(text)
	if name, ok := strings.CutPrefix(variable, "workflow.parameters."); ok {
		if p := c.parameters[name]; p != nil && p.Value != nil {
			return string(*p.Value)
		}
	}
	return text
}

// A fallback is an input's own value or location. It is read only if some call passes no argument, and is checked only then.

// countCall records which inputs a call has arguments for.
func (c *checker) countCall(callee *template, arguments names, artifacts []workflow.Artifact) {
	if !c.reachable {
		return
	}
	callee.uses++
	for name := range arguments {
		lazymap.Set(&callee.passed, name, callee.passed[name]+1)
	}
	for i := range artifacts {
		name := artifacts[i].Name
		lazymap.Set(&callee.passedArtifacts, name, callee.passedArtifacts[name]+1)
	}
}

// withoutFallbacks returns the part of the inputs that every call uses.
func withoutFallbacks(inputs workflow.Arguments) workflow.Arguments {
	inputs.Parameters, inputs.Artifacts = slices.Clone(inputs.Parameters), slices.Clone(inputs.Artifacts)
	for i := range inputs.Parameters {
		p := &inputs.Parameters[i]
		p.Value, p.Default, p.ValueFrom = nil, nil, nil
	}
	for i := range inputs.Artifacts {
		inputs.Artifacts[i].ArtifactLocation = workflow.ArtifactLocation{}
	}
	return inputs
}

func (c *checker) checkFallbacks(s *scope) {
	t := s.template
	place := origin{site: site{template: t}}
	if !t.isEntry {
		place.grade = asRisk
	}
	c.at(place, func() {
		for i := range t.Inputs.Parameters {
			p, field := &t.Inputs.Parameters[i], index(t.path+".inputs.parameters", i)
			if t.passed[p.Name] == t.uses && !c.partial {
				continue
			}
			if p.ValueFrom != nil {
				c.checkConfigMapKey(field+".valueFrom", p.ValueFrom.ConfigMapKeyRef)
			}
			checkTags(s, field, &workflow.Parameter{Value: p.Value, Default: p.Default, ValueFrom: p.ValueFrom})
		}
		for i := range t.Inputs.Artifacts {
			if a := &t.Inputs.Artifacts[i]; t.passedArtifacts[a.Name] < t.uses || c.partial {
				checkTags(s, index(t.path+inputArtifacts, i), &a.ArtifactLocation)
			}
		}
	})
}
