package validate

import (
	"strings"
	"testing"
)

func TestOnlyAPluginWithNoConfigurationIsARisk(t *testing.T) {
	for plugin, risky := range map[string]bool{
		"name: vault, configuration: 'kind: package'": false, "name: packages": false, "name: package": true,
	} {
		found := Review(build(t, pod+", outputs: {artifacts: [{name: f, path: /f, plugin: {key: k, "+plugin+"}}]}", ""), nil, nil)
		if found.Problems != nil || strings.Contains(found.Risks.Error(), "is in the repository") != risky {
			t.Errorf("%s: got %+v", plugin, found)
		}
	}
}
