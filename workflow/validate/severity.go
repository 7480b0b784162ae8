package validate

import (
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// Findings are all that there is to say of a workflow.
type Findings struct {
	// Problems keep it from starting: it is malformed, uses an unsupported feature, or is sure to fail.
	Problems Problems
	// Risks are faults that matter only if their step runs or their setting is used. Argo starts such a workflow too.
	Risks Problems
	// Notes are about what fails nothing, such as a setting with no effect or a tag that stays as text.
	Notes Problems
}

// severity says which list of Findings a fault goes to. A larger one is milder.
type severity int

const (
	problem severity = iota
	risk
	note
	unreported
)

// A grade gives a fault one severity if its place is sure to run, and another if it is not.
type grade struct{ sure, unsure severity }

var (
	// atRunTime is for a fault that Argo meets only when it gets there. The zero grade refuses a fault anywhere.
	atRunTime = grade{problem, risk}
	// asRisk is for a fault that a successful run may never meet, or that is left for its step to report.
	asRisk = grade{risk, risk}
	// ifSure is for a value that a condition may be there to guard against.
	ifSure = grade{risk, unreported}
	asNote = grade{note, note}
)

// A site is the template and the step that are being checked. It decides whether a fault is sure to be met.
type site struct {
	template *template // nil in the workflow's own fields
	member   *member
	// guarded is set behind a condition, or in a loop that may be empty.
	guarded bool
}

// origin is what is known of a fault when it is found. Whether its site runs is known only at the end.
type origin struct {
	grade
	site
}

// call is a place that calls a template.
type call struct {
	from site
	to   *template
}

// graded runs checks whose faults are at most as severe as g.
func (c *checker) graded(g grade, checks func()) {
	c.at(origin{grade{max(c.origin.sure, g.sure), max(c.origin.unsure, g.unsure)}, c.origin.site}, checks)
}

// addGraded is add for one fault that is at most as severe as g.
func (c *checker) addGraded(g grade, field, format string, args ...any) {
	c.graded(g, func() { c.add(field, format, args...) })
}

// guarded runs checks of what may not run, if guard is set.
func (c *checker) guarded(guard bool, checks func()) {
	place := c.origin
	place.guarded = place.guarded || guard
	c.at(place, checks)
}

// at runs checks of another place.
func (c *checker) at(place origin, checks func()) {
	outer := c.origin
	c.origin = place
	checks()
	c.origin = outer
}

// findings sorts the faults, once every call is known.
func (c *checker) findings() Findings {
	sure := c.sureTemplates()
	var lists [unreported + 1]Problems
	for i, fault := range c.problems {
		o := c.origins[i]
		level := o.unsure
		switch {
		case level == problem:
		case sure[o.template] && o.unconditional():
			level = o.sure
		case o.template != nil && !o.template.called:
			level = max(level, note)
		}
		lists[level] = append(lists[level], fault)
	}
	return Findings{Problems: lists[problem], Risks: lists[risk], Notes: lists[note]}
}

// sureTemplates returns those that every successful run calls, and nil for the workflow itself.
func (c *checker) sureTemplates() map[*template]bool {
	if len(c.problems) == 0 {
		return nil
	}
	callees := map[*template][]*template{}
	for _, call := range c.calls {
		if call.from.unconditional() {
			callees[call.from.template] = append(callees[call.from.template], call.to)
		}
	}
	sure := map[*template]bool{}
	for queue := []*template{nil}; len(queue) > 0; queue = queue[1:] {
		if t := queue[0]; !sure[t] {
			sure[t] = true
			queue = append(queue, callees[t]...)
		}
	}
	return sure
}

// unconditional reports whether a fault here fails the site's template, whenever that runs.
func (s site) unconditional() bool {
	return !s.guarded && (s.member == nil || !s.member.optional)
}

// mayNotRun reports whether a step has a condition, or a loop that may be empty.
func mayNotRun(step *workflow.Step) bool {
	return step.When != "" || step.Loops() && len(step.WithItems) == 0
}

// markOptionalTasks marks the tasks that a DAG can succeed without: those that a rule may omit,
// those whose failure a rule may be waiting for, and any at all if the DAG has a target.
func markOptionalTasks(g *graph, dag *workflow.DAG, edges [][]int, order []int) {
	omittable := make([]bool, len(edges))
	for _, i := range order {
		asksForResult := strings.ContainsAny(dag.Tasks[i].Depends, ".|!{")
		omittable[i] = asksForResult || slices.ContainsFunc(edges[i], func(before int) bool { return omittable[before] })
		if omittable[i] || dag.Target != "" {
			g.members[i].optional = true
		}
		for _, before := range edges[i] {
			g.members[before].optional = g.members[before].optional || asksForResult
		}
	}
}
