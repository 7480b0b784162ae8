// Package depends parses and evaluates the rules that say when a DAG task may run,
// such as "build && (test.Failed || !lint.Skipped)". It knows nothing of nodes or phases.
package depends

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
)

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

var results = []string{
	string(Succeeded), string(Failed), string(Errored), string(Skipped),
	string(Omitted), string(Daemoned), string(AnySucceeded), string(AllFailed),
}

// Rule is a parsed rule. It is immutable and safe for concurrent use.
type Rule struct {
	root  term
	tasks []string
}

// Tasks returns the distinct tasks that the rule names, in order of appearance.
// The caller must not change the elements.
func (r *Rule) Tasks() []string { return slices.Clip(r.tasks) }

// Eval reports whether the rule is met. It calls holds only until the answer is known.
func (r *Rule) Eval(holds func(task string, result Result) bool) bool { return r.root(holds) }

// A term evaluates one part of a rule.
type term func(holds func(string, Result) bool) bool

// maxDepth bounds the nesting of parentheses and negations.
const maxDepth = 100

// Parse reads a rule. "!" binds tightest, then "&&", then "||".
func Parse(text string) (*Rule, error) {
	p := parser{text: text, seen: map[string]bool{}}
	root, err := p.or(0)
	if err != nil {
		return nil, err
	}
	if p.pos < len(text) {
		return nil, p.want(`"&&" or "||"`)
	}
	return &Rule{root: root, tasks: p.tasks}, nil
}

type parser struct {
	text  string
	pos   int
	tasks []string
	seen  map[string]bool
}

func (p *parser) or(depth int) (term, error)  { return p.chain("||", true, p.and, depth) }
func (p *parser) and(depth int) (term, error) { return p.chain("&&", false, p.unary, depth) }

// chain reads one or more operands joined by symbol, and the spaces after them. The first operand that is decisive
// gives the result. The chain stays flat, so a long rule is not a deep one.
func (p *parser) chain(symbol string, decisive bool, read func(depth int) (term, error), depth int) (term, error) {
	var operands []term
	for more := true; more; more = p.accept(symbol) {
		operand, err := read(depth)
		if err != nil {
			return nil, err
		}
		operands = append(operands, operand)
	}
	return func(holds func(string, Result) bool) bool {
		for _, operand := range operands {
			if operand(holds) == decisive {
				return decisive
			}
		}
		return !decisive
	}, nil
}

func (p *parser) unary(depth int) (term, error) {
	switch {
	case depth > maxDepth:
		return nil, errorAt(p.pos, "nested more than %d deep", maxDepth)
	case p.accept("!"):
		operand, err := p.unary(depth + 1)
		return func(holds func(string, Result) bool) bool { return !operand(holds) }, err
	case p.accept("("):
		inner, err := p.or(depth + 1)
		if err == nil && !p.accept(")") {
			err = p.want(`"&&", "||" or ")"`)
		}
		return inner, err
	}
	return p.task()
}

func (p *parser) task() (term, error) {
	task, result := p.word(), Bare
	if task == "" {
		return nil, p.want("a task name")
	}
	if !p.seen[task] {
		p.seen[task] = true
		p.tasks = append(p.tasks, task)
	}
	if strings.HasPrefix(p.text[p.pos:], ".") {
		p.pos++
		word := p.word()
		if !slices.Contains(results, word) {
			return nil, unknownResult(p.pos-len(word), word)
		}
		result = Result(word)
	}
	return func(holds func(string, Result) bool) bool { return holds(task, result) }, nil
}

func (p *parser) word() string {
	start := p.pos
	for ; p.pos < len(p.text); p.pos++ {
		c := p.text[p.pos]
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && (c != '-' || p.pos == start) {
			break
		}
	}
	return p.text[start:p.pos]
}

// accept skips spaces, and then symbol if that comes next.
func (p *parser) accept(symbol string) bool {
	rest, found := strings.CutPrefix(strings.TrimLeft(p.text[p.pos:], " \t\r\n"), symbol)
	p.pos = len(p.text) - len(rest)
	return found
}

func (p *parser) want(what string) error {
	if p.pos == len(p.text) {
		return errorAt(p.pos, "want %s, found the end of the rule", what)
	}
	found, _ := utf8.DecodeRuneInString(p.text[p.pos:])
	return errorAt(p.pos, "want %s, found %q", what, string(found))
}

// errorAt can count bytes as columns because everything before an error is ASCII.
func errorAt(pos int, format string, args ...any) error {
	return fmt.Errorf("column %d: %s", pos+1, fmt.Sprintf(format, args...))
}

func unknownResult(pos int, word string) error {
	if hint := nearmiss.Hint(word, slices.Values(results)); hint != "" {
		return errorAt(pos, "unknown result %q%s", word, hint)
	}
	return errorAt(pos, "unknown result %.40q; want one of %v", word, results)
}
