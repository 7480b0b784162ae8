package stub

import (
	"slices"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
)

// A Rule is a stub or an approval. It applies to its target and to all that is inside it.
type Rule[T any] struct {
	manifestfile.Place
	Target Target
	// Runs has an entry for each time that a step runs: for its attempts, or for the rounds of a recursion.
	// The last one repeats, and each item of a loop starts from the first.
	Runs []T
}

// A Matcher hands out rules to the nodes of one run of a workflow. It is not safe for concurrent use.
type Matcher[T any] struct {
	layers [][]*Rule[T]
	given  map[string]*T // by node name
	runs   map[runKey[T]]int
	used   map[*Rule[T]]bool
}

// runKey is a step whatever its attempt.
type runKey[T any] struct {
	rule         *Rule[T]
	around, step string
}

// NewMatcher takes lists of rules, of which each serves only the steps that those before it leave.
func NewMatcher[T any](layers ...[]*Rule[T]) *Matcher[T] {
	return &Matcher[T]{layers: layers, given: map[string]*T{}, runs: map[runKey[T]]int{}, used: map[*Rule[T]]bool{}}
}

// For returns what the closest rule says of a node, or nil if none applies. The first call for a node counts as a
// run of its step, and later ones give the same answer.
func (m *Matcher[T]) For(wf *workflow.Workflow, node *workflow.Node) *T {
	if entry, known := m.given[node.Name]; known {
		return entry
	}
	step := StepOf(wf, node)
	var entry *T
	if rule := m.closest(wf, step); rule != nil {
		m.used[rule] = true
		entry = &rule.Runs[min(m.count(rule, step), len(rule.Runs)-1)]
	}
	m.given[node.Name] = entry
	return entry
}

func (m *Matcher[T]) closest(wf *workflow.Workflow, step Step) (found *Rule[T]) {
	for _, rules := range m.layers {
		var best []int
		for _, rule := range rules {
			if rank := rule.Target.rank(wf, step); slices.Compare(rank, best) > 0 {
				found, best = rule, rank
			}
		}
		if found != nil {
			break
		}
	}
	return found
}

// count adds a run of a step, and returns how many came before it: in its own place and, as in a recursion, further out.
func (m *Matcher[T]) count(rule *Rule[T], step Step) (before int) {
	if len(rule.Runs) == 1 {
		return 0
	}
	names := step.WithoutAttempts()
	last := len(names) - 1
	key := runKey[T]{rule: rule, step: names[last] + " " + step.Template()}
	before = m.runs[key]
	for _, name := range names[:last] {
		key.around += name + "."
		before += m.runs[key]
	}
	m.runs[key]++
	return before
}

// Unused returns the rules that no node was given.
func (m *Matcher[T]) Unused() []*Rule[T] {
	return slices.DeleteFunc(slices.Concat(m.layers...), func(rule *Rule[T]) bool { return m.used[rule] })
}
