package nodename_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow/nodename"
)

func TestNamesAreReadBack(t *testing.T) {
	const name = "my.wf[2].each(13:a.b[0])(1)[0].test"
	path := nodename.PathOf("my.wf", name)
	loop, _ := nodename.Repeated("my.wf[2]", name)
	hook, _ := nodename.MemberOf("wf", nodename.Hook("wf", "notify"))
	long := nodename.Item("wf.a", 0, strings.Repeat("x", 30))
	for _, c := range [][2]string{
		{path[1:].String(), "each(13)(1).test"},
		{path.Steps(), "my.wf.each.test"},
		{nodename.Readable("my.wf", name), "each(13:a.b[0])(1).test"},
		{nodename.Readable("wf", "wf(1)"), "wf(1)"},
		{nodename.Readable("wf", long), "a(0:" + strings.Repeat("x", 20) + "…)"},
		{nodename.Rename("wf[0].a", "wf", "copy"), "copy[0].a"},
		{loop, "my.wf[2].each"},
		{hook, "hooks.notify"},
		{nodename.ExitLabel, "onExit"},
		{nodename.CleanupLabel, "onDelete"},
		{strconv.Itoa(nodename.HighestItem(name)), "13"},
		{strconv.Itoa(nodename.HighestItem("wf.a(12)")), "-1"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestAPathContainsItsAbbreviations(t *testing.T) {
	path := nodename.PathOf("wf", "wf[2].each(13:a.b)(1)[0].test")
	for text, want := range map[string]bool{
		"test": true, "each.test": true, "each(13)": true, "each(13:a.b)(1)": true,
		"each(1)": false, "b": false, "wf.test": false, "": false,
	} {
		if got := path.Contains(nodename.ParsePath(text)); got != want {
			t.Errorf("%q: got %t", text, got)
		}
	}
}
