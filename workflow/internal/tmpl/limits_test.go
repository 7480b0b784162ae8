package tmpl

import (
	"fmt"
	"strings"
	"testing"
)

// doubled declares v0 to v60, each made from the one before by format.
func doubled(first, format string) string {
	text := "let v0 = " + first + "; "
	for i := range 60 {
		text += fmt.Sprintf("let v%d = "+format+"; ", i+1, i)
	}
	return text
}

func TestCostlyExpressionsAreRefused(t *testing.T) {
	const (
		large  = "larger than the limit"
		costly = "costs more than the limit"
		deep   = "nested deeper than the limit"
	)
	shared := doubled("[1]", "[v%[2]d, v%[2]d]")
	for _, c := range []struct{ name, expression, want string }{
		{"length", strings.Repeat(" ", maxExpressionLength) + "1", "longer than the limit of 64 KiB"},
		{"nodes", strings.Repeat("1+", maxExpressionNodes) + "1", "exceeds maximum allowed nodes"},
		{"parentheses", strings.Repeat("(", maxExpressionLength), deep},
		{"shared operands", strings.Repeat("1 < (", 60) + "1" + strings.Repeat(") < 2", 60), "more nodes than the limit"},
		{"range", "1..1000000000", "more elements than the limit"},
		{"ranges", "map(1..1000, 1..10000)", "more elements than the limit"},
		{"nested predicates", "let a = 1..1000; all(a, all(a, all(a, true)))", "iterates more than the limit"},
		{"doubling by let", doubled("'a'", "v%[2]d + v%[2]d") + "1", "longer than the limit of 4 MiB"},
		{"doubling by reduce", "reduce(1..60, #acc + #acc, 'a')", "longer than the limit of 4 MiB"},
		{"sharing by reduce", "reduce(1..60, [#acc, #acc], 1)", large},
		{"shared result", shared + "v60", large},
		{"shared argument", shared + "toJson(v60)", large},
		{"shared comparison", shared + "v60 == v59", large},
		{"shared subscript", shared + "fromJSON('1')[v60]", large},
		{"shared slice", shared + "let m = fromJSON('null') ?? {a: v60}; m[1:]", large},
		{"nesting", "reduce(1..1000, [#acc], 1)", deep},
		{"nested JSON", "fromJSON(repeat('[', 5000) + repeat(']', 5000))", deep},
		{"rendered size", "[mib, mib, mib, mib]", "longer than the limit of 4 MiB"},
		{"scanning", "count(1..100000, mib contains 'b')", costly},
		{"repeat", "repeat(mib, 100000)", large},
		{"sprig.repeat", "sprig.repeat(9223372036854775807, 'ab')", large},
		{"until", "sprig.until(-1000000000)", large},
		{"untilStep", "sprig.untilStep(0, 1000000000, 1)", large},
		{"untilStep wrapping", "sprig.untilStep(1, 9223372036854775807, 4611686018427387904)", "beyond the limit"},
		{"seq", "sprig.seq(1, 1e9)", large},
		{"randAlpha", "sprig.randAlpha(1000000000)", large},
		{"randBytes", "sprig.randBytes(1000000000)", large},
		{"indent", "sprig.indent(100000, repeat('\\n', 100000))", large},
		{"nindent", "sprig.nindent(1000000000, '')", large},
		{"wrapWith", "sprig.wrapWith(1, mib, mib)", large},
		{"replace", "replace(mib, 'a', mib)", large},
		{"sprig.replace", "sprig.replace('', mib, mib)", large},
		{"join", "join(map(1..10000, ''), mib)", large},
		{"sprig.join", "sprig.join(mib, 1..10000)", large},
		{"split", "sprig.split('', mib)", large},
		{"uniq", "uniq(1..500000)", costly},
		{"mustUniq", "sprig.mustUniq(1..500000)", costly},
		{"trim", "trim(mib, mib)", costly},
		{"semver", "sprig.semverCompare(mib, '1')", costly},
		{"pattern length", "'a' matches mib", "pattern is longer than the limit"},
		{"pattern size", "mib matches 'a{1000}b'", costly},
		{"quadratic search", "sprig.regexFindAll('a*b|a', mib, -1)", costly},
		{"replacement", "sprig.regexReplaceAll('a', repeat('a', 1000), mib)", large},
		{"groups", "sprig.mustRegexReplaceAll('a+', mib, repeat('$0', 1000))", large},
		{"path selectors", "jsonpath('[[1]]', '$' + repeat('[0,0]', 60))", costly},
		{"path descents", "jsonpath(repeat('[', 100) + repeat(']', 100), '$' + repeat('..*', 20))", costly},
		{"path filters", "jsonpath(toJson(1..1000), '$[?$[?$[?$[?@]]]]')", costly},
		{"path patterns", `jsonpath('[]', '$[?match(@, "a")]')`, "not available in a path"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := Eval(c.expression, scope)
			wantError(t, c.expression, err, c.want)
		})
	}
}

func TestEveryGuardBelongsToAFunction(t *testing.T) {
	for name := range guards {
		if builtins[name] == nil && functions[name] == nil {
			t.Errorf("no function is called %s", name)
		}
	}
}

// A function that needs a guard and has none hangs here, or runs out of memory.
func TestNoFunctionRunsAwayOnLargeNumbers(t *testing.T) {
	values := []any{1 << 40, -1 << 40, "a b\n", []any{1, 2}}
	for _, table := range []map[string]*function{builtins, functions} {
		for name, f := range table {
			if name == "sprig.bcrypt" || name == "sprig.htpasswd" {
				continue // slow by design, and charged the same whatever they are given
			}
			for n := range 64 {
				args := []any{values[n%4], values[n/4%4], values[n/16]}
				for count := 1; count <= len(args); count++ {
					var m meter
					if _, err := f.invoke(&m, append([]any(nil), args[:count]...)); err == nil && m.work > 1<<20 {
						t.Errorf("%s%v cost %v", name, args[:count], m.work)
					}
				}
			}
		}
	}
}
