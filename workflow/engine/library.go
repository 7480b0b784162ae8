package engine

import (
	"fmt"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
)

// library resolves templates, and keeps what is derived from each for the length of a pass.
type library struct {
	spec     *workflow.Spec
	byName   map[string]*workflow.Template
	resolved map[*workflow.Template]*workflow.Template
	layouts  map[*workflow.Template]*layout
}

func newLibrary(spec *workflow.Spec) *library {
	l := &library{
		spec:     spec,
		byName:   make(map[string]*workflow.Template, len(spec.Templates)),
		resolved: map[*workflow.Template]*workflow.Template{},
		layouts:  map[*workflow.Template]*layout{},
	}
	for i := range spec.Templates {
		l.byName[spec.Templates[i].Name] = &spec.Templates[i]
	}
	return l
}

// resolve returns the inline template, or else the named one, with spec.templateDefaults applied.
func (l *library) resolve(name string, inline *workflow.Template) (*workflow.Template, error) {
	written := inline
	if written == nil {
		if written = l.byName[name]; written == nil {
			return nil, fmt.Errorf("template %q is not defined", name)
		}
	}
	if l.spec.TemplateDefaults == nil {
		return written, nil
	}
	if template := l.resolved[written]; template != nil {
		return template, nil
	}
	template, err := defaults.Apply(written, l.spec.TemplateDefaults)
	if err != nil {
		return nil, fmt.Errorf("spec.templateDefaults: %w", err)
	}
	l.resolved[written] = template
	return template, nil
}

func (l *library) layout(template *workflow.Template) *layout {
	if l.layouts[template] == nil {
		l.layouts[template] = newLayout(template)
	}
	return l.layouts[template]
}
