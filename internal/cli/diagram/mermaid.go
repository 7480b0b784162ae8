package diagram

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/tiphys-io/tiphys/workflow"
)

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
		lines := v.lines(escapeMermaid)
		label := strings.Join(lines, "<br>")
		if label == "" { // which would not parse
			label = " "
		}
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
