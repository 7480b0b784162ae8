package depends

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
)

// maxDepth bounds the nesting of parentheses and negations.
const maxDepth = 100

// Parse reads a rule. "!" binds tightest, then "&&", then "||".
func Parse(text string) (*Rule, error) {
	p := parser{text: text, seen: map[string]bool{}}
	root, err := p.chain(or, 0)
	if err != nil {
		return nil, err
	}
	if p.skipSpace(); p.pos < len(text) {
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

// chain reads one or more operands joined by op.
func (p *parser) chain(op operator, depth int) (term, error) {
	var operands []term
	for {
		var (
			operand term
			err     error
			symbol  string
		)
		if op == or {
			symbol = "||"
			operand, err = p.chain(and, depth)
		} else {
			symbol = "&&"
			operand, err = p.unary(depth)
		}
		if err != nil {
			return term{}, err
		}
		switch {
		case p.accept(symbol):
			operands = append(operands, operand)
		case operands == nil:
			return operand, nil
		default:
			return term{op: op, operands: append(operands, operand)}, nil
		}
	}
}

func (p *parser) unary(depth int) (term, error) {
	switch {
	case depth > maxDepth:
		return term{}, errorAt(p.pos, "nested more than %d deep", maxDepth)
	case p.accept("!"):
		operand, err := p.unary(depth + 1)
		return term{op: not, operands: []term{operand}}, err
	case p.accept("("):
		inner, err := p.chain(or, depth+1)
		if err == nil && !p.accept(")") {
			err = p.want(`"&&", "||" or ")"`)
		}
		return inner, err
	}
	return p.task()
}

func (p *parser) task() (term, error) {
	t := term{task: p.word()}
	if t.task == "" {
		return term{}, p.want("a task name")
	}
	if !p.seen[t.task] {
		p.seen[t.task] = true
		p.tasks = append(p.tasks, t.task)
	}
	if !strings.HasPrefix(p.text[p.pos:], ".") {
		return t, nil
	}
	p.pos++
	start := p.pos
	t.result = Result(p.word())
	if slices.Contains(results, t.result) {
		return t, nil
	}
	if near := nearest(string(t.result)); near != Bare {
		return term{}, errorAt(start, "unknown result %q; did you mean %q?", t.result, near)
	}
	return term{}, errorAt(start, "unknown result %.40q; want one of %v", t.result, results)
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

func (p *parser) skipSpace() {
	for p.pos < len(p.text) && strings.IndexByte(" \t\r\n", p.text[p.pos]) >= 0 {
		p.pos++
	}
}

func (p *parser) accept(symbol string) bool {
	p.skipSpace()
	if !strings.HasPrefix(p.text[p.pos:], symbol) {
		return false
	}
	p.pos += len(symbol)
	return true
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

// nearest returns the result that word probably means, or Bare.
func nearest(word string) Result {
	names := make([]string, len(results))
	for i, result := range results {
		names[i] = string(result)
	}
	return Result(nearmiss.Closest(word, slices.Values(names)))
}
