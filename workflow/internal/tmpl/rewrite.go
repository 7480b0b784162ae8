package tmpl

import (
	"cmp"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/conf"
)

// A rewritten program calls back into its run through these hooks, with the run as the last
// argument: a "?." that jumps out of the first then leaves the stack as it found it.
// The space keeps users from spelling them.
const (
	hookPrefix  = " "
	hookLoad    = " load"    // (variable)
	hookCall    = " call"    // (arguments..., function)
	hookPay     = " pay"     // (value)
	hookNumber  = " number"  // (operand)
	hookIterate = " iterate" // (result of a predicate, its size)
	runName     = " run"
)

var hooks = hookTable(map[string]func(r *run, args []any) (any, error){
	hookLoad: func(r *run, args []any) (any, error) { return r.load(args[0].(*variable)) },
	hookCall: func(r *run, args []any) (any, error) {
		last := len(args) - 1
		return args[last].(*function).invoke(r.meter, args[:last])
	},
	hookPay:    func(r *run, args []any) (any, error) { return args[0], r.meter.pay(args[0]) },
	hookNumber: func(r *run, args []any) (any, error) { return approximate(args[0]), r.meter.pay(args[0]) },
	hookIterate: func(r *run, args []any) (any, error) {
		r.meter.iterations++
		if r.meter.iterations > maxIterations {
			return nil, errIterations
		}
		if err := cmp.Or(r.meter.env.spend(iterationWeight), r.meter.charge(float64(args[1].(int)))); err != nil {
			return nil, err
		}
		return args[0], r.meter.pay(args[0])
	},
})

func hookTable(bodies map[string]func(*run, []any) (any, error)) conf.FunctionsTable {
	table := conf.FunctionsTable{}
	for name, body := range bodies {
		table[name] = &builtin.Function{Name: name, Func: func(args ...any) (any, error) {
			last := len(args) - 1
			return body(args[last].(*run), args[:last])
		}}
	}
	return table
}

// A rewriter turns each static path into one lookup, and puts the meter in front of
// every operation whose cost depends on its operands. It sees children before parents.
type rewriter struct {
	locals    map[string]bool
	loads     map[ast.Node]*variable
	variables []*variable
	err       error
}

func (r *rewriter) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		if !r.locals[n.Value] && !strings.HasPrefix(n.Value, hookPrefix) {
			r.load(node, &variable{name: n.Value})
		}
	case *ast.MemberNode:
		r.member(node, n)
	case *ast.CallNode:
		r.call(node, n)
	case *ast.BuiltinNode:
		if f := builtins[n.Name]; f != nil {
			r.noteParsed(n.Name, n.Arguments)
			invoke(node, f, n.Arguments...)
		} else if len(n.Arguments) == 1 {
			meterWith(hookPay, &n.Arguments[0]) // count and sum loop without a predicate
		}
	case *ast.PredicateNode:
		size := 0
		ast.Walk(&n.Node, visitor(func(ast.Node) { size++ }))
		replace(&n.Node, hookIterate, n.Node, &ast.IntegerNode{Value: size})
	case *ast.BinaryNode:
		r.binary(node, n)
	case *ast.SliceNode:
		meterWith(hookPay, &n.Node)
	case *ast.PairNode:
		meterWith(hookPay, &n.Key)
	}
}

func (r *rewriter) load(node *ast.Node, v *variable) {
	replace(node, hookLoad, &ast.ConstantNode{Value: v})
	r.loads[*node] = v
	r.variables = append(r.variables, v)
}

func (r *rewriter) member(node *ast.Node, n *ast.MemberNode) {
	parent := r.loads[n.Node]
	property, static := n.Property.(*ast.StringNode)
	switch {
	case parent == nil || n.Method:
	case static:
		parent.absorbed = true
		r.load(node, &variable{
			name:     parent.name + "." + property.Value,
			parent:   parent.name,
			optional: parent.optional || n.Optional,
		})
		return
	default:
		parent.indexed = true
	}
	meterWith(hookPay, &n.Property)
}

func (r *rewriter) call(node *ast.Node, n *ast.CallNode) {
	var name string
	switch callee := n.Callee.(type) {
	case *ast.IdentifierNode:
		name = callee.Value
		if strings.HasPrefix(name, hookPrefix) {
			return // a shared operand, met for the second time
		}
	case *ast.MemberNode:
		receiver := r.loads[callee.Node]
		method, static := callee.Property.(*ast.StringNode)
		if receiver == nil || receiver.name != "sprig" || !static {
			// A method of a time or a version: none costs more than it reads and returns.
			for i := range n.Arguments {
				meterWith(hookPay, &n.Arguments[i])
			}
			meterWith(hookPay, node)
			return
		}
		receiver.absorbed, name = true, "sprig."+method.Value
	default:
		if v := r.loads[callee]; v != nil {
			v.absorbed, name = true, v.name
		}
	}
	f, err := findFunction(name)
	if err != nil {
		r.err = err
		return
	}
	r.noteParsed(name, n.Arguments)
	invoke(node, f, n.Arguments...)
}

// noteParsed makes a variable that is both a map and JSON text, as an item may be, text to a function that parses it.
func (r *rewriter) noteParsed(function string, args []ast.Node) {
	switch function {
	case "fromJSON", "jsonpath", "sprig.fromJson", "sprig.mustFromJson":
		if len(args) > 0 && r.loads[args[0]] != nil {
			r.loads[args[0]].parsed = true
		}
	}
}

func (r *rewriter) binary(node *ast.Node, n *ast.BinaryNode) {
	switch n.Operator {
	case "&&", "and", "||", "or", "%":
	case "..":
		meterWith(hookPay, node) // the VM's own limit starts afresh with each expression
	case "??":
		if v := r.loads[n.Left]; v != nil {
			v.optional = true
		}
	case "matches":
		invoke(node, matchesOperator, n.Left, n.Right)
	case "*":
		invoke(node, multiplyOperator, n.Left, n.Right)
	case "+", "-", "/", "**", "^", "<", "<=", ">", ">=":
		meterWith(hookNumber, &n.Left)
		meterWith(hookNumber, &n.Right)
	default:
		meterWith(hookPay, &n.Left)
		meterWith(hookPay, &n.Right)
	}
}

// meterWith passes a value through a hook, unless it is a small literal.
func meterWith(hook string, node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.NilNode, *ast.BoolNode, *ast.IntegerNode, *ast.FloatNode:
		return
	case *ast.StringNode:
		if len(n.Value) <= 4*elementWeight {
			return
		}
	case *ast.CallNode:
		if callee, ok := n.Callee.(*ast.IdentifierNode); ok && callee.Value == hook {
			return // a shared operand, met for the second time
		}
	}
	replace(node, hook, *node)
}

func invoke(node *ast.Node, f *function, args ...ast.Node) {
	replace(node, hookCall, append(args[:len(args):len(args)], &ast.ConstantNode{Value: f})...)
}

func replace(node *ast.Node, hook string, args ...ast.Node) {
	ast.Patch(node, &ast.CallNode{
		Callee:    &ast.IdentifierNode{Value: hook},
		Arguments: append(args, &ast.IdentifierNode{Value: runName}),
	})
}
