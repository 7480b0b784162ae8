package diagram

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// maxNesting leaves room for a loop and a retry around each call.
const maxNesting = 3 * workflow.MaxDepth

// Live returns the diagram of a stored workflow, whose nodes must be expanded. Steps that have yet to
// begin are drawn from its templates, so that the diagram keeps its shape while the workflow runs.
func Live(wf *workflow.Workflow) []*Vertex {
	spec := wf.EffectiveSpec()
	if len(wf.Status.Nodes) == 0 {
		planned := &workflow.Workflow{ObjectMeta: wf.ObjectMeta, Spec: *spec}
		if len(spec.Templates) > 0 { // The resource that it refers to has been merged into it.
			planned.Spec.WorkflowTemplateRef = nil
		}
		return Plan(planned, storedIn(wf))
	}
	l := &live{
		nesting: nest(wf.Name, wf.Status.Nodes), drawn: map[*workflow.Node]*Vertex{}, parents: map[*Vertex]*Vertex{},
		planner: newPlanner(wf.Name, spec, storedIn(wf)),
	}
	roots := l.contents(nil, 0)
	l.addEdges()

	var main, rest []*Vertex
	for _, root := range roots {
		if root.Node.Name == wf.Name {
			main = append(main, unbox(root)...)
			continue
		}
		root.Label, _ = nodename.MemberOf(wf.Name, root.Label)
		root.After = nil
		root.Hook = root.Hook || nodename.InCleanup(wf.Name, root.Node.Name)
		rest = append(rest, root)
	}
	isExit := func(v *Vertex) bool { return v.Label == nodename.ExitLabel }
	if !slices.ContainsFunc(rest, isExit) && !wf.Status.Phase.Finished() {
		hooks := l.hooks(wf.Name, origin{}, spec.OnExit, spec.Hooks)
		rest = append(rest, slices.DeleteFunc(hooks, func(v *Vertex) bool { return !isExit(v) })...)
	}
	if i := slices.IndexFunc(rest, isExit); i >= 0 {
		rest[i].After = ends(main)
	}
	return append(main, rest...)
}

// storedIn returns the template resources as status.storedTemplates has them.
func storedIn(wf *workflow.Workflow) Resources {
	specs := map[origin]*workflow.Spec{}
	for key, template := range wf.Status.StoredTemplates {
		home := originOf(path.Dir(key))
		specs[home] = cmp.Or(specs[home], &workflow.Spec{})
		specs[home].Templates = append(specs[home].Templates, template)
	}
	return func(home origin) *workflow.Spec { return specs[home] }
}

func originOf(scope string) origin {
	if name, ok := strings.CutPrefix(scope, "cluster/"); ok {
		return origin{Name: name, ClusterScope: true}
	} else if name, ok := strings.CutPrefix(scope, "namespaced/"); ok {
		return origin{Name: name}
	}
	return origin{}
}

// live draws the nodes of a status, and has its planner draw the steps that have no node yet.
type live struct {
	*planner
	*nesting
	drawn   map[*workflow.Node]*Vertex
	parents map[*Vertex]*Vertex
}

func (l *live) contents(box *workflow.Node, depth int) []*Vertex {
	var all []*Vertex
	for _, node := range l.inside[box] {
		v := l.vertex(node, depth)
		all = append(all, v)
		l.parents[v] = l.drawn[box]
	}
	return all
}

func (l *live) vertex(node *workflow.Node, depth int) *Vertex {
	v := &Vertex{ID: node.ID, Label: cmp.Or(node.DisplayName, node.Name), Kind: Step, Hook: node.IsHook(), Node: node}
	v.Notes = callNotes(v.Label, node.TemplateName, node.TemplateRef)
	l.drawn[node] = v
	if depth < maxNesting {
		v.Inside = l.contents(node, depth+1)
	}
	switch {
	case node.Type == workflow.NodeSuspend:
		v.Kind = Suspend
	case node.Type == workflow.NodeTaskGroup:
		v.Kind = Loop
	case node.Type == workflow.NodeRetry:
		v.Kind = Retry
		for i := 1; i < len(v.Inside); i++ {
			v.Inside[i].After = []*Vertex{v.Inside[i-1]}
		}
	case node.Type == workflow.NodeSteps || node.Type == workflow.NodeDAG || len(v.Inside) > 0:
		v.Kind = Group
		v.Inside = l.complete(v)
	}
	return v
}

// complete puts a box's members in their template's order, and adds those that have not begun.
func (l *live) complete(box *Vertex) []*Vertex {
	node := box.Node
	call := &workflow.Step{Template: node.TemplateName, TemplateRef: node.TemplateRef}
	template, home := l.resolve(originOf(node.TemplateScope), call)
	if template == nil {
		return l.stagesByName(box)
	}
	left := make(map[string]*Vertex, len(box.Inside))
	for _, v := range box.Inside {
		left[v.Node.Name] = v
	}
	all := l.members(box.ID, node.Name, template, func(name string, step *workflow.Step) (*Vertex, []*Vertex) {
		v := left[name]
		delete(left, name)
		// A box that succeeded will run no more members, as after a memoization hit.
		if v == nil && node.Phase != workflow.Succeeded && l.planned <= maxPlanned {
			v = l.step(name, home, step)
		}
		return v, nil
	})
	return append(all, slices.DeleteFunc(box.Inside, func(v *Vertex) bool { return left[v.Node.Name] != v })...)
}

// stagesByName orders a box's members by their step groups, for an inline template, which the status does not name.
func (l *live) stagesByName(box *Vertex) []*Vertex {
	var stages [][]*Vertex
	var rest []*Vertex
	var last *workflow.Node
	for _, v := range box.Inside {
		switch group := l.stage[v.Node]; group {
		case nil:
			rest = append(rest, v)
		case last:
			stages[len(stages)-1] = append(stages[len(stages)-1], v)
		default:
			stages = append(stages, []*Vertex{v})
			last = group
		}
	}
	return append(chain(box.ID, stages), rest...)
}

// addEdges adds the edges of the status. One that starts deep inside a box starts at that box instead.
func (l *live) addEdges() {
	type edge struct{ from, to *Vertex }
	known := map[edge]bool{}
	for _, v := range l.drawn {
		for _, before := range v.After {
			known[edge{before, v}] = true
		}
	}
	for _, node := range l.ordered {
		for _, id := range node.Children {
			from, to := l.drawn[node], l.drawn[l.nodes[id]]
			for from != nil && to != nil && l.parents[from] != l.parents[to] {
				from = l.parents[from]
			}
			if e := (edge{from, to}); from != nil && to != nil && from != to && !known[e] {
				known[e] = true
				to.After = append(to.After, from)
			}
		}
	}
}
