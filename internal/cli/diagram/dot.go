package diagram

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Graphviz reads backslashes and HTML entities in a label.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`)

// DOT returns a digraph for Graphviz.
func DOT(vertices []*Vertex) string {
	vertices = folded(vertices)
	s := newWriter(vertices)
	s.line(0, "digraph {")
	s.line(1, `graph [compound=true fontname=Helvetica fontsize=11 fontcolor=%q labeljust=l style=rounded]`, textColour)
	s.line(1, `node [shape=box style="rounded,filled" fontname=Helvetica fontsize=11 fontcolor=%q color=%q fillcolor=%q]`,
		textColour, plain.stroke, plain.fill)
	s.line(1, `edge [arrowsize=0.7 color=%q]`, plain.stroke)
	s.dot(vertices, 1)
	s.line(0, "}")
	return s.String()
}

func (s *writer) dot(vertices []*Vertex, depth int) {
	for _, v := range vertices {
		lines := v.lines(dotEscapes.Replace)
		name := s.names[v]
		attributes := `label="` + strings.Join(lines, `\n`) + `"`
		colours, painted := palettes[v.Phase()]
		if len(v.Inside) > 0 {
			s.line(depth, "subgraph cluster_%s {", name)
			s.line(depth+1, "graph [%s color=%q]", attributes, cmp.Or(colours, plain).stroke)
			s.dot(v.Inside, depth+1)
			s.line(depth, "}")
			continue
		}
		if painted {
			attributes += fmt.Sprintf(" color=%q fillcolor=%q", colours.stroke, colours.fill)
		}
		switch v.Kind {
		case Join:
			attributes += " shape=point"
		case Loop:
			attributes += " shape=box3d style=filled"
		case Suspend:
			attributes += " shape=hexagon style=filled"
		}
		s.line(depth, "%s [%s]", name, attributes)
	}
	for _, v := range vertices {
		for _, before := range v.After {
			s.dotEdge(before, v, depth)
		}
	}
}

// dotEdge joins two vertices. DOT cannot join boxes, so it joins a node inside each and clips the edge at the box.
func (s *writer) dotEdge(from, to *Vertex, depth int) {
	var attributes []string
	if len(from.Inside) > 0 {
		attributes = append(attributes, "ltail=cluster_"+s.names[from])
	}
	if len(to.Inside) > 0 {
		attributes = append(attributes, "lhead=cluster_"+s.names[to])
	}
	if len(attributes) > 0 { // or the box's border would leave no room for the edge
		attributes = append(attributes, "minlen=2")
	}
	if to.Hook {
		attributes = append(attributes, "style=dashed")
	}
	for len(from.Inside) > 0 {
		from = middle(ends(from.Inside), from.Inside[0])
	}
	for len(to.Inside) > 0 {
		starts := slices.DeleteFunc(slices.Clone(to.Inside), func(v *Vertex) bool { return len(v.After) > 0 })
		to = middle(starts, to.Inside[0])
	}
	edge := s.names[from] + " -> " + s.names[to]
	if len(attributes) > 0 {
		edge += " [" + strings.Join(attributes, " ") + "]"
	}
	s.line(depth, "%s", edge)
}

// middle returns the middle vertex. The fallback is for a cycle, which has no start and no end.
func middle(vertices []*Vertex, fallback *Vertex) *Vertex {
	if len(vertices) == 0 {
		return fallback
	}
	return vertices[len(vertices)/2]
}
