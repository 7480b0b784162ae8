package engine

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
)

// origin is the resource in which a plain template name is looked up. The zero value is the workflow itself.
type origin = workflow.WorkflowTemplateRef

// target is how a call names its template: by one of these.
type target struct {
	name   string
	ref    *workflow.TemplateRef
	inline *workflow.Template
}

func stepTarget(step *workflow.Step) target {
	return target{step.Template, step.TemplateRef, step.Inline}
}

func hookTarget(hook *workflow.Hook) target {
	return target{name: hook.Template, ref: hook.TemplateRef}
}

// as returns the target with the names that a node has recorded, in which the tags are expanded.
func (t target) as(node *workflow.Node) target {
	return target{node.TemplateName, node.TemplateRef, t.inline}
}

// place returns where the template is, seen from the caller's origin, and its name there.
func (t target) place(caller origin) (origin, string) {
	if t.ref != nil && t.inline == nil {
		return t.ref.Resource(), t.ref.Template
	}
	return caller, t.name
}

// scopeName is an origin as node.templateScope and the keys of status.storedTemplates spell it.
func (p *pass) scopeName(o origin) string {
	if o == (origin{}) {
		return p.localScope
	}
	return o.Scope()
}

// library resolves templates, and keeps what is derived from each for the length of a pass.
type library struct {
	pass     *pass
	byName   map[string]*workflow.Template
	frozen   map[string]*workflow.Template
	resolved map[*workflow.Template]*workflow.Template
	layouts  map[*workflow.Template]*layout
	// ownsStored is set once status.storedTemplates is a copy that may be changed.
	ownsStored bool
}

func newLibrary(p *pass) *library {
	templates := p.wf.Spec.Templates
	l := &library{
		pass:     p,
		byName:   make(map[string]*workflow.Template, len(templates)),
		resolved: map[*workflow.Template]*workflow.Template{},
		layouts:  map[*workflow.Template]*layout{},
	}
	for i := range slices.Backward(templates) { // of two with one name, the first counts
		l.byName[templates[i].Name] = &templates[i]
	}
	return l
}

// resolve returns a call's template, with spec.templateDefaults applied, and the origin of the calls that it makes.
func (l *library) resolve(caller origin, t target) (*workflow.Template, origin, error) {
	home, name := t.place(caller)
	written, err := t.inline, error(nil)
	switch {
	case written != nil:
	case home != origin{} || t.ref != nil:
		written, err = l.referenced(home, name)
	default:
		if written = l.byName[name]; written == nil {
			err = fmt.Errorf("template %q is not defined", name)
		}
	}
	if err != nil || l.pass.wf.Spec.TemplateDefaults == nil {
		return written, home, err
	}
	if l.resolved[written] == nil {
		if l.resolved[written], err = defaults.Apply(written, l.pass.wf.Spec.TemplateDefaults); err != nil {
			return nil, home, fmt.Errorf("spec.templateDefaults: %w", err)
		}
	}
	return l.resolved[written], home, nil
}

// referenced returns a template of a resource as it was at first use.
func (l *library) referenced(home origin, name string) (*workflow.Template, error) {
	key := l.pass.scopeName(home) + "/" + name
	if template := l.frozen[key]; template != nil {
		return template, nil
	}
	if _, stored := l.pass.wf.Status.StoredTemplates[key]; !stored {
		if _, err := l.pass.resource(home); err != nil {
			return nil, err
		}
		l.freeze(home, name)
	}
	template, found := l.pass.wf.Status.StoredTemplates[key]
	if !found {
		return nil, fmt.Errorf("%s %q has no template %q", home.Kind(), home.Name, name)
	}
	lazymap.Set(&l.frozen, key, &template)
	return &template, nil
}

// resource returns a template resource as it is now, or asks for it.
func (p *pass) resource(ref origin) (*workflow.WorkflowTemplate, error) {
	switch fact, known := p.in.Facts.Templates[ref]; {
	case ref.Name == "":
		return nil, fmt.Errorf("the reference to a %s has no name", ref.Kind())
	case !known:
		return nil, ask(p, &p.needs.Templates, ref)
	case fact.Err != nil:
		return nil, fmt.Errorf("reading %s %q: %w", ref.Kind(), ref.Name, fact.Err)
	case fact.Object == nil:
		return nil, fmt.Errorf("%s %q not found", ref.Kind(), ref.Name)
	default:
		return fact.Object, nil
	}
}

// freeze stores a template, and all that it calls in the resources at hand, so that
// an edit made while the workflow runs cannot mix two versions of them.
func (l *library) freeze(home origin, name string) {
	status, key := &l.pass.wf.Status, l.pass.scopeName(home)+"/"+name
	resource := l.pass.in.Facts.Templates[home].Object
	if _, stored := status.StoredTemplates[key]; stored || resource == nil {
		return
	}
	i := slices.IndexFunc(resource.Spec.Templates, func(t workflow.Template) bool { return t.Name == name })
	if i < 0 {
		return
	}
	if !l.ownsStored {
		status.StoredTemplates, l.ownsStored = maps.Clone(status.StoredTemplates), true
	}
	lazymap.Set(&status.StoredTemplates, key, withPodMetadata(resource.Spec.Templates[i], resource.Spec.PodMetadata))
	l.pass.changed(Advanced)
	l.freezeCalls(home, &resource.Spec.Templates[i])
}

// withPodMetadata gives a template its resource's spec.podMetadata, which is the one setting that a templateRef brings along.
func withPodMetadata(template workflow.Template, shared *workflow.Metadata) workflow.Template {
	if shared != nil && bodyType(&template).HasPod() {
		template.Metadata.Labels = defaults.Union(template.Metadata.Labels, shared.Labels)
		template.Metadata.Annotations = defaults.Union(template.Metadata.Annotations, shared.Annotations)
	}
	return template
}

func (l *library) freezeCalls(caller origin, template *workflow.Template) {
	for _, m := range l.layout(template).members {
		l.freezeTarget(caller, stepTarget(m.step))
		l.freezeTarget(caller, target{name: m.step.OnExit})
		for _, hook := range m.step.Hooks {
			l.freezeTarget(caller, hookTarget(&hook))
		}
	}
}

func (l *library) freezeTarget(caller origin, t target) {
	if t.inline != nil {
		l.freezeCalls(caller, t.inline)
		return
	}
	home, name := t.place(caller)
	home.Name = expandLeniently(home.Name, l.pass.globals)
	l.freeze(home, expandLeniently(name, l.pass.globals))
}

// freezeAll stores what the workflow's own templates and hooks refer to.
func (l *library) freezeAll() {
	if len(l.pass.in.Facts.Templates) == 0 {
		return
	}
	for _, template := range l.byName {
		l.freezeCalls(origin{}, template)
	}
	for _, hook := range l.pass.wf.Spec.Hooks {
		l.freezeTarget(origin{}, hookTarget(&hook))
	}
}

func (l *library) layout(template *workflow.Template) *layout {
	if l.layouts[template] == nil {
		l.layouts[template] = newLayout(template, l.pass.wf.Spec.Volumes)
	}
	return l.layouts[template]
}
