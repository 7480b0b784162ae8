package tmpl

import (
	"errors"
	"fmt"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/checker"
	"github.com/expr-lang/expr/compiler"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/parser/lexer"
	"github.com/expr-lang/expr/vm"
	"k8s.io/utils/lru"
)

// A program is a compiled expression. It is immutable and shared between workflows.
type program struct {
	source     string
	code       *vm.Program
	variables  []*variable // by slot
	references []Reference
}

// Long expressions have a small cache of their own, which bounds the memory of both.
const shortExpression = 1 << 10

var shortPrograms, longPrograms = lru.New(2048), lru.New(32)

func compile(source string) (*program, error) {
	cache := shortPrograms
	if len(source) > shortExpression {
		cache = longPrograms
	}
	if p, ok := cache.Get(source); ok {
		return p.(*program), nil
	}
	if len(source) > maxExpressionLength {
		return nil, expressionError(source, fmt.Errorf("longer than the limit of %d KiB", maxExpressionLength>>10))
	}
	source = strings.Clone(source) // or the cache would pin the text around the tag
	p, err := build(source)
	if err != nil {
		return nil, expressionError(source, err)
	}
	cache.Add(source, p)
	return p, nil
}

// build leaves out expr's optimizer, which evaluates constants where no meter sees it.
func build(source string) (p *program, err error) {
	defer recoverTo(&err)
	if bracketDepth(source) > maxExpressionDepth {
		return nil, fmt.Errorf("nested deeper than the limit of %d", maxExpressionDepth)
	}
	config := conf.CreateNew()
	config.MaxNodes = maxExpressionNodes
	config.Functions = hooks
	tree, err := parser.ParseWithConfig(source, config)
	if err != nil {
		return nil, err
	}
	locals := findLocals(tree.Node)
	if _, err := checker.Check(tree, config); err != nil {
		return nil, err
	}
	r := rewriter{locals: locals, loads: map[ast.Node]*variable{}}
	ast.Walk(&tree.Node, &r)
	if r.err != nil {
		return nil, r.err
	}
	// The compiler picks instructions by the types that the checker last saw.
	if _, err := checker.Check(tree, config); err != nil {
		return nil, err
	}
	p = &program{source: source}
	if err := p.assignSlots(r.variables); err != nil {
		return nil, err
	}
	p.code, err = compiler.Compile(tree, config)
	return p, err
}

func bracketDepth(source string) int {
	tokens, _ := lexer.Lex(file.NewSource(source)) // the parser reports what does not lex
	depth, deepest := 0, 0
	for _, token := range tokens {
		if token.Is(lexer.Bracket, "(", "[", "{") {
			depth++
		} else if token.Is(lexer.Bracket) {
			depth--
		}
		deepest = max(deepest, depth)
	}
	return deepest
}

// assignSlots gives the uses of one variable one slot, so that it is looked up once.
func (p *program) assignSlots(uses []*variable) error {
	slots, named := map[variable]int{}, map[string]bool{}
	for _, v := range uses {
		if v.absorbed {
			continue
		}
		if root := v.root(); root == "$env" || root == "sprig" {
			return fmt.Errorf("%s cannot be used as a value", v.name)
		}
		slot, ok := slots[*v]
		if !ok {
			slot = len(p.variables)
			slots[*v] = slot
			p.variables = append(p.variables, v)
		}
		v.slot = slot
		if !named[v.name] {
			named[v.name] = true
			p.references = append(p.references, Reference{Name: v.name, InExpression: true})
		}
	}
	return nil
}

type visitor func(ast.Node)

func (visit visitor) Visit(node *ast.Node) { visit(*node) }

// findLocals returns the names that let declares. It counts nodes as a walk meets them, which can be far more than the parser
// made, since "a < b < c" and "a ?: b" share an operand. Past the limit it panics, as a walk has no other way to stop.
func findLocals(root ast.Node) map[string]bool {
	nodes, locals := 0, map[string]bool{}
	ast.Walk(&root, visitor(func(node ast.Node) {
		nodes++
		if nodes > maxExpressionNodes {
			panic(fmt.Errorf("more nodes than the limit of %d", maxExpressionNodes))
		}
		if let, ok := node.(*ast.VariableDeclaratorNode); ok {
			locals[let.Name] = true
		}
	}))
	return locals
}

func recoverTo(err *error) {
	switch r := recover().(type) {
	case nil:
	case error:
		*err = r
	default:
		*err = fmt.Errorf("%v", r)
	}
}

// expressionError fits on one short line: expr's own errors draw the source and can
// quote whole values.
func expressionError(source string, err error) error {
	located, ok := errors.AsType[*file.Error](err)
	if !ok {
		return fmt.Errorf("expression %s: %w", excerpt(source), err)
	}
	message := truncate(located.Message, 300)
	if message == "memory budget exceeded" {
		message = fmt.Sprintf("builds more elements than the limit of %d", maxElements)
	}
	return fmt.Errorf("expression %s: %s (at %d:%d)", excerpt(source), message, max(located.Line, 1), located.Column+1)
}

// compileFor charges whether or not the program is cached, so that a result never depends on what ran before.
func compileFor(source string, env *Env) (*program, error) {
	if err := env.spend(float64(parseWeight * len(source))); err != nil {
		return nil, err
	}
	return compile(source)
}
