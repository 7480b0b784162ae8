// Package templates finds the template that a call names, and works out the shape of a Steps or DAG template.
package templates

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Target is how a call names its template: by one of these.
type Target struct {
	Name   string
	Ref    *workflow.TemplateRef
	Inline *workflow.Template
}

// OfStep returns the target of a step or a task.
func OfStep(step *workflow.Step) Target { return Target{step.Template, step.TemplateRef, step.Inline} }

// OfHook returns the target of a hook.
func OfHook(hook *workflow.Hook) Target { return Target{Name: hook.Template, Ref: hook.TemplateRef} }

// ExitHook returns the exit handler of a workflow, a step or a task, if it has one. The field onExit is its short form.
func ExitHook(onExit string, hooks map[string]workflow.Hook) (hook workflow.Hook, ok bool) {
	if onExit != "" {
		return workflow.Hook{Template: onExit}, true
	}
	hook, ok = hooks[workflow.ExitHook]
	return hook, ok
}

// As returns the target with the names that a node has recorded, in which the tags are expanded.
func (t Target) As(node *workflow.Node) Target {
	return Target{node.TemplateName, node.TemplateRef, t.Inline}
}

// place returns the resource that has the template, and its name there.
func (t Target) place(caller Resource) (Resource, string) {
	if t.Ref != nil && t.Inline == nil {
		return t.Ref.Resource(), t.Ref.Template
	}
	return caller, t.Name
}

// Resource is where a template is written: a WorkflowTemplate, a ClusterWorkflowTemplate, or Own.
type Resource = workflow.WorkflowTemplateRef

// Own stands for the workflow itself.
var Own Resource

// Library resolves the templates of one spec, and keeps what it has derived from them.
type Library struct {
	wf      *draft.Draft
	facts   *facts.Reader
	globals tmpl.Scope
	// ownScope is the templateScope of a node that one of the workflow's own templates calls.
	ownScope string

	byName       map[string]*workflow.Template
	stored       map[string]*workflow.Template
	withDefaults map[*workflow.Template]*workflow.Template
	layouts      map[*workflow.Template]*Layout
	sizes        map[*workflow.Template]int
	works        map[*workflow.Template]Work
	listLengths  map[string]int
	// ownsStored is set once status.storedTemplates is a copy that may be changed.
	ownsStored bool
}

// New returns the library of the workflow's current spec. Tags in the names of templates are expanded in globals.
func New(wf *draft.Draft, reader *facts.Reader, globals tmpl.Scope) *Library {
	templates := wf.Spec.Templates
	l := &Library{wf: wf, facts: reader, globals: globals, ownScope: "local/"}
	if !wf.FromTemplate() {
		l.ownScope += wf.Name
	}
	l.byName = make(map[string]*workflow.Template, len(templates))
	for i := range slices.Backward(templates) { // of two with one name, the first counts
		l.byName[templates[i].Name] = &templates[i]
	}
	return l
}

// For returns the library for a later step of the same run, with all that this one has derived.
func (l *Library) For(wf *draft.Draft, reader *facts.Reader, globals tmpl.Scope) *Library {
	next := *l
	next.wf, next.facts, next.globals, next.ownsStored = wf, reader, globals, false
	return &next
}

// HasStoredMore reports whether this step has added to status.storedTemplates.
func (l *Library) HasStoredMore() bool { return l.ownsStored }

// ScopeName names a resource as node.templateScope and the keys of status.storedTemplates do.
func (l *Library) ScopeName(resource Resource) string {
	if resource == Own {
		return l.ownScope
	}
	return resource.Scope()
}

// Resolve returns a call's template, with spec.templateDefaults applied, and the resource that has it.
// A plain name is looked up in the caller's resource.
func (l *Library) Resolve(caller Resource, t Target) (*workflow.Template, Resource, error) {
	resource, name := t.place(caller)
	written, err := l.written(resource, name, t)
	if err != nil || l.wf.Spec.TemplateDefaults == nil {
		return written, resource, err
	}
	if l.withDefaults[written] == nil {
		merged, err := defaults.Apply(written, l.wf.Spec.TemplateDefaults)
		if err != nil {
			return nil, resource, fmt.Errorf("spec.templateDefaults: %w", err)
		}
		lazymap.Set(&l.withDefaults, written, merged)
	}
	return l.withDefaults[written], resource, nil
}

// Known is Resolve for a call that has yet to begin. It asks for nothing, and returns nil if the template is not at hand.
func (l *Library) Known(caller Resource, t Target) (*workflow.Template, Resource) {
	resource, name := t.place(caller)
	if tmpl.HasTag(name) || t.Inline == nil && (resource != Own || t.Ref != nil) && !l.isStored(resource, name) {
		return nil, resource
	}
	template, resource, _ := l.Resolve(caller, t) // an error is reported when the call begins
	return template, resource
}

func (l *Library) written(resource Resource, name string, t Target) (*workflow.Template, error) {
	switch {
	case t.Inline != nil:
		return t.Inline, nil
	case resource != Own || t.Ref != nil:
		return l.referenced(resource, name)
	case l.byName[name] == nil:
		return nil, fmt.Errorf("template %q is not defined", name)
	}
	return l.byName[name], nil
}

// referenced returns a template of a resource as it was at its first use.
func (l *Library) referenced(resource Resource, name string) (*workflow.Template, error) {
	key := l.ScopeName(resource) + "/" + name
	if template := l.stored[key]; template != nil {
		return template, nil
	}
	if !l.isStored(resource, name) {
		if _, err := l.facts.Template(resource); err != nil {
			return nil, err
		}
		l.store(resource, name)
	}
	template, found := l.wf.Status.StoredTemplates[key]
	if !found {
		return nil, fmt.Errorf("%s %q has no template %q", resource.Kind(), resource.Name, name)
	}
	lazymap.Set(&l.stored, key, &template)
	return &template, nil
}

func (l *Library) isStored(resource Resource, name string) bool {
	_, stored := l.wf.Status.StoredTemplates[l.ScopeName(resource)+"/"+name]
	return stored
}

// Layout returns the shape of a template, which has no members unless it is a Steps or DAG template.
func (l *Library) Layout(template *workflow.Template) *Layout {
	if l.layouts[template] == nil {
		lazymap.Set(&l.layouts, template, newLayout(template, l.wf.Spec.Volumes))
	}
	return l.layouts[template]
}

// HasStored reports whether status.storedTemplates has any template of a resource.
func (l *Library) HasStored(resource Resource) bool {
	prefix := l.ScopeName(resource) + "/"
	for key := range l.wf.Status.StoredTemplates {
		if strings.HasPrefix(key, prefix) {
			return true
		}
	}
	return false
}

// StoreAll copies to the status what the workflow's own templates and hooks refer to.
func (l *Library) StoreAll() {
	if len(l.facts.Templates) == 0 {
		return
	}
	for _, template := range l.byName {
		l.storeCalls(Own, template)
	}
	for _, hook := range l.wf.Spec.Hooks {
		l.storeTarget(Own, OfHook(&hook))
	}
}

// store copies a template to the status, with all that it calls in the resources
// at hand, so that an edit made while the workflow runs cannot mix two versions of them.
func (l *Library) store(ref Resource, name string) {
	key := l.ScopeName(ref) + "/" + name
	resource := l.facts.Templates[ref].Object
	if resource == nil || l.isStored(ref, name) {
		return
	}
	i := slices.IndexFunc(resource.Spec.Templates, func(t workflow.Template) bool { return t.Name == name })
	if i < 0 {
		return
	}
	status := l.wf.EditStatus()
	l.works = nil // they may have counted this template as one step
	if !l.ownsStored {
		status.StoredTemplates = maps.Clone(status.StoredTemplates)
		l.ownsStored = true
	}
	lazymap.Set(&status.StoredTemplates, key, withPodMetadata(resource.Spec.Templates[i], resource.Spec.PodMetadata))
	l.storeCalls(ref, &resource.Spec.Templates[i])
}

// withPodMetadata gives a template its resource's spec.podMetadata, which is the one setting that a templateRef brings along.
func withPodMetadata(template workflow.Template, shared *workflow.Metadata) workflow.Template {
	if shared != nil && template.Kind().Node.HasPod() {
		template.Metadata.Labels = defaults.Union(template.Metadata.Labels, shared.Labels)
		template.Metadata.Annotations = defaults.Union(template.Metadata.Annotations, shared.Annotations)
	}
	return template
}

func (l *Library) storeCalls(caller Resource, template *workflow.Template) {
	for _, m := range l.Layout(template).Members {
		l.storeTarget(caller, OfStep(m.Step))
		l.storeTarget(caller, Target{Name: m.Step.OnExit})
		for _, hook := range m.Step.Hooks {
			l.storeTarget(caller, OfHook(&hook))
		}
	}
}

func (l *Library) storeTarget(caller Resource, t Target) {
	if t.Inline != nil {
		l.storeCalls(caller, t.Inline)
		return
	}
	resource, name := t.place(caller)
	resource.Name = tmpl.ExpandOrKeep(resource.Name, l.globals)
	l.store(resource, tmpl.ExpandOrKeep(name, l.globals))
}
