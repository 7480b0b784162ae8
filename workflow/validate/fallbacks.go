package validate

import (
	"slices"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
)

// An input's own value or location is read only if some call passes no argument for it, and is checked only then.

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
				c.checkValueFrom(field+".valueFrom", p.ValueFrom)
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
