package tmpl

import (
	"strings"
	"testing"
)

func checkEval(t *testing.T, cases map[string]string) {
	t.Helper()
	for expression, want := range cases {
		if got, err := Eval(expression, scope); got != want || err != nil {
			t.Errorf("%.100s = %.100q, %v; want %q", expression, got, err, want)
		}
	}
}

func TestVariablesAreValuesOrCollections(t *testing.T) {
	checkEval(t, map[string]string{
		"date('2020-01-02')":                                        "2020-01-02T00:00:00Z",
		"jsonpath('[1,2,3]', '$[(@.length-1)]')":                    "3",
		"jsonpath('{\"a\":{\"b\":1}}', '$.a.length')":               "1",
		"jsonpath('{\"a\":\"four\"}', '$.a.length')":                "4",
		"sprig.htpasswd('a', 'b')[:6]":                              "a:$2a$",
		"x + x":                                                     "11",
		"steps['a-b'].outputs.result":                               "heads",
		"steps[key + '-b'].status":                                  "Succeeded",
		"inputs.parameters":                                         `{"a":"A","b-c":"7"}`,
		"inputs.parameters[key]":                                    "A",
		"'b-c' in inputs.parameters":                                "true",
		"steps.loop.outputs.parameters":                             "[]",
		"toJson(item) + get(item, 'k') + fromJSON(item).k":          `{"k":"v"}vv`,
		"workflow.creationTimestamp + workflow.creationTimestamp.Y": "2024-02-03T04:05:06Z2024",
		"workflow.labels['app.kubernetes.io/name']":                 "web",
		"keys(workflow.labels)":                                     `["app.kubernetes.io/name"]`,
		"let p = inputs.parameters; p.a":                            "A",
	})
}

func TestMissingValuesCanBeHandled(t *testing.T) {
	checkEval(t, map[string]string{
		skipped + " ?? 'd'":                   "d",
		skipped + " == ''":                    "false",
		"sprig.default('d', " + skipped + ")": "d",
		"empty ?? 'd'":                        "",
		"inputs.parameters.nope == nil":       "true",
		"steps.nope?.outputs.result ?? 'd'":   "d",
		"steps.nope?.[key] == nil":            "true",
		"[1, fromJSON('null')?.Foo()?.b, 2]":  "[1,null,2]",
	})
}

func TestFunctions(t *testing.T) {
	checkEval(t, map[string]string{
		"asInt(inputs.parameters['b-c']) * 10":              "70",
		"asFloat('1.5') * 2":                                "3",
		"toJson(filter([1, 3], {# > 1}))":                   "[3]",
		"toJson('<')":                                       `"\u003c"`,
		"['<&>']":                                           `["<&>"]`,
		"sprig.trim(' a ') | upper()":                       "A",
		"sprig.add(1, '2', 3.0) / 4":                        "1.5",
		"sprig.until(sprig.add1(1))":                        "[0,1]",
		"sprig.untilStep(0, 1000000000, 500000000)":         "[0,500000000]",
		"sprig.seq(3)":                                      "1 2 3",
		"sprig.merge({a: 1}, {a: 2, b: {c: 3}})":            `{"a":1,"b":{"c":3}}`,
		"let d = {}; sprig.set(d, 'self', d)":               `{"self":{}}`,
		`sprig.regexReplaceAll('(a)\\s*', 'a b a', '<$1>')`: "<a>b <a>",
		"sprig.regexSplit('', 'aé', -1)":                    `["a","é"]`,
		"sprig.semver('1.2.3').Minor()":                     "2",
		"sprig.semverCompare('^1.2', '1.3.0')":              "true",
		"date(workflow.creationTimestamp).Format('2006')":   "2024",
		"date('2024-01-01').In(timezone('UTC')).Year()":     "2024",
		"now() - duration('1h') < now()":                    "true",
		"(duration('1h') * 2).Hours()":                      "2",
		"key matches '^a$' && key not matches 'b'":          "true",
		"0 < asInt(x) + 1 < 3":                              "true",
		"groupBy(1..3, # % 2)":                              `{"0":[2],"1":[1,3]}`,
		"reduce(1..4, #acc * #) + sum([1, 2])":              "27",
		"sortBy([{n: 1}, {n: 2}], .n, 'desc')[0].n":         "2",
		"get({a: 1}, key) + max(1, 2) + first(sort([2,1]))": "4",
		"if x == '1' { 'a' } else { 'b' }":                  "a",
	})
}

func TestNumbersKeepTheirDigits(t *testing.T) {
	checkEval(t, map[string]string{
		"jsonpath(doc, '$.big')":               "9007199254740993",
		"jsonpath(doc, '$.big') + 2":           "9007199254740995",
		"jsonpath(doc, '$.huge')":              "123456789012345678901234567890",
		"toJson([fromJSON(doc).huge])":         "[123456789012345678901234567890]",
		"string(sprig.fromJson(doc).big)":      "9007199254740993",
		"fromJSON(doc).huge > 3":               "true",
		"jsonpath(doc, '$.n') > 3":             "true",
		"jsonpath(doc, '$.n') == 4.0":          "true",
		"jsonpath(doc, '$.n') / 8":             "0.5",
		"fromJSON('10000000000') * 1000000000": "10000000000000000000",
		"[1e21, string(1e6)]":                  `[1000000000000000000000,"1000000"]`,
	})
}

func TestJSONPath(t *testing.T) {
	for path, want := range map[string]string{
		"$.a-b.c":                     "<d>",
		"$['a-b']":                    `{"c":"<d>"}`,
		"$..a-b.c":                    `["<d>"]`,
		"$.list.[-1].k":               "3",
		"$.list.length":               "3",
		"$.list[0:1]":                 `[{"k":1}]`,
		"$.list[2,0].k":               "[3,1]",
		"$.list[?(@.k>1 && @.k<3)].k": "[2.5]",
		"$.list[?@.k > $.o.a].k":      "[2.5,3]",
		"$.list[?@.k == 'a.b-c']":     "[]",
		"$.o.*":                       "[2,3,1]",
		"$..k":                        "[1,2.5,3]",
	} {
		checkEval(t, map[string]string{`jsonpath(doc, "` + path + `")`: want})
	}
}

func TestEvalErrorsNameTheCause(t *testing.T) {
	for expression, want := range map[string]string{
		"foo.bar":                      "unknown variable foo.bar",
		"steps.typo.status != 'a'":     "steps.typo is not defined",
		"inputs.parameters.nope":       "inputs.parameters.nope has no value",
		"inputs.parameters.nope + x":   "inputs.parameters.nope is not defined",
		"nil":                          "has no value",
		"asInt(key)":                   "asInt: invalid operation: int(a)",
		"asInt(mib)":                   "asInt: invalid operation",
		"sprig.div(1, 0)":              "sprig.div: runtime error: integer divide by zero",
		"sprig.trim(1)":                "argument 1: want string, got int",
		"sprig.trim()":                 "takes 1 arguments, got 0",
		"sprig.fail('stop')":           "stop",
		"jsonpath(doc, '$.nope')":      "nothing at",
		"jsonpath(doc, '$[')":          `path "$["`,
		"jsonpath('{} x', '$')":        "is not JSON",
		"sprig.env('HOME')":            "sprig.env is not available",
		"sprig.expandenv('$HOME')":     "sprig.expandenv is not available",
		"sprig.genCA('a', 1)":          "costs too much",
		"map(1..3, sprig.bcrypt('a'))": "costs more than the limit",
		"sprig.printf('%999999999d')":  "unknown function",
		"let s = sprig; s":             "sprig cannot be used as a value",
		"$env":                         "$env cannot be used as a value",
	} {
		_, err := Eval(expression, scope)
		wantError(t, expression, err, want)
	}
	_, err := ExpressionReferences("sprig.getHostByName('localhost')")
	wantError(t, "getHostByName", err, "it uses the network")
}

func TestEvalBoolWantsABoolean(t *testing.T) {
	for expression, want := range map[string]bool{"steps['a-b'].status == 'Succeeded'": true, "x != '1'": false} {
		if got, err := EvalBool(expression, scope); got != want || err != nil {
			t.Errorf("%s = %v, %v", expression, got, err)
		}
	}
	_, err := EvalBool("'true'", scope)
	wantError(t, "a string", err, "want true or false")
}

func TestHeavyButReasonableWorkIsAllowed(t *testing.T) {
	checkEval(t, map[string]string{
		"len(toJson(map(1..100000, {{id: #, name: 'n' + string(#)}})))":        "2877791",
		"let a = 1..1000; count(a, # in a)":                                    "1000",
		"len(uniq(1..3000))":                                                   "3000",
		`len(sprig.regexReplaceAll('\\s+', repeat('word  ', 40000), ' '))`:     "200000",
		"len(jsonpath(toJson(map(1..50000, {{k: #}})), '$[?@.k > 10].k'))":     "49990",
		strings.Repeat("abs(", 500) + "1" + strings.Repeat(")", 500):           "1",
		strings.Repeat("first(map([1], ", 50) + "#" + strings.Repeat("))", 50): "1",
	})
}
