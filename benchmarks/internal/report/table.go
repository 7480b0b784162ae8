package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// comparisons are the ratio columns: numerator, denominator.
var comparisons = [][2]Contestant{{Tiphys, Floor}, {Tiphys, Ledger}, {Argo, Tiphys}}

// Table renders one Markdown table per case, aligned so that it reads in a terminal too.
func (r *Report) Table() string {
	var b strings.Builder
	for _, c := range r.cases() {
		writeGrid(&b, r.grid(c))
		b.WriteString("\n")
		if notes := slices.Concat(r.crossRatios(c), r.notes(c)); len(notes) > 0 {
			b.WriteString("- " + strings.Join(notes, "\n- ") + "\n\n")
		}
	}
	b.WriteString("Medians, with the range in brackets. \">\" marks a lower bound.\n")
	for _, line := range r.sources() {
		b.WriteString(line + "\n")
	}
	for _, run := range r.Invocations {
		fmt.Fprintf(&b, "%s: `%s`\n", run.Hardware, run.Command)
	}
	return b.String()
}

func (r *Report) grid(c Case) [][]string {
	entrants := r.entrants(c)
	pairs := slices.DeleteFunc(slices.Clone(comparisons), func(p [2]Contestant) bool {
		return !slices.Contains(entrants, p[0]) || !slices.Contains(entrants, p[1])
	})
	header := []string{c.String()}
	for _, who := range entrants {
		header = append(header, string(who))
	}
	for _, p := range pairs {
		header = append(header, string(p[0]+"/"+p[1]))
	}
	grid := [][]string{header}
	for _, row := range rows {
		summaryOf := func(who Contestant) summary { return r.summarize(c, who, row.figure) }
		if !slices.ContainsFunc(entrants, func(who Contestant) bool { return summaryOf(who).samples > 0 }) {
			continue
		}
		line := []string{row.label}
		for _, who := range entrants {
			line = append(line, cell(summaryOf(who), row.format))
		}
		for _, p := range pairs {
			line = append(line, ratio(summaryOf(p[0]), summaryOf(p[1])))
		}
		grid = append(grid, line)
	}
	return grid
}

func cell(s summary, format func(float64) string) string {
	if s.samples == 0 {
		return ""
	}
	low, high := format(s.min), format(s.max)
	if low == high {
		return s.value(format)
	}
	if _, unit, ok := strings.Cut(high, " "); ok {
		low = strings.TrimSuffix(low, " "+unit)
	}
	return fmt.Sprintf("%s (%s–%s)", s.value(format), low, high)
}

func writeGrid(b *strings.Builder, grid [][]string) {
	widths := make([]int, len(grid[0]))
	for _, line := range grid {
		for i, text := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(text))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	for _, line := range slices.Insert(grid, 1, rule) {
		for i, text := range line {
			fmt.Fprintf(b, "| %-*s ", widths[i], text)
		}
		b.WriteString("|\n")
	}
}

// crossRatios gives the comparisons that span two rows or two sizes.
func (r *Report) crossRatios(c Case) []string {
	var lines []string
	if text := ratio(r.summarize(c, Argo, Complete), r.summarize(c, Tiphys, Released)); text != "" {
		lines = append(lines, "argo until complete / tiphys until released: "+text)
	}
	plain := Case{Scenario: strings.TrimSuffix(c.Scenario, "-archived"), Size: c.Size}
	for _, who := range r.entrants(c) {
		if text := ratio(r.summarize(c, who, Archived), r.summarize(plain, who, Complete)); text != "" && plain != c {
			lines = append(lines, fmt.Sprintf("%s: until in the archive / until complete in %s: %s", who, plain, text))
		}
	}
	smallest := c
	for _, other := range r.cases() {
		if other.Scenario == c.Scenario && other.Size < smallest.Size {
			smallest = other
		}
	}
	for _, who := range r.entrants(c) {
		for _, row := range rows {
			if smallest == c || !slices.Contains([]Figure{PerPod, BytesPerPod, CPUPerPod}, row.figure) {
				continue
			}
			if text := ratio(r.summarize(c, who, row.figure), r.summarize(smallest, who, row.figure)); text != "" {
				lines = append(lines, fmt.Sprintf("%s: %s is %s that of %s", who, row.label, text, smallest))
			}
		}
	}
	return lines
}

// notes gives what a reader must know to trust a case's figures.
func (r *Report) notes(c Case) []string {
	var lines []string
	for _, t := range r.Trials {
		if t.Case != c || t.Tuning {
			continue
		}
		if t.Error != "" {
			first, _, _ := strings.Cut(t.Error, "\n")
			lines = append(lines, fmt.Sprintf("%s: FAILED and left out: %s", t.Contestant, first))
		}
		if t.RequeueTime != "" {
			lines = append(lines, fmt.Sprintf("%s: DEFAULT_REQUEUE_TIME=%s", t.Contestant, t.RequeueTime))
		}
		for _, note := range t.Notes {
			lines = append(lines, fmt.Sprintf("%s: %s", t.Contestant, note))
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

func (r *Report) sources() []string {
	var lines []string
	for _, t := range r.Trials {
		if t.BytesSource != "" {
			lines = append(lines, fmt.Sprintf("Kubernetes %s; bytes from %s.", t.Kubernetes, t.BytesSource))
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

// Outcome gives a trial's main figures in one line, or what went wrong.
func (t *Trial) Outcome() string {
	if t.Error != "" {
		return "FAILED: " + t.Error
	}
	var parts []string
	if t.TimedOut {
		parts = append(parts, "TIME LIMIT")
	}
	for _, row := range rows {
		if v, ok := t.Figures[row.figure]; ok && row.charted {
			s := summary{median: v, atLeast: slices.Contains(t.AtLeast, row.figure)}
			parts = append(parts, row.label+" "+s.value(row.format))
		}
	}
	return strings.Join(parts, ", ")
}
