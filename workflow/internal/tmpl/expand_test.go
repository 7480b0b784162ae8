package tmpl

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	awkward = "a\"b\\c\n\t<&>'é\u2028\xff"
	skipped = "steps.skipped.outputs.result"
)

// testScope takes the value "ABSENT" to mean Absent.
type testScope struct{ Vars }

func (s testScope) Lookup(name string) (string, State) {
	value, state := s.Vars.Lookup(name)
	if value == "ABSENT" {
		return "", Absent
	}
	return value, state
}

var scope = testScope{Vars{
	"x": "1", "empty": "", "awkward": awkward, "tag": "{{x}}", "key": "a", "dollars": "$ $$ $$$ $(V)",
	"mib":  strings.Repeat("a", 1<<20),
	"doc":  `{"n":4,"big":9007199254740993,"huge":123456789012345678901234567890,"a-b":{"c":"<d>"},"list":[{"k":1},{"k":2.5},{"k":3}],"o":{"z":1,"a":2,"m":3},"null":null}`,
	"item": `{"k":"v"}`, "item.k": "v",

	"inputs.parameters":   `[{"name":"a"}]`,
	"inputs.parameters.a": "A", "inputs.parameters.b-c": "7",

	"workflow.creationTimestamp": "2024-02-03T04:05:06Z", "workflow.creationTimestamp.Y": "2024",
	"workflow.labels.app.kubernetes.io/name": "web",

	"steps.a-b.status": "Succeeded", "steps.a-b.outputs.result": "heads",
	"steps.loop.outputs.parameters": "[]",
	skipped:                         "ABSENT",
}}

func wantError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.100q: error = %.500v, want %q", input, err, want)
	} else if len(err.Error()) > 1000 {
		t.Errorf("%.100q: the error is %d bytes long", input, len(err.Error()))
	}
}

func TestExpandReplacesTags(t *testing.T) {
	for text, want := range map[string]string{
		"{{x}}":                                  "1",
		"a{{ x }}b{{\n\tx}}{{empty}}c":           "a1b1c",
		"{{empty}}{{empty}}":                     "",
		"<{{awkward}}{{=awkward}}>":              "<" + awkward + awkward + ">",
		"{{tag}} {{=tag}}":                       "{{x}} {{x}}",
		"{{dollars}}":                            "$ $$ $$$ $(V)",
		"{{{x}}}":                                "{1}",
		`{"a":{"b":{{x}}}}`:                      `{"a":{"b":1}}`,
		`{"a":{"b":{{=1+1}}}}`:                   `{"a":{"b":2}}`,
		"{{ {{x}}":                               "{{ 1",
		"{{= {{x}}":                              "{{= 1",
		"{{ if {{x}} }}":                         "{{ if 1 }}",
		`{{={"a":{"b":1}}}}`:                     `{"a":{"b":1}}`,
		`{{='}}' + "\"}}" + x}}`:                 `}}"}}1`,
		"{{=`\\` + x}}":                          `\1`,
		"{{ = x }}":                              "1",
		"{{inputs.parameters.{{key}}}}":          "A",
		"{{=inputs.parameters['{{key}}']}}":      "A",
		"{{={{x}} + 1}}":                         "2",
		"{{=foo + '{{x}}'}}":                     "{{=foo + '1'}}",
		"{{=replace('{{foo}}', 'foo', key)}}":    "{{a}}",
		"{{=\n map([1], {\n {a: #}\n })\n}} end": `[{"a":1}] end`,
	} {
		if got, err := Expand(text, scope); got != want || err != nil {
			t.Errorf("Expand(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestExpandLeavesWhatItDoesNotKnow(t *testing.T) {
	for _, text := range []string{
		"", "{{", "}}", "{{}}", "{{x}", "{{x", "{{=", "{{=x", "{x}", "{{ .Values.x }}", "{{foo}}",
		"{{=foo.bar + x}}", "{{=asInt({{foo}})}}", "{{inputs.parameters.{{foo}}}}",
		// These would not finish if scanning were quadratic.
		strings.Repeat("{", 1<<21), strings.Repeat("{{a", 1<<19), strings.Repeat("{{ ", 1<<18) + strings.Repeat("}}", 1<<18),
		"{{a" + strings.Repeat("{{b}}", 1<<18),
	} {
		if got, err := Expand(text, scope); got != text || err != nil {
			t.Errorf("Expand(%.40q) = %.40q, %v", text, got, err)
		}
	}
}

func TestExpandErrors(t *testing.T) {
	for text, want := range map[string]string{
		"{{=1 +}}":                   `expression "1 +": unexpected token`,
		"{{=len('a)}}":               "literal not terminated",
		"{{=nope(1)}}":               "unknown function nope",
		strings.Repeat("{{mib}}", 5): "limit of 4 MiB",
		"{{mib}}" + strings.Repeat("a", workflow.MaxValueSize): "limit of 4 MiB",
		strings.Repeat("{{=", 1<<18):                           "left open more than",
		strings.Repeat("{{={{mib}}}}", 200):                    "longer than the limit of 64 KiB",
		strings.Repeat("{{=len(mib)}}", 200):                   "costs more than",
	} {
		_, err := Expand(text, scope)
		wantError(t, text, err, want)
	}
}

func TestAbsentVariableIsReportedByName(t *testing.T) {
	for _, format := range []string{"a {{@}}", "{{x.{{@}}}}", "{{=@}}", "{{=@ + '-'}}", "{{=asInt(@)}}", "{{=sprig.trim(@)}}", "{{=steps[lower('SKIPPED')].outputs.result}}"} {
		_, err := Expand(strings.ReplaceAll(format, "@", skipped), scope)
		if absent := (*AbsentError)(nil); !errors.As(err, &absent) || absent.Name != skipped {
			t.Errorf("%s: error = %v", format, err)
		}
	}
	_, err := Eval("x == '1' ? asInt(key) : "+skipped, scope)
	if absent := (*AbsentError)(nil); err == nil || errors.As(err, &absent) {
		t.Errorf("a branch that was not taken is blamed: %v", err)
	}
}

func TestTextWithoutTagsCostsNoAllocation(t *testing.T) {
	var s Scope = scope
	if n := testing.AllocsPerRun(10, func() { _, _ = Expand(`echo {"a": {}}`, s) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestExpandJSONTouchesOnlyStrings(t *testing.T) {
	got, err := ExpandJSON(json.RawMessage(`{"{{key}}": [12345678901234567890123, 1.10, "\"{{item}}<", "\u007b{x}}", "\u00e9{{foo}}"]}`), scope)
	want := `{"a": [12345678901234567890123, 1.10, "\"{\"k\":\"v\"}<", "1", "\u00e9{{foo}}"]}`
	if string(got) != want || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	_, err = ExpandJSON(json.RawMessage(`"{{x}}`), scope)
	wantError(t, "unclosed string", err, "not valid JSON")
}

func TestWholeTag(t *testing.T) {
	for text, want := range map[string]string{
		"{{a.b}}": "a.b", "{{ a }}": "a", " {{a}}": "", "{{a}}{{b}}": "", "{{=a}}": "", "{{{a}}}": "", "{{a.{{b}}}}": "", "{{}}": "",
	} {
		if got, ok := WholeTag(text); got != want || ok != (want != "") {
			t.Errorf("WholeTag(%q) = %q, %v", text, got, ok)
		}
	}
}

func TestReferencesAreTheLongestStaticPaths(t *testing.T) {
	for text, want := range map[string][]string{
		"none":                                  nil,
		"{{ a.b }} {{c.{{item}}}}":              {"a.b", "item"},
		"{{=steps['a-b']?.outputs.result}}":     {"=steps.a-b.outputs.result"},
		"{{=sprig.trim(a.b[c].d) + toJson(c)}}": {"=a.b", "=c"},
		"{{=let v = a; map(v.w, #.x + b)}}":     {"=a", "=b"},
		"{{=date(a.b).Format(c)}}":              {"=a.b", "=c"},
		"{{=a.b['{{item}}'].c + {{d}}}}":        {"item", "d", "=a.b"},
	} {
		refs, err := References(text)
		var got []string
		for _, ref := range refs {
			if ref.InExpression {
				ref.Name = "=" + ref.Name
			}
			got = append(got, ref.Name)
		}
		if !slices.Equal(got, want) || err != nil {
			t.Errorf("References(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
	for text, want := range map[string]string{"{{=(}}": "unexpected", "{{=sprig.nope()}}": "unknown function sprig.nope", "{{=b64enc(a)}}": "did you mean sprig.b64enc?"} {
		_, err := References(text)
		wantError(t, text, err, want)
	}
}

func FuzzExpand(f *testing.F) {
	for _, seed := range []string{"{{{x}}}", "{{a.{{key}}}}", `{{={"a":{"b":'}}'}}}}`, "{{=map(1..3, # * 2)}}", "{{=jsonpath(doc, '$..a-b[?@.c]')}}", "{{=item?.k ?? 1 < x < 3}}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = References(text)
		if got, err := Expand(text, scope); err == nil && got != text && len(got) > workflow.MaxValueSize {
			t.Errorf("%d bytes of output", len(got))
		}
		if got, err := Expand(text, Vars{}); !strings.Contains(text, "=") && (got != text || err != nil) {
			t.Errorf("with no variables: %q, %v", got, err)
		}
		if got, err := Expand("<{{v}}{{=v}}>", Vars{"v": text}); got != "<"+text+text+">" || err != nil {
			t.Errorf("as a value: %q, %v", got, err)
		}
	})
}

func BenchmarkExpand(b *testing.B) {
	for name, text := range map[string]string{
		"text":       "echo hello world",
		"tags":       "echo {{inputs.parameters.a}} {{steps.a-b.outputs.result}}",
		"expression": "{{=asInt(inputs.parameters['b-c']) * 10}}",
		"jsonpath":   "{{=jsonpath(doc, '$.list[1].k')}}",
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Expand(text, scope); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
