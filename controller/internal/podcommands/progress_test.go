package podcommands

import (
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

func TestArgosVariablesBoundThePolls(t *testing.T) {
	for _, c := range []struct {
		patchTick, fileTick string
		longest             time.Duration
		invalid             bool
	}{
		{"", "", time.Minute, false},
		{"7s", "1s", 7 * time.Second, false},
		{"1ms", "", time.Second, false},
		{"0", "", 0, false},
		{"7s", "0s", 0, false},
		{"often", "", time.Minute, true},
	} {
		env := map[string]string{"ARGO_PROGRESS_PATCH_TICK_DURATION": c.patchTick, "ARGO_PROGRESS_FILE_TICK_DURATION": c.fileTick}
		interval, err := ProgressInterval(func(name string) string { return env[name] })
		longest := New(nil, nil, interval).nextInterval(plan.Exec{Poll: true}, time.Hour)
		if longest != c.longest || (err != nil) != c.invalid {
			t.Errorf("%+v: got %s, %v", c, longest, err)
		}
	}
}
