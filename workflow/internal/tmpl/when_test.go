package tmpl

import (
	"strings"
	"testing"
)

func TestWhen(t *testing.T) {
	for text, want := range map[string]bool{
		"":                                     true,
		"false":                                false,
		"heads == heads":                       true,
		"heads != 'heads'":                     false,
		"(a == a &&\n b == c\n) || ( b == b )": true,
		"heads =~ hea":                         true,
		`heads =~ '^h\\w{4}$'`:                 true,
		"heads !~ ('h' + 'e')":                 false,
		"b in (a, b)":                          true,
		"'hot-fix/2.1' == 'hot-fix/2.1'":       true,
		"'007' == '7'":                         false,
		"007 == 7.0":                           true,
		"9 > 10":                               false,
		"'2024-01-02' > '2023-12-31'":          true,

		"9007199254740993 == 9007199254740992":                     false,
		"9007199254740993 > 9007199254740992":                      true,
		"9007199254740993 == 9007199254740993":                     true,
		"100000000000000000001 in (100000000000000000002, 1)":      false,
		"'" + strings.Repeat("({a:-", 50_000) + "' =~ '[a-c]+:-$'": true,
	} {
		if got, err := When(text); got != want || err != nil {
			t.Errorf("When(%.60q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestWhenErrors(t *testing.T) {
	for text, want := range map[string]string{
		"pre-prod == pre-prod":       `an unquoted "-" is a minus`,
		"a b == c":                   "needs quotes",
		" == a":                      "needs quotes",
		"heads":                      `want true or false, got "heads"`,
		"a =~":                       "invalid when condition",
		`a\`:                         "invalid when condition",
		"a =~ '('":                   "missing closing )",
		strings.Repeat("(", 500):     "nested deeper than the limit",
		strings.Repeat("1 + ", 2000): "more words and symbols than the limit",
		strings.Repeat("a", 1<<20+1): "longer than the limit",
		strings.Repeat("a", 1<<19) + " =~ 'a{1000}b'":        "costs more than the limit",
		strings.Repeat("a", 1<<19) + " =~ ('a{10' + '00}b')": "costs more than the limit",
	} {
		_, err := When(text)
		wantError(t, text, err, want)
	}
}

func FuzzWhen(f *testing.F) {
	for _, seed := range []string{"heads == tails", "(1 < 2) && a =~ '^a'", "[a b] in ('c', 9007199254740993)", `a\`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := When(text); err != nil && (got || !strings.HasPrefix(err.Error(), "invalid when condition")) {
			t.Errorf("got %v, %v", got, err)
		}
		if strings.ContainsAny(text, `'"\`) || len(text) > 1<<10 {
			return
		}
		if got, err := When("'" + text + "' == '" + text + "'"); !got || err != nil {
			t.Errorf("quoted text does not equal itself: %v", err)
		}
	})
}

func BenchmarkWhen(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		if _, err := When("heads == tails"); err != nil {
			b.Fatal(err)
		}
	}
}
