package unittest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxTreeLines is how much of its tree a case shows unless it is verbose. A recursion can have thousands of lines.
const maxTreeLines = 40

// Lines returns a file's results for a terminal. Verbose adds the whole tree of every case.
func (f *FileResult) Lines(style display.Style, verbose bool) []string {
	if len(f.Cases)+len(f.Problems) == 0 {
		return nil
	}
	lines := []string{display.Clean(f.Path)}
	for _, c := range f.Cases {
		lines = append(lines, "  "+style.Mark(c.phase())+" "+display.Clean(c.Name))
		if verbose || !c.Passed() {
			lines = append(append(lines, indent("      ", c.details(style, verbose))...), "")
		}
	}
	return append(lines, indent("  "+style.Mark(workflow.Error)+" ", problemLines(f.Problems))...)
}

// phase gives a case the mark that a step with such an end has.
func (r *Result) phase() workflow.Phase {
	switch {
	case r.Passed():
		return workflow.Succeeded
	case r.Failures != nil:
		return workflow.Failed
	}
	return workflow.Error
}

// details returns what was expected, what happened, and the tree.
func (r *Result) details(style display.Style, verbose bool) (lines []string) {
	for _, f := range r.Failures {
		lines = append(lines, display.Clean(f.Problem("%s", f.Subject).Error()),
			"  expected: "+display.Clean(f.Expected), "  happened: "+display.Clean(f.Happened))
	}
	lines = append(lines, problemLines(r.Problems)...)
	if !r.Passed() {
		for _, note := range r.Notes {
			lines = append(lines, "note: "+display.Clean(note))
		}
	}
	if r.Workflow == nil {
		return lines
	}
	if lines != nil {
		lines = append(lines, "")
	}
	tree := display.Nodes(r.Workflow, r.Now, style, display.View{Unfolded: verbose})
	if more := len(tree) - maxTreeLines; more > 1 && !verbose {
		tree = append(tree[:maxTreeLines], fmt.Sprintf("… %d more lines, which --verbose shows", more))
	}
	return append(append(lines, tree...), display.Outcome(r.Workflow, r.Now))
}

func problemLines(problems manifestfile.Problems) (lines []string) {
	byLine := func(a, b manifestfile.Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	}
	for _, problem := range slices.SortedStableFunc(slices.Values(problems), byLine) {
		lines = append(lines, display.Clean(problem.Error()))
	}
	return lines
}

func indent(prefix string, lines []string) []string {
	for i, line := range lines {
		if line != "" {
			lines[i] = prefix + line
		}
	}
	return lines
}

// Lines lists the steps that no case has reached.
func (c *Coverage) Lines() []string {
	unreached, total := c.unreached()
	if len(unreached) == 0 {
		return []string{fmt.Sprintf("The cases reach every step, %d in all.", total)}
	}
	title := fmt.Sprintf("No case reaches %d of %s:", len(unreached), display.Count(total, "step"))
	return append([]string{title}, indent("  ", problemLines(unreached))...)
}
