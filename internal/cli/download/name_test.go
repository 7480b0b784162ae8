package download

import (
	"strings"
	"testing"
)

func TestFileNameIsOnePartOfAPath(t *testing.T) {
	for name, want := range map[string]string{
		"build.test(1)": "build.test(1)", "..": "_..", "": "_", ".git": "_.git", "../a\\b": "_.._a_b", "a\x1b\n": "a__",
		"a" + strings.Repeat("é", 100): "a" + strings.Repeat("é", 79),
	} {
		if got := FileName(name); got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}
}
