package config

import (
	"strings"
	"testing"
)

func TestArtifactDriversAreChecked(t *testing.T) {
	config, findings := parse(t, map[string]string{"artifactDrivers": "[{name: a, image: i, connectionTimeoutSeconds: 9}, {name: b, image: i}]"})
	if drivers := config.ArtifactDrivers; len(drivers) != 2 || drivers[0].ConnectionTimeoutSeconds != 9 || findings != nil {
		t.Errorf("got %+v, %v", drivers, findings)
	}
	for value, cause := range map[string]string{
		"[{image: i}]":                                        "no name",
		"[{name: a}]":                                         `driver 1, "a": it has no image`,
		"[{name: ../a, image: i}]":                            "RFC 1123",
		"[{name: packages, image: i}]":                        "built-in store",
		"[{name: a, image: i}, {name: a, image: j}]":          `driver 2, "a": an earlier`,
		"[{name: a, image: i, connectionTimeoutSeconds: -1}]": "negative",
		"[{name: " + strings.Repeat("a", 48) + ", image: i}]": "63",
	} {
		if _, _, err := Parse(map[string]string{"artifactDrivers": value}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", value, err, cause)
		}
	}
}
