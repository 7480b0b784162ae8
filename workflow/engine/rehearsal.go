package engine

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// maxRehearsals bounds the templates that are looked at for one cleanup, which may be recursive.
const maxRehearsals = 128

// rehearsal finds what a cleanup will use by building its pods ahead of time.
type rehearsal struct {
	pass  *pass
	found map[Reference]bool
	left  int
}

// originals returns the objects that the cleanup would use if it ran now.
func (p *pass) originals() []Reference {
	config, _ := annotated.ParseOnDelete(p.wf.Annotations) // what is wrong is reported at the deletion
	if config == nil {
		return nil
	}
	defer func(saved round) {
		if p.wf.Status.Phase.Finished() { // until then, a step may yet write a ConfigMap that is read only once
			saved.needs.ConfigMaps = p.needs.ConfigMaps
		}
		p.round, p.mapsRead = saved, nil
	}(p.round)
	p.mapsRead = map[string]bool{}
	r := &rehearsal{pass: p, found: map[Reference]bool{}, left: maxRehearsals}
	r.call(origin{}, target{name: config.Template}, p.workflowArguments(), p.globals)
	if config.Exec {
		if scope, err := p.targetScope(config.Target, rehearsedNode()); err == nil {
			r.build(scope)
		}
	}
	for name := range p.mapsRead {
		r.note(KindConfigMap, &name)
	}
	return slices.SortedFunc(maps.Keys(r.found), func(a, b Reference) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), strings.Compare(a.Name, b.Name))
	})
}

func rehearsedNode() *workflow.Node { return &workflow.Node{Type: workflow.NodePod} }

func (p *pass) rehearsing() bool { return p.mapsRead != nil }

func (r *rehearsal) call(from origin, t target, arguments workflow.Arguments, caller tmpl.Scope) {
	t.name = expandLeniently(t.name, caller)
	template, home, err := r.pass.templates.resolve(from, t)
	if r.left--; err != nil || r.left < 0 {
		return
	}
	scope := &templateScope{pass: r.pass, template: template, origin: home, node: rehearsedNode(), call: &call{
		target: t, scope: blanks{caller}, arguments: func() workflow.Arguments { return arguments },
	}}
	_ = r.pass.bind(scope) // what stays unbound is blank
	if bodyType(template).HasPod() {
		r.build(scope)
	}
	members := r.pass.templates.layout(template).members
	for _, name := range slices.Sorted(maps.Keys(members)) {
		step := members[name].step
		r.call(home, stepTarget(step), step.Arguments, scope)
		if step.OnExit != "" {
			r.call(home, target{name: step.OnExit}, r.pass.workflowArguments(), scope)
		}
		for _, name := range slices.Sorted(maps.Keys(step.Hooks)) {
			hook := step.Hooks[name]
			r.call(home, hookTarget(&hook), hook.Arguments, scope)
		}
	}
}

func (r *rehearsal) build(s *templateScope) {
	request := r.pass.newRequest(s)
	request.Scope, request.Detached = blanks{s}, workflow.DetachedForCleanup
	_ = r.pass.planTransfers(request, s) // the rest of the pod is still worth knowing
	for {
		pod, err := steppod.Build(request)
		need, again := errors.AsType[*steppod.NeedEntrypoint](err)
		if !again {
			if err == nil {
				VisitReferences(&pod.Spec, r.note)
			}
			return
		}
		lazymap.Set(&request.Entrypoints, need.Image, steppod.Entrypoint{Entrypoint: []string{"unknown"}})
	}
}

// note skips a name that still has a tag or a blank in it, and a Secret of the store's, whose clone any pod could mount.
func (r *rehearsal) note(kind ReferenceKind, name *string) {
	refusal := r.pass.in.Settings.admitReference(r.pass.wf.Namespace, Reference{kind, *name})
	if refusal == nil && len(validation.IsDNS1123Subdomain(*name)) == 0 {
		r.found[Reference{kind, *name}] = true
	}
}
