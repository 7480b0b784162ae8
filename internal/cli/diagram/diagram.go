// Package diagram draws a workflow as boxes inside boxes, from its spec alone or from its status too, and writes
// that as Mermaid or DOT. It talks to no cluster.
//
// Anyone who may create a workflow can write its status, so nothing here assumes that one is consistent.
package diagram

import (
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
)

// Kind says how a vertex is drawn.
type Kind string

// A Join stands between two groups of parallel steps, in place of an edge for every pair.
const (
	Step    Kind = "step"
	Suspend Kind = "suspend"
	Group   Kind = "group"
	Loop    Kind = "loop"
	Retry   Kind = "retry"
	Join    Kind = "join"
)

// A Vertex is a step, or a box of them. Edges join only the vertices of one box, so each box can be laid out by itself.
type Vertex struct {
	// ID is that of the step's node, which is known before the step begins.
	ID    string
	Label string
	Kind  Kind
	// Notes say what the step calls and when. Like the label, they are the user's text.
	Notes []string
	// Hook marks a lifecycle hook, an exit handler or a cleanup.
	Hook bool
	// Node is nil until the step begins.
	Node *workflow.Node

	After  []*Vertex
	Inside []*Vertex
}

// Phase is "" until the step begins.
func (v *Vertex) Phase() workflow.Phase {
	switch {
	case v.Node == nil:
		return ""
	case v.Node.Phase == "":
		return workflow.Pending
	}
	return v.Node.Phase
}

// Visit visits the vertices and all inside them, each box before its contents. The outermost have no parent.
func Visit(vertices []*Vertex, visit func(v, parent *Vertex)) { visitInside(vertices, nil, visit) }

func visitInside(vertices []*Vertex, parent *Vertex, visit func(v, parent *Vertex)) {
	for _, v := range vertices {
		visit(v, parent)
		visitInside(v.Inside, v, visit)
	}
}

// chain makes each stage follow the one before, and returns them all as the contents of the box with that ID.
func chain(id string, stages [][]*Vertex) []*Vertex {
	var all, last []*Vertex
	for _, stage := range stages {
		if len(stage) == 0 {
			continue
		}
		if len(last) > 1 && len(stage) > 1 {
			join := &Vertex{ID: id + ">" + stage[0].ID, Kind: Join, After: last}
			all = append(all, join)
			last = []*Vertex{join}
		}
		for _, v := range stage {
			v.After = append(v.After, last...)
		}
		all = append(all, stage...)
		last = stage
	}
	return all
}

// ends returns the vertices, other than hooks, that nothing but a hook follows.
func ends(vertices []*Vertex) []*Vertex {
	followed := map[*Vertex]bool{}
	for _, v := range vertices {
		for _, before := range v.After {
			followed[before] = followed[before] || !v.Hook
		}
	}
	return slices.DeleteFunc(slices.Clone(vertices), func(v *Vertex) bool { return followed[v] || v.Hook })
}

// unbox returns what is drawn for the entrypoint: a box around everything would say nothing.
func unbox(main *Vertex) []*Vertex {
	if main.Kind == Group && len(main.Inside) > 0 {
		return main.Inside
	}
	return []*Vertex{main}
}
