package validate

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// globals are the names under workflow.outputs.
type globals struct {
	names     names
	artifacts []workflow.Artifact // each under its globalName
	dynamic   bool                // some globalName holds a tag or is in another resource, so any name may exist
}

func (c *checker) globalOutputs() *globals {
	if c.globals == nil {
		c.globals = &globals{names: names{}, dynamic: c.partial || hooksRefer(c.spec.Hooks)}
		c.globals.gather(c.spec.TemplateDefaults)
		for i := range c.spec.Templates {
			c.globals.gather(&c.spec.Templates[i])
		}
	}
	return c.globals
}

func (g *globals) gather(t *workflow.Template) {
	if t == nil {
		return
	}
	for i := range t.Outputs.Parameters {
		if p := &t.Outputs.Parameters[i]; p.GlobalName != "" {
			g.names[p.GlobalName] = p
			g.dynamic = g.dynamic || tmpl.HasTag(p.GlobalName)
		}
	}
	for i := range t.Outputs.Artifacts {
		if name := t.Outputs.Artifacts[i].GlobalName; name != "" {
			g.artifacts = append(g.artifacts, workflow.Artifact{Name: name})
			g.dynamic = g.dynamic || tmpl.HasTag(name)
		}
	}
	for step := range t.Members() {
		g.dynamic = g.dynamic || step.TemplateRef != nil || hooksRefer(step.Hooks)
		g.gather(step.Inline)
	}
}

func hooksRefer(hooks map[string]workflow.Hook) bool {
	for _, hook := range hooks {
		if hook.TemplateRef != nil {
			return true
		}
	}
	return false
}
