package unittest

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
)

// A placedTarget is a name that a case uses.
type placedTarget struct {
	manifestfile.Place
	stub.Target
}

func (s *subject) checkTargets(targets []placedTarget) (problems manifestfile.Problems) {
	if s.isPartlyKnown() {
		return nil
	}
	for _, target := range targets {
		if err := s.names.Check(target.Target); err != nil {
			problems = append(problems, target.Problem("%v", err))
		}
	}
	return problems
}

// isPartlyKnown reports whether a library is missing, or is named by a tag. Only a run can then tell which steps there are.
func (s *subject) isPartlyKnown() bool {
	return slices.ContainsFunc(s.specs, func(spec placedSpec) bool {
		return slices.ContainsFunc(referencesOf(spec.Spec), func(ref workflow.WorkflowTemplateRef) bool { return s.template(ref) == nil })
	})
}

// checkGivens finds the names that are misspelt, or that none of the entrypoints takes. An empty one is the workflow's own.
func (s *subject) checkGivens(g *givens, entrypoints ...string) manifestfile.Problems {
	var targets []placedTarget
	for _, rule := range g.Stubs {
		targets = append(targets, placedTarget{rule.Place, rule.Target})
	}
	for _, rule := range g.Approvals {
		targets = append(targets, placedTarget{rule.Place, rule.Target})
	}
	problems := s.checkTargets(targets)
	if s.isPartlyKnown() {
		return problems
	}
	templates, parameters, artifacts := s.declared(entrypoints)
	if name := g.entrypoint.text; g.entrypoint.isSet() && !slices.Contains(templates, name) {
		problems = append(problems, g.entrypoint.Problem("there is no template %q%s", name, stub.Choices(name, templates)))
	}
	for _, p := range g.parameters {
		if !slices.Contains(parameters, p.name) && !s.mentionsParameter(p.name) {
			problems = append(problems, p.Problem("the workflow has no parameter %q%s", p.name, stub.Choices(p.name, parameters)))
		}
	}
	for _, a := range g.artifacts {
		if !slices.Contains(artifacts, a.name) {
			problems = append(problems, a.Problem("the workflow has no input artifact %q%s", a.name, stub.Choices(a.name, artifacts)))
		}
	}
	return problems
}

// base returns the specs that the workflow is made of: its own, that of its workflowTemplateRef, and the defaults.
func (s *subject) base() []*workflow.Spec {
	specs := []*workflow.Spec{s.specs[0].Spec}
	if ref := specs[0].WorkflowTemplateRef; ref != nil && s.template(*ref) != nil {
		specs = append(specs, &s.template(*ref).Spec)
	}
	if s.set.Defaults != nil {
		specs = append(specs, &s.set.Defaults.Spec)
	}
	return specs
}

// declared returns the names of the templates that can be an entrypoint, and of the arguments that the workflow
// takes, or the given entrypoints, or its exit handler and hooks.
func (s *subject) declared(entrypoints []string) (templates, parameters, artifacts []string) {
	add := func(arguments *workflow.Arguments) {
		for _, parameter := range arguments.Parameters {
			parameters = append(parameters, parameter.Name)
		}
		for _, artifact := range arguments.Artifacts {
			artifacts = append(artifacts, artifact.Name)
		}
	}
	takers, own := slices.Clone(entrypoints), ""
	for _, spec := range s.base() {
		own, takers = cmp.Or(own, spec.Entrypoint), append(takers, spec.OnExit)
		for _, hook := range spec.Hooks {
			takers = append(takers, hook.Template)
		}
	}
	if slices.Contains(entrypoints, "") {
		takers = append(takers, own)
	}
	for _, spec := range s.base() {
		add(&spec.Arguments)
		for i := range spec.Templates {
			templates = append(templates, spec.Templates[i].Name)
			if slices.Contains(takers, spec.Templates[i].Name) {
				add(&spec.Templates[i].Inputs)
			}
		}
	}
	slices.Sort(parameters)
	slices.Sort(artifacts)
	return templates, slices.Compact(parameters), slices.Compact(artifacts)
}

// mentionsParameter allows for a template resource that reads a parameter which it leaves its callers to declare.
func (s *subject) mentionsParameter(name string) bool {
	tag := regexp.MustCompile(`workflow\.parameters(\.|\[\\?["'])` + regexp.QuoteMeta(name) + `[^\w-]`)
	return slices.ContainsFunc(s.specs, func(spec placedSpec) bool { return tag.Match(spec.document.JSON) })
}
