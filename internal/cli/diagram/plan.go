package diagram

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// maxPlanned bounds the vertices that come from templates, whose calls can multiply without end.
const maxPlanned = 10_000

// Resources returns the spec of a template resource, or nil if it is not available.
type Resources func(workflow.WorkflowTemplateRef) *workflow.Spec

// Plan returns the diagram of what a spec may run. One with no entrypoint shows each of its templates.
func Plan(wf *workflow.Workflow, resources Resources) []*Vertex {
	spec := wf.Spec
	if ref := spec.WorkflowTemplateRef; ref != nil {
		base := resources(*ref)
		if base == nil {
			return []*Vertex{{ID: wf.Name, Label: ref.Name, Kind: Step, Notes: []string{ref.Kind()}}}
		}
		spec.Templates = slices.Concat(spec.Templates, base.Templates)
		spec.Entrypoint = cmp.Or(spec.Entrypoint, base.Entrypoint)
		spec.OnExit = cmp.Or(spec.OnExit, base.OnExit)
		hooks := map[string]workflow.Hook{}
		maps.Copy(hooks, base.Hooks)
		maps.Copy(hooks, spec.Hooks)
		spec.Hooks = hooks
	}
	p := newPlanner(wf.Name, &spec, resources)
	call := func(template string) *Vertex {
		return p.step(wf.Name, origin{}, &workflow.Step{Name: template, Template: template})
	}
	var all []*Vertex
	if spec.Entrypoint == "" {
		for i := range spec.Templates {
			all = append(all, call(spec.Templates[i].Name))
		}
		return all
	}
	all = unbox(call(spec.Entrypoint))
	last := ends(all)
	for _, hook := range p.hooks(wf.Name, origin{}, spec.OnExit, spec.Hooks) {
		if hook.Label == nodename.ExitLabel {
			hook.After = last
		}
		all = append(all, hook)
	}
	if cleanup := wf.Annotations[workflow.AnnotationOnDelete]; cleanup != "" {
		label := nodename.CleanupLabel
		v := p.step(nodename.Member(wf.Name, label), origin{}, &workflow.Step{Name: label, Template: cleanup})
		v.Hook = true
		all = append(all, v)
	}
	return all
}

// An origin is the resource that a template is in. The zero one is the workflow itself.
type origin = workflow.WorkflowTemplateRef

// A planner draws steps that have not begun. It names them as the engine will.
type planner struct {
	workflowName string
	resources    Resources
	// templates gives each template one address. It holds nil for a resource that is not available.
	templates map[origin]map[string]*workflow.Template
	// calling holds the templates that enclose the step that is being drawn.
	calling []*workflow.Template
	planned int
}

func newPlanner(workflowName string, spec *workflow.Spec, resources Resources) *planner {
	p := &planner{workflowName: workflowName, resources: resources, templates: map[origin]map[string]*workflow.Template{}}
	p.index(origin{}, spec)
	return p
}

func (p *planner) index(home origin, spec *workflow.Spec) {
	p.templates[home] = nil
	if spec != nil {
		p.templates[home] = map[string]*workflow.Template{}
		for i := range slices.Backward(spec.Templates) {
			p.templates[home][spec.Templates[i].Name] = &spec.Templates[i]
		}
	}
}

// resolve returns the template that a step calls, or nil, and the origin of the calls that it makes.
func (p *planner) resolve(from origin, step *workflow.Step) (*workflow.Template, origin) {
	if step.Inline != nil {
		return step.Inline, from
	}
	home, name := from, step.Template
	if ref := step.TemplateRef; ref != nil {
		home, name = ref.Resource(), ref.Template
	}
	if _, asked := p.templates[home]; !asked {
		p.index(home, p.resources(home))
	}
	return p.templates[home][name], home
}

// step draws one call, whose node would have that name.
func (p *planner) step(name string, from origin, step *workflow.Step) *Vertex {
	p.planned++
	v := &Vertex{ID: workflow.NodeID(p.workflowName, name), Label: step.Name, Kind: Step, Notes: stepNotes(step)}
	template, home := p.resolve(from, step)
	switch {
	case template == nil && p.templates[home] == nil: // Its resource is not available, so it may exist.
	case template == nil:
		v.Notes = append(v.Notes, "template not found")
	case template.Kind().Node == workflow.NodeSuspend:
		v.Kind = Suspend
	case !template.Kind().CallsTemplates() && template.ContainerSet == nil: // It has no members to draw.
	case slices.Contains(p.calling, template):
		v.Notes = append(v.Notes, "recursive")
	case p.planned > maxPlanned || len(p.calling) > workflow.MaxDepth:
		v.Notes = append(v.Notes, "too large to draw")
	default:
		v.Kind = Group
		v.Inside = p.members(v.ID, name, template, func(name string, step *workflow.Step) (*Vertex, []*Vertex) {
			return p.step(name, home, step), p.hooks(name, home, step.OnExit, step.Hooks)
		})
	}
	if template != nil {
		v.Notes = append(v.Notes, templateNotes(template)...)
	}
	if step.Loops() {
		v.Kind = Loop
	}
	return v
}

// A drawFunc returns the vertex of a template's member, or nil to leave it out, and the hooks that follow it.
type drawFunc func(name string, step *workflow.Step) (*Vertex, []*Vertex)

// members returns the contents of a box, joined by the edges that its template has.
func (p *planner) members(id, name string, template *workflow.Template, draw drawFunc) []*Vertex {
	p.calling = append(p.calling, template)
	defer func() { p.calling = p.calling[:len(p.calling)-1] }()

	var hooks []*Vertex
	member := func(name string, step *workflow.Step) *Vertex {
		v, ownHooks := draw(name, step)
		for _, hook := range ownHooks {
			hook.After = []*Vertex{v}
		}
		hooks = append(hooks, ownHooks...)
		return v
	}
	stages := make([][]*Vertex, len(template.Steps))
	for i, steps := range template.Steps {
		for j := range steps {
			if v := member(nodename.Member(nodename.Group(name, i), steps[j].Name), &steps[j]); v != nil {
				stages[i] = append(stages[i], v)
			}
		}
	}
	all := chain(id, stages)

	tasks := tasksOf(template)
	byName := map[string]*Vertex{}
	for i := range tasks {
		if v := member(nodename.Member(name, tasks[i].Name), &tasks[i].Step); v != nil {
			if strings.ContainsAny(tasks[i].Depends, ".|!") { // It says more than the edges do.
				v.Notes = append(v.Notes, "if "+tasks[i].Depends)
			}
			all = append(all, v)
			byName[tasks[i].Name] = v
		}
	}
	for i := range tasks {
		for _, before := range tasks[i].After() {
			if v := byName[tasks[i].Name]; v != nil && byName[before] != nil {
				v.After = append(v.After, byName[before])
			}
		}
	}
	return append(all, hooks...)
}

// tasksOf treats the containers of a set as tasks too.
func tasksOf(template *workflow.Template) []workflow.Task {
	if template.DAG != nil {
		return template.DAG.Tasks
	}
	var tasks []workflow.Task
	if set := template.ContainerSet; set != nil {
		for i := range set.Containers {
			step := workflow.Step{Name: set.Containers[i].Name, Inline: &workflow.Template{}}
			tasks = append(tasks, workflow.Task{Step: step, Dependencies: set.Containers[i].Dependencies})
		}
	}
	return tasks
}

// hooks draws the hooks of the node of that name, the exit handler last.
func (p *planner) hooks(name string, from origin, onExit string, hooks map[string]workflow.Hook) []*Vertex {
	var all []*Vertex
	add := func(hookName string, hook workflow.Hook) {
		label, _ := nodename.MemberOf(name, hookName)
		step := &workflow.Step{Name: label, Template: hook.Template, TemplateRef: hook.TemplateRef, When: hook.Expression}
		v := p.step(hookName, from, step)
		v.Hook = true
		all = append(all, v)
	}
	for _, key := range slices.Sorted(maps.Keys(hooks)) {
		if key != workflow.ExitHook {
			add(nodename.Hook(name, key), hooks[key])
		}
	}
	if onExit != "" {
		add(nodename.Exit(name), workflow.Hook{Template: onExit})
	} else if exit, ok := hooks[workflow.ExitHook]; ok {
		add(nodename.Exit(name), exit)
	}
	return all
}

func stepNotes(step *workflow.Step) []string {
	notes := callNotes(step.Name, step.Template, step.TemplateRef)
	switch sequence := step.WithSequence; {
	case step.WithItems != nil:
		notes = append(notes, "for "+display.Count(len(step.WithItems), "item"))
	case step.WithParam != "":
		notes = append(notes, "for each of "+step.WithParam)
	case sequence != nil && sequence.Count != nil:
		notes = append(notes, sequence.Count.String()+" times")
	case sequence != nil && sequence.End != nil:
		start := "0"
		if sequence.Start != nil {
			start = sequence.Start.String()
		}
		notes = append(notes, "for "+start+" to "+sequence.End.String())
	}
	if step.When != "" {
		notes = append(notes, "when "+step.When)
	}
	return notes
}

// callNotes names a step's template, unless the step's own name does.
func callNotes(label, template string, ref *workflow.TemplateRef) []string {
	switch {
	case ref != nil:
		return []string{ref.Name + "/" + ref.Template}
	case template != "" && template != label:
		return []string{template}
	}
	return nil
}

func templateNotes(template *workflow.Template) []string {
	var notes []string
	if suspend := template.Suspend; suspend != nil && suspend.Duration != "" {
		notes = append(notes, "waits "+string(suspend.Duration))
	} else if suspend != nil {
		notes = append(notes, "waits for approval")
	}
	if retry := template.RetryStrategy; retry != nil && retry.Limit != nil {
		notes = append(notes, "retry limit "+retry.Limit.String())
	} else if retry != nil {
		notes = append(notes, "retries without limit")
	}
	if template.Daemon != nil && *template.Daemon {
		notes = append(notes, "daemon")
	}
	return notes
}
