//go:build linux

package localrun

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// A Library is a workflow's spec and the template resources beside it, before the run. Its methods edit them in place.
// They need not be valid.
type Library struct {
	Own       *workflow.Spec
	resources map[workflow.WorkflowTemplateRef]*workflow.Spec
	// layers are the specs that make up the workflow's own, the strongest first.
	layers []*workflow.Spec
	// calls are all that a run may make, and made those of each template.
	calls []call
	made  map[*workflow.Template][]call
	// open is set if a tag or the cleanup names a template, so that any may be called by any step.
	open bool
}

// A call is a use of a template.
type call struct {
	template *workflow.Template
	// caller and step are nil unless it is a step's or a task's.
	caller *workflow.Template
	step   *workflow.Step
}

// NewLibrary follows the calls of a workflow. The defaults may be nil.
func NewLibrary(wf, defaults *workflow.Workflow, resources map[workflow.WorkflowTemplateRef]*workflow.Spec) *Library {
	l := &Library{Own: &wf.Spec, resources: resources, layers: []*workflow.Spec{&wf.Spec}, made: map[*workflow.Template][]call{}}
	if ref := wf.Spec.WorkflowTemplateRef; ref != nil && resources[*ref] != nil {
		l.layers = append(l.layers, resources[*ref])
	}
	if defaults != nil {
		l.layers = append(l.layers, &defaults.Spec)
	}
	l.follow(call{}, l.layers, l.entrypoint(), nil)
	for _, spec := range l.layers {
		l.followHooks(l.layers, spec.OnExit, spec.Hooks)
	}
	l.follow(call{}, l.layers, cleanupTemplate(wf, l.layers), nil)
	if l.open {
		for _, spec := range slices.Concat(l.layers, slices.Collect(maps.Values(resources))) {
			for i := range spec.Templates {
				l.add(call{template: &spec.Templates[i]}, []*workflow.Spec{spec})
			}
		}
	}
	return l
}

func cleanupTemplate(wf *workflow.Workflow, layers []*workflow.Spec) string {
	name := wf.Annotations[workflow.AnnotationOnDelete]
	for _, spec := range layers {
		if spec.WorkflowMetadata != nil {
			name = cmp.Or(name, spec.WorkflowMetadata.Annotations[workflow.AnnotationOnDelete])
		}
	}
	return name
}

func (l *Library) entrypoint() (name string) {
	for _, spec := range l.layers {
		name = cmp.Or(name, spec.Entrypoint)
	}
	return name
}

func findTemplate(scope []*workflow.Spec, name string) *workflow.Template {
	for _, spec := range scope {
		if i := slices.IndexFunc(spec.Templates, func(t workflow.Template) bool { return t.Name == name }); i >= 0 {
			return &spec.Templates[i]
		}
	}
	return nil
}

// follow adds the call of a template that has a name in the scope, or a reference.
func (l *Library) follow(c call, scope []*workflow.Spec, name string, ref *workflow.TemplateRef) {
	if ref != nil {
		l.open = l.open || strings.Contains(ref.Name, "{{")
		scope, name = []*workflow.Spec{cmp.Or(l.resources[ref.Resource()], &workflow.Spec{})}, ref.Template
	}
	l.open = l.open || strings.Contains(name, "{{")
	if c.template = findTemplate(scope, name); c.template != nil {
		l.add(c, scope)
	}
}

func (l *Library) followHooks(scope []*workflow.Spec, onExit string, hooks map[string]workflow.Hook) {
	l.follow(call{}, scope, onExit, nil)
	for _, hook := range hooks {
		l.follow(call{}, scope, hook.Template, hook.TemplateRef)
	}
}

func (l *Library) add(c call, scope []*workflow.Spec) {
	l.calls = append(l.calls, c)
	if c.caller != nil {
		l.made[c.caller] = append(l.made[c.caller], c)
	}
	if _, seen := l.made[c.template]; seen {
		return
	}
	l.made[c.template] = nil
	for step := range c.template.Members() {
		l.open = l.open || strings.Contains(step.Name, "{{")
		if inner := (call{template: step.Inline, caller: c.template, step: step}); step.Inline != nil {
			l.add(inner, scope)
		} else {
			l.follow(inner, scope, step.Template, step.TemplateRef)
		}
		l.followHooks(scope, step.OnExit, step.Hooks)
	}
}

// argumentArtifacts names the artifacts that the workflow may be given.
func (l *Library) argumentArtifacts() (names []string) {
	var artifacts []workflow.Artifact
	for _, spec := range l.layers {
		artifacts = append(artifacts, spec.Arguments.Artifacts...)
	}
	if entrypoint := findTemplate(l.layers, l.entrypoint()); entrypoint != nil {
		artifacts = append(artifacts, entrypoint.Inputs.Artifacts...)
	}
	for _, a := range artifacts {
		names = append(names, a.Name)
	}
	return names
}

// Parameters returns those that the workflow or its entrypoint declares.
func (l *Library) Parameters() (declared []workflow.Parameter) {
	for _, spec := range l.layers {
		declared = append(declared, spec.Arguments.Parameters...)
	}
	if entrypoint := findTemplate(l.layers, l.entrypoint()); entrypoint != nil {
		declared = append(declared, entrypoint.Inputs.Parameters...)
	}
	return declared
}

// names returns those that a run may come to.
func (l *Library) names() *stub.Names {
	reached := &workflow.Spec{Hooks: map[string]workflow.Hook{}}
	for template := range l.made {
		if template.Name != "" {
			reached.Templates = append(reached.Templates, *template)
		}
	}
	for _, spec := range l.layers {
		maps.Copy(reached.Hooks, spec.Hooks)
	}
	return stub.NamesIn(reached)
}

// named returns the calls that a target may name. It reports false if the files cannot tell.
func (l *Library) named(target stub.Target) (calls []call, certain bool) {
	text := target.String()
	path := nodename.ParsePath(text)
	calls = l.calls
	for i, segment := range path {
		if i > 0 {
			outer := calls
			calls = nil
			for _, c := range outer {
				calls = append(calls, l.made[c.template]...)
			}
		}
		calls = slices.DeleteFunc(slices.Clone(calls), func(c call) bool { return c.step == nil || c.step.Name != segment.Step })
	}
	if len(calls) == 0 {
		name := strings.TrimPrefix(text, "template/")
		calls = slices.DeleteFunc(slices.Clone(l.calls), func(c call) bool { return c.template.Name != name })
	}
	special := slices.ContainsFunc(path, func(s nodename.Segment) bool { return s.Step == nodename.CleanupLabel }) || path.NamesHook()
	return calls, !l.open && !special
}

// leaves returns the calls, among and inside some, of templates that call no others.
func (l *Library) leaves(calls []call) (leaves []call) {
	seen := map[*workflow.Template]bool{}
	for queue := slices.Clone(calls); len(queue) > 0; queue = queue[1:] {
		if c := queue[0]; !c.template.Kind().CallsTemplates() {
			leaves = append(leaves, c)
		} else if !seen[c.template] {
			seen[c.template] = true
			queue = append(queue, l.made[c.template]...)
		}
	}
	return leaves
}

// KeepStubsLocal sends to the local cluster's store the output artifacts of each template that a stub lets succeed.
// The steps after it then look there, and nothing that is made up reaches a real bucket.
// Unless the files may name another repository, a template that names no location is left alone, and so is still reused.
func (l *Library) KeepStubsLocal(plan *Plan, hasRepositories bool) {
	for _, spec := range l.layers {
		hasRepositories = hasRepositories || spec.ArtifactRepositoryRef != nil ||
			spec.TemplateDefaults != nil && spec.TemplateDefaults.ArchiveLocation != nil
	}
	hasFolder := func(t *workflow.Template) bool { return t.ArchiveLocation != nil && t.ArchiveLocation.Kind() != "" }
	isElsewhere := func(a workflow.Artifact) bool { return a.Kind() != "" && !a.KeyOnly() && !inStore(&a) }
	for _, rule := range slices.Concat(plan.Flags.Stubs, plan.Files.Stubs) {
		calls, _ := l.named(rule.Target)
		if !slices.ContainsFunc(rule.Runs, func(o stub.Outcome) bool { return len(o.Artifacts) > 0 || succeeds(&o) }) {
			continue
		}
		for _, c := range l.leaves(calls) {
			if t := c.template; hasRepositories || hasFolder(t) || slices.ContainsFunc(t.Outputs.Artifacts, isElsewhere) {
				keepLocal(t)
			}
		}
	}
}

func keepLocal(template *workflow.Template) {
	inStoreAt := func(key string) workflow.ArtifactLocation {
		return workflow.ArtifactLocation{Plugin: &workflow.PluginArtifact{Name: workflow.StoreName, Key: key}}
	}
	for i := range template.Outputs.Artifacts {
		switch output := &template.Outputs.Artifacts[i]; {
		case output.KeyOnly() && output.Key() != "":
			output.ArtifactLocation = inStoreAt(output.Key())
		case !inStore(output):
			output.ArtifactLocation = workflow.ArtifactLocation{}
			template.ArchiveLocation = new(inStoreAt(""))
		}
	}
}
