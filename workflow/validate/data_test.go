package validate

import (
	"slices"
	"strings"
	"testing"
)

func TestDataTemplatesAndCloudLocations(t *testing.T) {
	const source = ".data.source.artifactPaths"
	from := func(location string) string { return "data: {source: {artifactPaths: {" + location + "}}}" }
	by := func(expression string) string {
		return "data: {source: {artifactPaths: {s3: {key: k}}}, transformation: [{expression: data}, {expression: '" + expression + "'}]}"
	}
	for _, c := range []struct{ main, field, message string }{
		{from("s3: {bucket: b}"), "", ""},
		{from("gcs: {bucket: b, key: k}"), "", ""},
		{from("azure: {blob: k}"), "", ""},
		{from("plugin: {name: packages, key: ''}"), "", ""},
		{by(`let tail = ".log"; filter(data, {# endsWith tail})`), "", ""},
		{by(`filter(data, # startsWith "{{workflow.name}}")`), "", ""},

		{"data: {source: {}}", source, "is required"},
		{from("name: n"), source, "can be listed"},
		{from("artifactory: {url: 'http://localhost/repo'}"), source, "can be listed"},
		{from("plugin: {name: packages, key: p@1, configuration: 'kind: package'}"), source, "can be listed"},
		{from("oss: {key: k}"), source + ".oss", NotSupported},
		{from("s3: {key: '{{inputs.parameters.absent}}'}"), source + ".s3.key", "absent"},
		{from("azure: {endpoint: account, container: c, blob: k, useSDKCreds: true}"), source + ".azure.endpoint", "https://"},
		{from("azure: {endpoint: 'https://localhost', container: c, blob: k}"), source + ".azure", "needs accountKeySecret"},
		{by("filter(data,"), ".data.transformation[1].expression", "unexpected"},
		{by("workflow.name"), ".data.transformation[1].expression", "sees only data"},
	} {
		found := Review(build(t, c.main, ""), nil, nil)
		problems := slices.Concat(found.Problems, found.Risks)
		if c.field == "" && len(problems) == 0 {
			continue
		}
		if c.field == "" || len(problems) != 1 || !strings.HasSuffix(problems[0].Field, c.field) || !strings.Contains(problems[0].Message, c.message) {
			t.Errorf("%s\n got %v\nwant one problem at %q with %q", c.main, problems, c.field, c.message)
		}
	}
}
