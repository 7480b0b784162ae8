package teardown

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/podnode"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// maxDryRunCalls bounds the templates that are looked at for one cleanup, which may be recursive.
const maxDryRunCalls = 128

// dryRun finds the objects that a cleanup will use, by building its pods ahead of time.
// It has needs and variables of its own, and is the source of the values that come from the cluster.
type dryRun struct {
	*state.State
	found map[reference.Object]bool
	calls int
}

// objectsOfCleanup returns the ConfigMaps and Secrets that the cleanup would use if it ran now.
func objectsOfCleanup(s *state.State) []reference.Object {
	wf := s.Workflow
	config, _ := annotated.ParseOnDelete(wf.Annotations) // what is wrong is reported at the deletion
	if config == nil {
		return nil
	}
	r := &dryRun{State: &state.State{Settings: s.Settings, Workflow: wf}, found: map[reference.Object]bool{}}
	r.Facts = &facts.Reader{Facts: s.Facts.Facts}
	r.Values = scope.NewResolver(wf, r, s.Env)
	r.Templates = templates.New(wf, r.Facts, r.Values.Globals)

	r.call(templates.Own, templates.Target{Name: config.Template}, nil, r.Values.Globals)
	if config.Exec {
		if target, err := podnode.InvokeTarget(r.State, config.Target, &workflow.Node{Type: workflow.NodePod}); err == nil {
			r.build(target)
		}
	}
	if wf.Status.Phase.Finished() { // until then, a step may yet write a ConfigMap that is read only once
		s.Facts.Needs.ConfigMaps = append(s.Facts.Needs.ConfigMaps, r.Facts.Needs.ConfigMaps...)
	}
	return slices.SortedFunc(maps.Keys(r.found), func(a, b reference.Object) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), strings.Compare(a.Name, b.Name))
	})
}

// ConfigMapValue implements scope.Sources. It goes on with a blank for a value that is not yet known, to find the rest.
func (r *dryRun) ConfigMapValue(ref *corev1.ConfigMapKeySelector) (string, error) {
	r.add(reference.ConfigMap, &ref.Name)
	value, err := scope.Cluster{Workflow: r.Workflow, Facts: r.Facts}.ConfigMapValue(ref)
	if errors.Is(err, facts.ErrPending) {
		return "", nil
	}
	return value, err
}

// PinPackage implements scope.Sources, and pins nothing.
func (r *dryRun) PinPackage(location workflow.ArtifactLocation) (workflow.ArtifactLocation, error) {
	return location, nil
}

// call looks at a template and all that it calls. Nil arguments are the workflow's.
func (r *dryRun) call(from templates.Resource, target templates.Target, arguments *workflow.Arguments, variables tmpl.Scope) {
	r.calls++
	target.Name = tmpl.ExpandOrKeep(target.Name, variables)
	template, resource, err := r.Templates.Resolve(from, target)
	if err != nil || r.calls > maxDryRunCalls {
		return
	}
	caller := &scope.Caller{Scope: scope.Blanks{Scope: variables}, Arguments: arguments, Inline: target.Inline != nil}
	in := r.Values.Invoke(caller, template, resource, &workflow.Node{Type: workflow.NodePod})
	_, _ = in.Bind() // what stays unbound is blank
	if template.Kind().Node.HasPod() && template.Plugin == nil {
		r.build(in)
	}
	members := r.Templates.Layout(template).Members
	for _, name := range slices.Sorted(maps.Keys(members)) {
		step := members[name].Step
		r.call(resource, templates.OfStep(step), &step.Arguments, in)
		if step.OnExit != "" {
			r.call(resource, templates.Target{Name: step.OnExit}, nil, in)
		}
		for _, name := range slices.Sorted(maps.Keys(step.Hooks)) {
			hook := step.Hooks[name]
			r.call(resource, templates.OfHook(&hook), &hook.Arguments, in)
		}
	}
}

func (r *dryRun) build(in *scope.Invocation) {
	request, _, _ := podnode.NewRequest(r.State, in) // the rest of the pod is still worth knowing
	request.Scope = scope.Blanks{Scope: in}
	request.Detached = workflow.DetachedForCleanup
	for {
		pod, err := steppod.Build(request)
		if need, ok := errors.AsType[*steppod.NeedEntrypoint](err); ok {
			lazymap.Set(&request.Entrypoints, need.Image, steppod.Entrypoint{Entrypoint: []string{"unknown"}})
			continue
		}
		if err == nil {
			reference.Visit(&pod.Spec, r.add)
		}
		return
	}
}

// add skips a name that still has a tag or a blank in it, and a Secret of the store's, whose copy any pod could mount.
func (r *dryRun) add(kind reference.Kind, name *string) {
	object := reference.Object{Kind: kind, Name: *name}
	if r.Settings.AdmitObject(r.Workflow.Namespace, object) == nil && len(validation.IsDNS1123Subdomain(*name)) == 0 {
		r.found[object] = true
	}
}
