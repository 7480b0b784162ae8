package tmpl

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strings"

	"github.com/Masterminds/sprig/v3"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/vm/runtime"
)

// A function is anything that an expression calls, except the built-ins that take a predicate.
type function struct {
	name string
	body func(m *meter, args []any) (any, error)
	// guard pays in advance for a call that can cost more than reading its arguments.
	guard guard
	// readsOneMember marks a function that reads one member of its first argument, not all of it.
	readsOneMember bool
}

func (f *function) invoke(m *meter, args []any) (result any, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", f.name, err)
		}
	}()
	defer recoverTo(&err)
	read := args
	if f.readsOneMember && len(args) > 0 {
		if _, text := args[0].(string); !text {
			read = args[1:]
		}
	}
	if err := m.pay(read...); err != nil {
		return nil, err
	}
	if f.guard != nil {
		if err := f.guard(m, args); err != nil {
			return nil, err
		}
	}
	if result, err = f.body(m, args); err != nil {
		return nil, err
	}
	return result, m.pay(result)
}

var (
	builtins  = builtinFunctions()
	functions = namedFunctions()

	matchesOperator = &function{name: "matches", guard: guardRegexp(1, 0), body: func(_ *meter, args []any) (any, error) {
		if args[0] == nil || args[1] == nil {
			return false, nil
		}
		return regexp.MatchString(args[1].(string), args[0].(string))
	}}
	multiplyOperator = &function{name: "*", body: func(_ *meter, args []any) (any, error) {
		return multiply(approximate(args[0]), approximate(args[1])), nil
	}}
)

// multiply gives a float where integers would wrap around, as numbers from JSON may.
func multiply(a, b any) any {
	product := runtime.Multiply(a, b)
	if _, whole := product.(int); whole {
		if f := runtime.ToFloat64(a) * runtime.ToFloat64(b); math.Abs(f) > math.MaxInt64 {
			return f
		}
	}
	return product
}

// whyWithheld says why a Sprig function is not available, or returns "".
func whyWithheld(name string) string {
	switch name {
	case "env", "expandenv":
		return "it reads the controller's environment"
	case "getHostByName":
		return "it uses the network"
	case "derivePassword", "buildCustomCert", "genPrivateKey", "genCA", "genCAWithKey",
		"genSelfSignedCert", "genSelfSignedCertWithKey", "genSignedCert", "genSignedCertWithKey":
		return "it costs too much to run in the controller"
	}
	return ""
}

func findFunction(name string) (*function, error) {
	if f := functions[name]; f != nil {
		return f, nil
	}
	if short, ok := strings.CutPrefix(name, "sprig."); ok && whyWithheld(short) != "" {
		return nil, fmt.Errorf("function %s is not available: %s", name, whyWithheld(short))
	}
	if functions["sprig."+name] != nil {
		return nil, fmt.Errorf("unknown function %s; did you mean sprig.%[1]s?", name)
	}
	return nil, fmt.Errorf("unknown function %s", name)
}

func builtinFunctions() map[string]*function {
	table := map[string]*function{}
	for _, b := range builtin.Builtins {
		if b.Predicate {
			continue
		}
		table[b.Name] = &function{name: b.Name, guard: guards[b.Name], body: func(_ *meter, args []any) (any, error) {
			switch {
			case b.Fast != nil:
				return b.Fast(args[0]), nil
			case b.Safe != nil:
				result, _, err := b.Safe(args...)
				return result, err
			}
			return b.Func(args...)
		}}
	}
	for _, name := range []string{"len", "get", "first", "last"} {
		table[name].readsOneMember = true
	}
	table["float"].body = adapt(asFloat)
	table["string"].body = adapt(asString)
	table["fromJSON"].body = adapt(decodeJSON)
	table["now"].body = now
	return table
}

func namedFunctions() map[string]*function {
	natives := map[string]any{
		"asInt":   builtin.Int,
		"asFloat": asFloat,
		"toJson":  func(v any) (string, error) { return encodeJSON(v, true) },
	}
	for name, native := range sprig.GenericFuncMap() {
		if whyWithheld(name) == "" {
			natives["sprig."+name] = native
		}
	}
	natives["sprig.toString"] = asString
	natives["sprig.mustFromJson"] = decodeJSON
	natives["sprig.fromJson"] = func(text string) any {
		v, _ := decodeJSON(text) // by Sprig's definition, bad JSON is nil
		return v
	}
	table := map[string]*function{"jsonpath": {name: "jsonpath", guard: guardJSON, body: jsonPath}}
	for name, native := range natives {
		table[name] = &function{name: name, body: adapt(native), guard: guards[withoutMust(name)]}
	}
	table["sprig.get"].readsOneMember, table["sprig.hasKey"].readsOneMember = true, true
	table["sprig.now"].body = now
	return table
}

// now stands in for the two functions of that name, which would read the machine's clock.
func now(m *meter, args []any) (any, error) {
	if len(args) > 0 {
		return nil, fmt.Errorf("takes 0 arguments, got %d", len(args))
	}
	return m.env.now(), nil
}

// withoutMust maps sprig.mustUniq to sprig.uniq.
func withoutMust(name string) string {
	if rest, ok := strings.CutPrefix(name, "sprig.must"); ok {
		return "sprig." + strings.ToLower(rest[:1]) + rest[1:]
	}
	return name
}

func asFloat(v any) any { return builtin.Float(approximate(v)) }

func asString(v any) string {
	if f, ok := v.(float64); ok && f == math.Trunc(f) {
		return wholeNumber(f)
	}
	return fmt.Sprint(v)
}

// adapt wraps a Go function that returns a value and perhaps an error.
func adapt(native any) func(*meter, []any) (any, error) {
	fn := reflect.ValueOf(native)
	t := fn.Type()
	fixed := t.NumIn()
	if t.IsVariadic() {
		fixed--
	}
	return func(_ *meter, args []any) (any, error) {
		if len(args) < fixed || len(args) > fixed && !t.IsVariadic() {
			return nil, fmt.Errorf("takes %d arguments, got %d", fixed, len(args))
		}
		in := make([]reflect.Value, len(args))
		for i, arg := range args {
			want := t.In(min(i, t.NumIn()-1))
			if i >= fixed {
				want = want.Elem()
			}
			in[i] = convert(arg, want)
			if !in[i].IsValid() {
				return nil, fmt.Errorf("argument %d: want %s, got %T", i+1, cmp.Or(want.Name(), want.Kind().String()), arg)
			}
		}
		out := fn.Call(in)
		if len(out) == 2 && !out[1].IsNil() {
			return nil, out[1].Interface().(error)
		}
		return out[0].Interface(), nil
	}
}

// convert returns the zero Value if arg does not fit. Nil is not taken for "" or 0, which
// would hide an Absent variable.
func convert(arg any, want reflect.Type) reflect.Value {
	v := reflect.ValueOf(arg)
	switch {
	case arg == nil && (want.Kind() == reflect.Interface || want.Kind() == reflect.Map):
		return reflect.Zero(want)
	case arg == nil:
	case v.Type().AssignableTo(want):
		return v
	case want.Kind() == reflect.Int && v.CanInt(), want.Kind() == reflect.Float64 && v.CanInt():
		return v.Convert(want)
	case want.Kind() == reflect.Int && v.CanFloat() && v.Float() == float64(int(v.Float())):
		return v.Convert(want)
	}
	return reflect.Value{}
}
