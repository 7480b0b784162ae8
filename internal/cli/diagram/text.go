package diagram

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
)

// What Mermaid and DOT share.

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
