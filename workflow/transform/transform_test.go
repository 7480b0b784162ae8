package transform

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

func apply(keys []string, expressions ...string) (string, error) {
	var steps []workflow.Transformation
	for _, expression := range expressions {
		steps = append(steps, workflow.Transformation{Expression: expression})
	}
	return Apply(steps, keys, time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC))
}

func TestEachStepSeesTheValueOfTheOneBefore(t *testing.T) {
	keys := []string{"a/x.pdf", "a/y.py", "b/z.pdf"}
	for want, expressions := range map[string][]string{
		`["a/x.pdf","a/y.py","b/z.pdf"]`:    {""},
		`["a/x.pdf.ready","b/z.pdf.ready"]`: {`filter(data, {# endsWith ".pdf"})`, `map(data, {# + ".ready"})`},
		`[]`:                                {`filter(data, false)`},
		`"a/y.py"`:                          {`data[1]`},
		`4`:                                 {`len(data)`, `data + 1`},
		`["b/z.pdf"]`:                       {`{"first": data[0], "rest": data[2:]}`, `data.rest`},
		`[{"dir":"a"},{"dir":"b"}]`:         {`map(data, split(#, "/")[0]) | uniq()`, `map(data, {{"dir": #}})`},
		`{"a":2}`:                           {`groupBy(data, #[0:1])`, `{"a": len(data.a)}`},
		`1`:                                 {`{"x": groupBy(data, #)}`, `len(data.x["a/y.py"])`},
		`null`:                              {`find(data, # == "absent")`},
		`"none"`:                            {`find(data, # == "absent")`, `data ?? "none"`},
		`2026`:                              {`now().Year()`},
	} {
		if got, err := apply(keys, expressions...); got != want || err != nil {
			t.Errorf("%q: got %s (%v), want %s", expressions, got, err, want)
		}
	}
	if got, err := apply(nil); got != "[]" {
		t.Errorf("with no keys: got %s (%v)", got, err)
	}
}

func TestMistakesAndRunawaysNameTheirStep(t *testing.T) {
	for expression, words := range map[string]string{
		`other`:                           "unknown variable other",
		`data[5]`:                         "out of range",
		`reduce(1..64, #acc + #acc, "x")`: "limit",
		`count(1..2000, count(1..2000, true) > 0)`: "limit",
	} {
		_, err := apply([]string{"k"}, "data", expression)
		if err == nil || !strings.HasPrefix(err.Error(), "data.transformation[1]: ") || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got the error %v", expression, err)
		}
	}
}

func TestAHundredThousandKeysAreWithinTheLimits(t *testing.T) {
	keys := make([]string, 100_000)
	for i := range keys {
		keys[i] = fmt.Sprintf("runs/nightly-export-%06d/nightly-export-%06d-step-1234567890/main.log", i, i)
	}
	if got, err := apply(keys, `filter(data, # endsWith ".log")`, `map(data, split(#, "/")[1])`, `len(data)`); got != "100000" {
		t.Errorf("got %s (%v)", got, err)
	}
}
