// Package depends parses and evaluates the rules that say when a DAG task may run,
// such as "build && (test.Failed || !lint.Skipped)". It knows nothing of nodes or phases.
package depends

import "slices"

// Result is the outcome that a rule asks of a task.
type Result string

// Bare stands for a task that is named without a result.
const (
	Bare         Result = ""
	Succeeded    Result = "Succeeded"
	Failed       Result = "Failed"
	Errored      Result = "Errored"
	Skipped      Result = "Skipped"
	Omitted      Result = "Omitted"
	Daemoned     Result = "Daemoned"
	AnySucceeded Result = "AnySucceeded"
	AllFailed    Result = "AllFailed"
)

var results = []Result{Succeeded, Failed, Errored, Skipped, Omitted, Daemoned, AnySucceeded, AllFailed}

// Rule is a parsed rule. It is immutable and safe for concurrent use.
type Rule struct {
	root  term
	tasks []string
}

// Tasks returns the distinct tasks that the rule names, in order of appearance.
// The caller must not change the elements.
func (r *Rule) Tasks() []string { return slices.Clip(r.tasks) }

// Eval reports whether the rule is met. It calls holds only until the answer is known.
func (r *Rule) Eval(holds func(task string, result Result) bool) bool { return r.root.eval(holds) }

type operator int

const (
	leaf operator = iota
	not
	and
	or
)

// A term keeps a chain of && or || flat, so a long rule is not a deep one.
type term struct {
	op       operator
	operands []term
	task     string
	result   Result
}

func (t *term) eval(holds func(string, Result) bool) bool {
	switch t.op {
	case leaf:
		return holds(t.task, t.result)
	case not:
		return !t.operands[0].eval(holds)
	}
	decisive := t.op == or
	for i := range t.operands {
		if t.operands[i].eval(holds) == decisive {
			return decisive
		}
	}
	return !decisive
}
