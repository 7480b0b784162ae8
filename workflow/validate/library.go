package validate

import (
	"fmt"
	"maps"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Resources finds a template resource. It returns nil and no error if that cannot be
// known here, and the reference is then accepted. An error is reported, as it is, at
// the field that refers. It is asked at most once for each resource.
type Resources func(workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error)

func (r Resources) find(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
	if r == nil {
		return nil, nil
	}
	return r(ref)
}

func describe(ref workflow.WorkflowTemplateRef) string {
	return fmt.Sprintf("%s %q", ref.Kind(), ref.Name)
}

// library is the templates that can call each other by a plain name: the
// workflow's own, or those of one template resource.
type library struct {
	ref    workflow.WorkflowTemplateRef // zero for the workflow's own
	byName map[string]*template

	// A resource's templates are prepared on first use: the others are for other workflows.
	written []workflow.Template
	known   bool
	err     error
}

// enter makes l the place of the names and fields that are checked next.
func (c *checker) enter(l *library) {
	c.library, c.in = l, l.ref
}

// indexTemplates enters the workflow's own library, and returns its templates.
func (c *checker) indexTemplates() []template {
	templates := make([]template, len(c.spec.Templates))
	byName := make(map[string]*template, len(templates))
	c.enter(&library{byName: byName, known: true})
	var names grade
	if c.partial || c.spec.WorkflowTemplateRef != nil {
		names = asRisk // Argo's controller does not look at the names in a template resource
	}
	for i := range templates {
		t := &templates[i]
		*t = c.prepare(index("spec.templates", i), &c.spec.Templates[i])
		name := c.spec.Templates[i].Name
		c.graded(names, func() {
			c.checkName(t.path, name)
			if first := byName[name]; first == nil {
				byName[name] = t
			} else if name != "" {
				c.add(t.path+".name", "%q is also the name of %s", name, first.path)
			}
		})
	}
	return templates
}

// open returns the library of a template resource.
func (c *checker) open(ref workflow.WorkflowTemplateRef) *library {
	if l := c.libraries[ref]; l != nil {
		return l
	}
	resource, err := c.resources.find(ref)
	l := &library{ref: ref, err: err}
	if resource != nil && err == nil {
		l.written, l.known = resource.Spec.Templates, true
		l.byName = make(map[string]*template, len(l.written))
		for i := len(l.written) - 1; i >= 0; i-- {
			l.byName[l.written[i].Name] = &template{written: &l.written[i], path: index("spec.templates", i)}
		}
	}
	lazymap.Set(&c.libraries, ref, l)
	return l
}

// lookUp returns the template of that name in l, ready for use, or nil.
func (c *checker) lookUp(l *library, name string) *template {
	t := l.byName[name]
	if t != nil && t.Template == nil {
		defer c.enter(c.library)
		c.enter(l)
		c.at(origin{}, func() { *t = c.prepare(t.path, t.written) })
	}
	return t
}

// markCalled queues t to be checked, once. That is what ends a cycle of calls.
func (c *checker) markCalled(t *template) {
	if !c.reachable {
		return
	}
	c.calls = append(c.calls, call{c.origin.site, t})
	if !t.called {
		t.called = true
		c.called = append(c.called, t)
	}
}

// findTemplate resolves a call and queues its template to be checked. It
// returns nil if there is none, or if the name is only known at run time.
func (c *checker) findTemplate(path, name string) *template {
	return c.findIn(c.library, path, name)
}

func (c *checker) findIn(l *library, path, name string) *template {
	name = c.withParameters(name)
	if tmpl.HasTag(name) {
		return nil
	}
	t := c.lookUp(l, name)
	switch {
	case t != nil:
		c.markCalled(t)
	case l == c.library:
		c.add(path, "there is no template %q%s", name, c.hint(name, maps.Keys(l.byName)))
	default:
		c.add(path, "%s has no template %q%s", describe(l.ref), name, c.hint(name, maps.Keys(l.byName)))
	}
	return t
}

// findReferenced is findTemplate for a templateRef.
func (c *checker) findReferenced(path string, ref *workflow.TemplateRef) *template {
	if ref.Name == "" || ref.Template == "" {
		c.add(path, "needs both name and template")
		return nil
	}
	l := c.libraryOf(ref)
	switch {
	case l == nil:
	case l.err != nil:
		c.add(path+".name", "%v", l.err)
	case l.known:
		return c.findIn(l, path+".template", ref.Template)
	}
	return nil
}

// libraryOf returns nil if the resource is only known at run time, or is never needed.
func (c *checker) libraryOf(ref *workflow.TemplateRef) *library {
	resource := ref.Resource()
	resource.Name = c.withParameters(resource.Name)
	if resource.Name == "" || tmpl.HasTag(resource.Name) || !c.reachable {
		return nil
	}
	return c.open(resource)
}

// findQuietly resolves a call that is made in l, and neither reports nor queues anything.
func (c *checker) findQuietly(l *library, name string, ref *workflow.TemplateRef) *template {
	if ref != nil {
		l, name = c.libraryOf(ref), ref.Template
	}
	if l == nil || name == "" {
		return nil
	}
	return c.lookUp(l, c.withParameters(name))
}
