package main

import (
	"fmt"
	"time"
)

const (
	patchTickVariable = "ARGO_PROGRESS_PATCH_TICK_DURATION"
	// minProgressInterval keeps a setting that was meant for reading a file from flooding the API server.
	minProgressInterval = time.Second
)

// progressInterval returns the longest time between two readings of a step's progress, by the variables of
// Argo's controller. It is 0 if either turns them off.
func progressInterval(interval time.Duration, getenv func(name string) string) (time.Duration, error) {
	for _, name := range []string{"ARGO_PROGRESS_FILE_TICK_DURATION", patchTickVariable} {
		text := getenv(name)
		if text == "" {
			continue
		}
		switch tick, err := time.ParseDuration(text); {
		case err != nil || tick < 0:
			return 0, fmt.Errorf("%s: %q is not a duration such as 30s", name, text)
		case tick == 0:
			return 0, nil
		case name == patchTickVariable:
			interval = max(tick, minProgressInterval)
		}
	}
	return interval, nil
}
