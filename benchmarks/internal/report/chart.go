package report

import (
	"fmt"
	"html"
	"strings"
)

// The chart's geometry, in pixels.
const (
	margin       = 24
	panelsPerRow = 4
	panelWidth   = 240
	nameWidth    = 46
	barWidth     = 116
	barHeight    = 14
	barPitch     = 20
	chartWidth   = 2*margin + panelsPerRow*panelWidth

	ink      = "#1f2328"
	faintInk = "#59636e"
)

var colours = map[Contestant]string{Floor: "#c4cad1", Ledger: "#8c959f", Tiphys: "#0969da", Argo: "#e8833a"}

// panel compares the contestants in one figure, on a linear scale from zero.
type panel struct {
	row
	bars []bar
}

type bar struct {
	summary
	who Contestant
}

// Chart renders the main figures as an SVG document, one row of panels per case.
func (r *Report) Chart() string {
	var b strings.Builder
	y := margin
	for _, c := range r.cases() {
		panels := r.panels(c)
		if len(panels) == 0 {
			continue
		}
		writeText(&b, margin, y+12, 15, ink, "bold", fmt.Sprintf("%s, %d", c.Scenario, c.Size))
		y += 22
		for i, p := range panels {
			p.draw(&b, margin+i*panelWidth, y)
		}
		y += 42 + len(r.entrants(c))*barPitch
	}
	caption := "Shorter is better. Bars are medians, lines are ranges, and each panel has its own scale."
	writeText(&b, margin, y, 11, faintInk, "normal", caption)
	if len(r.Invocations) > 0 {
		y += 16
		writeText(&b, margin, y, 11, faintInk, "normal", r.Invocations[0].Hardware)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="Helvetica, Arial, sans-serif">
<title>Benchmark results</title>
<rect width="%[1]d" height="%[2]d" fill="#ffffff"/>
%[3]s</svg>
`, chartWidth, y+margin, b.String())
}

func (r *Report) panels(c Case) []panel {
	var panels []panel
	for _, row := range rows {
		p := panel{row: row}
		for _, who := range Contestants {
			if s := r.summarize(c, who, row.figure); s.samples > 0 {
				p.bars = append(p.bars, bar{s, who})
			}
		}
		if row.charted && len(p.bars) > 0 && len(panels) < panelsPerRow {
			panels = append(panels, p)
		}
	}
	return panels
}

func (p panel) draw(b *strings.Builder, x, y int) {
	writeText(b, x, y+12, 12, faintInk, "normal", p.label)
	var longest float64
	for _, bar := range p.bars {
		longest = max(longest, bar.max)
	}
	length := func(v float64) int {
		if v <= 0 {
			return 1
		}
		return max(1, int(v/longest*barWidth))
	}
	left := x + nameWidth
	for i, bar := range p.bars {
		top := y + 20 + i*barPitch
		writeText(b, x, top+11, 12, ink, "normal", string(bar.who))
		writeRect(b, left, top, length(bar.median), barHeight, colours[bar.who])
		if spread := length(bar.max) - length(bar.min); spread > 0 {
			writeRect(b, left+length(bar.min), top+barHeight/2, spread, 1, ink)
		}
		writeText(b, left+length(bar.max)+5, top+11, 12, ink, "normal", bar.value(p.format))
	}
}

func writeRect(b *strings.Builder, x, y, width, height int, colour string) {
	fmt.Fprintf(b, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`+"\n", x, y, width, height, colour)
}

func writeText(b *strings.Builder, x, y, size int, colour, weight, text string) {
	fmt.Fprintf(b, `<text x="%d" y="%d" font-size="%d" fill="%s" font-weight="%s">%s</text>`+"\n",
		x, y, size, colour, weight, html.EscapeString(text))
}
