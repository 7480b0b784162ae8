package main

import (
	"testing"
	"time"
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
		{"often", "", 0, true},
	} {
		env := map[string]string{"ARGO_PROGRESS_PATCH_TICK_DURATION": c.patchTick, "ARGO_PROGRESS_FILE_TICK_DURATION": c.fileTick}
		longest, err := progressInterval(time.Minute, func(name string) string { return env[name] })
		if longest != c.longest || (err != nil) != c.invalid {
			t.Errorf("%+v: got %s, %v", c, longest, err)
		}
	}
}
