package nodename_test

import (
	"slices"
	"testing"

	"github.com/tiphys-io/tiphys/workflow/nodename"
)

func TestNamesAreThoseThatArgosClientsCompute(t *testing.T) {
	step := nodename.Member(nodename.Group("wf", 2), "build")
	for got, want := range map[string]string{
		step: "wf[2].build",
		nodename.Item(step, 3, nodename.ItemLabel("f(x)")): "wf[2].build(3:fx)",
		nodename.Attempt(step, 1):                          "wf[2].build(1)",
		nodename.Hook(step, "notify"):                      "wf[2].build.hooks.notify",
		nodename.Exit(step):                                "wf[2].build.onExit",
		nodename.Cleanup("wf", 4):                          "wf.onDelete:4",
		nodename.RetryOf("wf.a(0:x)(12)"):                  "wf.a(0:x)",
		nodename.Short("my.wf[0].a(1:x.y)", "my.wf"):       "a(1:x.y)",
		nodename.Short("my.wf[0]", "my.wf"):                "[0]",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestItemIndex(t *testing.T) {
	for name, want := range map[string]int{"wf.a(7:x:y)": 7, "wf.a(0:)": 0, "wf.a(1)": -1, "wf.ab(1:x)": -1, "wf.a": -1, "wf.a(-2:x)": -1} {
		if index, ok := nodename.ItemIndex("wf.a", name); ok != (want >= 0) || ok && index != want {
			t.Errorf("%s: got %d, %t; want %d", name, index, ok, want)
		}
	}
}

func TestCleanupTry(t *testing.T) {
	for name, want := range map[string]int{"wf.onDelete:12[0].a": 12, "wf.onDelete:3": 3, "wf.onDelete": 0, "wf[0].a(0:.onDelete:1)": 0} {
		if try, ok := nodename.CleanupTry("wf", name); try != want || ok != (want > 0) {
			t.Errorf("%s: got %d, %t; want %d", name, try, ok, want)
		}
	}
}

func TestInside(t *testing.T) {
	for name, want := range map[string]bool{
		"wf.a[0]": true, "wf.a(0)": true, "wf.a.b.hooks.x": true, "wf.a": false, "wf.ab": false, "wf.a.hooks.x": false,
	} {
		if got := nodename.Inside(name, "wf.a"); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestEnclosing(t *testing.T) {
	got := slices.Collect(nodename.Enclosing("wf[0].a(1)"))
	if want := []string{"wf", "wf[0]", "wf[0].a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSplit(t *testing.T) {
	for name, want := range map[string]struct {
		rest string
		last nodename.Part
	}{
		"my.hooks":                  {"", nodename.EntrypointPart},
		"my.hooks.a":                {"my.hooks", nodename.MemberPart},
		"my.hooks[1]":               {"my.hooks", nodename.GroupPart},
		"my.hooks.a(2:x.y[0])":      {"my.hooks.a", nodename.ItemPart},
		"my.hooks.a(2:x)(1)":        {"my.hooks.a(2:x)", nodename.AttemptPart},
		"my.hooks.a(2:x).onExit":    {"my.hooks.a(2:x)", nodename.HookPart},
		"my.hooks[0].a.hooks.watch": {"my.hooks[0].a", nodename.HookPart},
	} {
		if rest, last := nodename.Split("my.hooks", name); rest != want.rest || last != want.last {
			t.Errorf("%s: got %q, %d; want %+v", name, rest, last, want)
		}
	}
}
