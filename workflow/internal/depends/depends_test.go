package depends

import (
	"slices"
	"strings"
	"testing"
)

func TestRulesFollowBooleanPrecedence(t *testing.T) {
	holds := func(task string, result Result) bool {
		return task == "yes" && result == Bare || task == "1-bad" && result == Failed
	}
	for text, want := range map[string]bool{
		"yes":                                 true,
		"yes.Failed":                          false,
		"1-bad.Failed":                        true,
		"yes || no && no":                     true,
		"no && no || yes":                     true,
		"(yes || no) && no":                   false,
		"!no && no":                           false,
		"!(no && no)":                         true,
		"!!yes":                               true,
		" yes&&\n\t!1-bad.Succeeded ":         true,
		strings.Repeat("no || ", 1e5) + "yes": true,
	} {
		rule, err := Parse(text)
		if err != nil {
			t.Errorf("Parse(%.40q): %v", text, err)
		} else if got := rule.Eval(holds); got != want {
			t.Errorf("%.40q = %v, want %v", text, got, want)
		}
	}
}

func TestTasksAreDistinctAndInOrder(t *testing.T) {
	rule, err := Parse("(b.Failed || a) && !b.Omitted && c-1.AnySucceeded")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := rule.Tasks(), []string{"b", "a", "c-1"}; !slices.Equal(got, want) {
		t.Errorf("Tasks() = %v, want %v", got, want)
	}
}

func TestErrorsNameTheColumnAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "column 1: want a task name, found the end",
		"a &&":                   "column 5: want a task name",
		"a & b":                  `column 3: want "&&" or "||", found "&"`,
		"a b":                    `column 3: want "&&" or "||", found "b"`,
		"(a || b":                `column 8: want "&&", "||" or ")"`,
		"a)":                     "column 2",
		"-a":                     "column 1",
		"a || é":                 `column 6: want a task name, found "é"`,
		"a && b.Suceeded":        `column 8: unknown result "Suceeded"; did you mean "Succeeded"?`,
		"a.failed":               `did you mean "Failed"?`,
		"a.Error":                `did you mean "Errored"?`,
		"a.":                     "want one of [Succeeded Failed",
		"a.Running":              "want one of",
		strings.Repeat("(", 1e6): "nested more than 100 deep",
		strings.Repeat("!", 1e6): "nested more than 100 deep",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.40q) = %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a && (b.Failed || !c-1.Skipped)")
	f.Add("!(a.Suceeded")
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := Parse(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "column ") {
				t.Fatalf("error has no column: %v", err)
			}
			return
		}
		holds := func(task string, result Result) bool {
			if !slices.Contains(rule.Tasks(), task) {
				t.Fatalf("Tasks() lacks %q", task)
			}
			return (len(task)+len(result))%2 == 0
		}
		if negated, err := Parse("!(" + text + ")"); err == nil && negated.Eval(holds) == rule.Eval(holds) {
			t.Fatal("the rule equals its negation")
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for b.Loop() {
		if _, err := Parse("build && (test.Failed || !lint.Skipped)"); err != nil {
			b.Fatal(err)
		}
	}
}
