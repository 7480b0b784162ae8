package tmpl

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// This covers the functions that an upgrade of a library brings, too.
func TestNoFunctionReadsTheEnvironmentOrAFile(t *testing.T) {
	const canary = "fleece-4711"
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte(canary), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TIPHYS_CANARY", canary)
	t.Setenv("ZONEINFO", filepath.Dir(file))
	for _, table := range []map[string]*function{builtins, functions} {
		for name, f := range table {
			for _, text := range []string{"TIPHYS_CANARY", "$TIPHYS_CANARY", file, "file://" + file, "file"} {
				for _, args := range [][]any{{}, {text}, {text, text}, {text, text, text}} {
					if result, err := f.invoke(new(meter), args); strings.Contains(fmt.Sprint(result, err), canary) {
						t.Errorf("%s%v gives %v, %v", name, args, result, err)
					}
				}
			}
		}
	}
}

type withEnv struct {
	testScope
	env *Env
}

func (s withEnv) Env() *Env { return s.env }

func TestEveryKindOfCallCountsTowardsTheCostLimit(t *testing.T) {
	for name, call := range map[string]func(Scope) error{
		"Eval":       func(s Scope) error { _, err := Eval("len(x)", s); return err },
		"EvalBool":   func(s Scope) error { _, err := EvalBool("x == '1'", s); return err },
		"Expand":     func(s Scope) error { _, err := Expand("a{{mib}}", s); return err },
		"ExpandAll":  func(s Scope) error { _, err := ExpandAll(&[]string{"{{=x}}"}, s); return err },
		"ExpandJSON": func(s Scope) error { _, err := ExpandJSON([]byte(`"{{=x}}"`), s); return err },
		"When":       func(s Scope) error { _, err := s.Env().When("a == a"); return err },
	} {
		s := withEnv{scope, &Env{}}
		if err := call(s); err != nil || s.env.OverLimit() {
			t.Errorf("%s on a new Env gives %v", name, err)
		}
		s.env.cost = maxCost
		if err := call(s); !errors.Is(err, ErrCostLimit) || !s.env.OverLimit() {
			t.Errorf("%s on an Env at its limit gives %v", name, err)
		}
	}
}
