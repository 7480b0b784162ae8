package manifestfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func parametersIn(t *testing.T, text string) ([]Parameter, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "values.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadParameters(path)
}

func TestParameterFileKeepsTheTextOfItsValues(t *testing.T) {
	want := []Parameter{{"version", "1.10"}, {"zip", "007"}, {"country", "no"}, {"ports", `["a",2]`}}
	for _, text := range []string{
		"version: 1.10\nzip: 007\ncountry: no\nports: [a, 2]\n",
		"\ufeff---\r\nversion: 1.10\r\nzip: '007'\r\ncountry: no\r\nports:\r\n- a\r\n- 2",
		`{"version": 1.10, "zip": "007", "country": "no", "ports": ["a", 2]}`,
	} {
		if got, err := parametersIn(t, text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestParameterFileRefusesWhatIsNoMapOfValues(t *testing.T) {
	for text, want := range map[string]string{
		"a: 1\nb:\n":   ":2: b: has no value",
		"a: 1\na: 2\n": `:2: duplicate key "a"`,
		"":             "the file is empty",
		"a=1\n":        ":1: want a map",
		"apiVersion: argoproj.io/v1alpha1\nkind: Workflow\n": ":1: this is a Workflow",
	} {
		if _, err := parametersIn(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
