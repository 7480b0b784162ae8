package nearmiss

import (
	"slices"
	"testing"
)

func TestClosest(t *testing.T) {
	candidates := []string{"template", "templates", "entrypoint", "name", "b2", "b1"}
	for name, want := range map[string]string{
		"tempalte":   "template",
		"templatess": "templates",
		"ENTRYPOINT": "entrypoint",
		"nmae":       "name",
		"b3":         "b1",
		"image":      "",
		"x":          "",
		"":           "",
	} {
		if got := Closest(name, slices.Values(candidates)); got != want {
			t.Errorf("Closest(%q) = %q, want %q", name, got, want)
		}
	}
}
