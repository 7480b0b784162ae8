package graph

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/tiphys-io/tiphys/workflow"
)

// maxPlanned bounds the vertices that come from templates, whose calls can multiply without end.
const maxPlanned = 10_000

// Resources returns the spec of a template resource, or nil if it is not at hand.
type Resources func(workflow.WorkflowTemplateRef) *workflow.Spec

// Plan returns the graph of what a spec may run. One with no entrypoint shows each of its templates.
func Plan(wf *workflow.Workflow, resources Resources) []*Vertex {
	spec := wf.Spec
	if ref := spec.WorkflowTemplateRef; ref != nil {
		base := resources(*ref)
		if base == nil {
			return []*Vertex{{ID: wf.Name, Label: ref.Name, Kind: Step, Notes: []string{ref.Kind()}}}
		}
		spec.Templates = slices.Concat(spec.Templates, base.Templates)
		spec.Entrypoint, spec.OnExit = cmp.Or(spec.Entrypoint, base.Entrypoint), cmp.Or(spec.OnExit, base.OnExit)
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
		if hook.Label == exitLabel {
			hook.After = last
		}
		all = append(all, hook)
	}
	if cleanup := wf.Annotations[workflow.AnnotationOnDelete]; cleanup != "" {
		v := p.step(wf.Name+"."+cleanupLabel, origin{}, &workflow.Step{Name: cleanupLabel, Template: cleanup})
		v.Hook = true
		all = append(all, v)
	}
	return all
}

// What follows a node's name and a dot in the names of its hooks.
const (
	exitLabel    = "onExit"
	hookLabel    = "hooks."
	cleanupLabel = "onDelete"
)

// An origin is the resource that a template is in. The zero one is the workflow itself.
type origin = workflow.WorkflowTemplateRef

// A planner draws steps that have not begun. It names them as the engine will.
type planner struct {
	workflowName string
	resources    Resources
	// templates gives each template one address. It holds nil for a resource that is not at hand.
	templates map[origin]map[string]*workflow.Template
	// calling holds the templates that enclose the step at hand.
	calling []*workflow.Template
	planned int
}

func newPlanner(workflowName string, spec *workflow.Spec, resources Resources) *planner {
	p := &planner{workflowName: workflowName, resources: resources, templates: map[origin]map[string]*workflow.Template{}}
	p.learn(origin{}, spec)
	return p
}

func (p *planner) learn(home origin, spec *workflow.Spec) {
	if p.templates[home] = nil; spec != nil {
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
		p.learn(home, p.resources(home))
	}
	return p.templates[home][name], home
}

// step draws one call, whose node would have that name.
func (p *planner) step(name string, from origin, step *workflow.Step) *Vertex {
	p.planned++
	v := &Vertex{ID: workflow.NodeID(p.workflowName, name), Label: step.Name, Kind: Step, Notes: stepNotes(step)}
	template, home := p.resolve(from, step)
	switch {
	case template == nil && p.templates[home] == nil: // It may well exist.
	case template == nil:
		v.Notes = append(v.Notes, "template not found")
	case template.Suspend != nil:
		v.Kind = Suspend
	case template.DAG == nil && template.Steps == nil && template.ContainerSet == nil:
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

// A drawing returns the vertex of a template's member, or nil to leave it out, and the hooks that follow it.
type drawing func(name string, step *workflow.Step) (*Vertex, []*Vertex)

// members returns the contents of a box, joined by the edges that its template has.
func (p *planner) members(id, name string, template *workflow.Template, draw drawing) []*Vertex {
	p.calling = append(p.calling, template)
	defer func() { p.calling = p.calling[:len(p.calling)-1] }()

	var hooks []*Vertex
	member := func(name string, step *workflow.Step) *Vertex {
		v, its := draw(name, step)
		for _, hook := range its {
			hook.After = []*Vertex{v}
		}
		hooks = append(hooks, its...)
		return v
	}
	stages := make([][]*Vertex, len(template.Steps))
	for i, steps := range template.Steps {
		for j := range steps {
			if v := member(name+"["+strconv.Itoa(i)+"]."+steps[j].Name, &steps[j]); v != nil {
				stages[i] = append(stages[i], v)
			}
		}
	}
	all := chain(id, stages)

	tasks, byName := tasksOf(template), map[string]*Vertex{}
	for i := range tasks {
		if v := member(name+"."+tasks[i].Name, &tasks[i].Step); v != nil {
			v.Notes = append(v.Notes, ruleNotes(&tasks[i])...)
			all, byName[tasks[i].Name] = append(all, v), v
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
	add := func(label string, hook workflow.Hook) {
		v := p.step(name+"."+label, from, &workflow.Step{Name: label, Template: hook.Template, TemplateRef: hook.TemplateRef, When: hook.Expression})
		v.Hook = true
		all = append(all, v)
	}
	for _, key := range slices.Sorted(maps.Keys(hooks)) {
		if key != workflow.ExitHook {
			add(hookLabel+key, hooks[key])
		}
	}
	if onExit != "" {
		add(exitLabel, workflow.Hook{Template: onExit})
	} else if exit, ok := hooks[workflow.ExitHook]; ok {
		add(exitLabel, exit)
	}
	return all
}
