package version

import (
	"runtime/debug"
	"testing"
)

func TestReleaseWinsOverTheModuleVersion(t *testing.T) {
	module := func(version string) *debug.BuildInfo { return &debug.BuildInfo{Main: debug.Module{Version: version}} }
	for _, test := range []struct {
		release string
		info    *debug.BuildInfo
		want    string
	}{
		{"v1.2.3", module("v1.2.2+dirty"), "v1.2.3"},
		{"", module("v1.2.2+dirty"), "v1.2.2+dirty"},
		{"", module("(devel)"), "dev"},
		{"", module(""), "dev"},
		{"", nil, "dev"},
	} {
		if got := choose(test.release, test.info); got != test.want {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}
