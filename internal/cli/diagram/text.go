package diagram

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// A loop or a retry of more than foldAbove shows only the first few that failed, and counts the rest.
	foldAbove     = 10
	shownFailures = 3

	maxLineWidth = 60
)

// A palette is the colours of a phase. They are dark on light, so that they can be read on any background.
type palette struct{ fill, stroke string }

const textColour = "#1f2430"

var (
	plain    = palette{"#ffffff", "#8b93a3"}
	palettes = map[workflow.Phase]palette{
		workflow.Pending:   {"#fff6dd", "#b7791f"},
		workflow.Running:   {"#e3efff", "#2563eb"},
		workflow.Succeeded: {"#e2f6e9", "#178a4c"},
		workflow.Failed:    {"#fde8e8", "#d92d33"},
		workflow.Error:     {"#fde8e8", "#d92d33"},
		workflow.Skipped:   {"#eef0f3", "#8b93a3"},
		workflow.Omitted:   {"#eef0f3", "#8b93a3"},
	}
)

// folded returns a copy of the vertices in which no loop is large.
func folded(vertices []*Vertex) []*Vertex {
	copies := make(map[*Vertex]*Vertex, len(vertices))
	all := make([]*Vertex, len(vertices))
	for i, v := range vertices {
		all[i] = new(*v)
		copies[v] = all[i]
	}
	for _, v := range all {
		after := v.After
		v.After = nil
		for _, before := range after {
			if copies[before] != nil {
				v.After = append(v.After, copies[before])
			}
		}
		if v.Node != nil && (v.Kind == Loop || v.Kind == Retry) && len(v.Inside) > foldAbove {
			counts := map[workflow.Phase]int{}
			for _, item := range v.Inside {
				counts[item.Phase()]++
			}
			v.Notes = append(slices.Clip(v.Notes), display.PhaseCounts(counts))
			failed := slices.DeleteFunc(slices.Clone(v.Inside), func(item *Vertex) bool { return !item.Phase().Unsuccessful() })
			v.Inside = failed[:min(len(failed), shownFailures)]
		}
		v.Inside = folded(v.Inside)
	}
	return all
}

// lines returns what is written in a vertex. The phase is there too, for those who cannot tell the colours apart.
func (v *Vertex) lines(escape func(string) string) []string {
	lines := append([]string{v.Label}, v.Notes...)
	if phase := v.Phase(); phase != "" && phase != workflow.Succeeded {
		lines = append(lines, string(phase))
	}
	for i, line := range lines {
		lines[i] = escape(display.Clip(display.Clean(strings.Join(strings.Fields(line), " ")), maxLineWidth))
	}
	return lines
}

// A writer builds the text of a picture. It names vertices by number, so no user's text is ever an identifier.
type writer struct {
	strings.Builder
	names map[*Vertex]string
}

func newWriter(vertices []*Vertex) *writer {
	s := &writer{names: map[*Vertex]string{}}
	Visit(vertices, func(v, _ *Vertex) { s.names[v] = "n" + strconv.Itoa(len(s.names)) })
	return s
}

func (s *writer) line(depth int, format string, args ...any) {
	s.WriteString(strings.Repeat("  ", depth) + fmt.Sprintf(format, args...) + "\n")
}

// Mermaid returns a flowchart.
func Mermaid(vertices []*Vertex) string {
	vertices = folded(vertices)
	s := newWriter(vertices)
	s.line(0, "flowchart TD")
	s.mermaid(vertices, 1)

	painted := map[workflow.Phase][]string{}
	Visit(vertices, func(v, _ *Vertex) {
		if _, known := palettes[v.Phase()]; known {
			painted[v.Phase()] = append(painted[v.Phase()], s.names[v])
		}
	})
	for _, phase := range slices.Sorted(maps.Keys(painted)) {
		s.line(1, "classDef %s fill:%s,stroke:%s,color:%s", phase, palettes[phase].fill, palettes[phase].stroke, textColour)
		s.line(1, "class %s %s", strings.Join(painted[phase], ","), phase)
	}
	return s.String()
}

func (s *writer) mermaid(vertices []*Vertex, depth int) {
	for _, v := range vertices {
		label := cmp.Or(strings.Join(v.lines(escapeMermaid), "<br>"), " ") // An empty one would not parse.
		switch name := s.names[v]; {
		case len(v.Inside) > 0:
			// Mermaid leaves a box's title the room of one line.
			s.line(depth, `subgraph %s ["%s"]`, name, strings.ReplaceAll(label, "<br>", " · "))
			s.line(depth+1, "direction TB")
			s.mermaid(v.Inside, depth+1)
			s.line(depth, "end")
		case v.Kind == Join:
			s.line(depth, `%s((" "))`, name)
		case v.Kind == Loop:
			s.line(depth, `%s[["%s"]]`, name, label)
		case v.Kind == Suspend:
			s.line(depth, `%s{{"%s"}}`, name, label)
		default:
			s.line(depth, `%s("%s")`, name, label)
		}
	}
	for _, v := range vertices {
		arrow := "-->"
		if v.Hook {
			arrow = "-.->"
		}
		for _, before := range v.After {
			s.line(depth, "%s %s %s", s.names[before], arrow, s.names[v])
		}
	}
}

// escapeMermaid spells as an entity all that could be syntax, HTML, Markdown, an icon or a formula.
func escapeMermaid(text string) string {
	var out strings.Builder
	// Mermaid finds "direction TB" anywhere in a line, even between quotes.
	directive := strings.Contains(text, "direction")
	for i, r := range text {
		// These start a Markdown list or rule only at the start of the text, or after a number there.
		marker := strings.ContainsRune("-.)", r) && strings.Trim(text[:i], "0123456789") == ""
		harmless := unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-.,/()={}'…", r)
		if !marker && (harmless || r == ' ' && !directive) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
	}
	return out.String()
}

// Graphviz reads backslashes and HTML entities in a label.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`)

var dotShapes = map[Kind]string{Join: " shape=point", Loop: " shape=box3d style=filled", Suspend: " shape=hexagon style=filled"}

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
		s.line(depth, "%s [%s%s]", name, attributes, dotShapes[v.Kind])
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
