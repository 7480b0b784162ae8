package validate

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestGatheringThatCannotWorkIsFoundBeforeTheLoopRuns(t *testing.T) {
	const (
		whole  = `from: "{{steps.a.outputs.artifacts.f}}"`
		three  = "withItems: [1, 2, 3], "
		others = `}
- {name: save, container: {image: i}, outputs: {artifacts: [{name: f, path: /f}]}}
- {name: fixed, container: {image: i}, outputs: {artifacts: [{name: f, path: /f, s3: {key: "{{workflow.uid}}/f"}}]}}
- {name: folder, container: {image: i}, archiveLocation: {s3: {key: all}}, outputs: {artifacts: [{name: f, path: /f}]}}
- {name: apart, container: {image: i}, outputs: {artifacts: [{name: f, path: /f, s3: {key: "{{pod.name}}/f"}}]}}
- name: batch
  dag: {tasks: [{name: inner, template: save, withSequence: {count: 1000}}]}
  outputs: {artifacts: [{name: f, fromExpression: "tasks.inner.outputs.artifacts.f"}]}
- {name: apply, inputs: {artifacts: [{name: in, path: /in}]}, resource: {action: create, manifestFrom: {artifact: {name: in}}}}
- {name: read, inputs: {artifacts: [{name: in, path: /in}]}, container: {image: i}`
	)
	for _, c := range []struct{ loop, reader, argument, message string }{
		{three + "template: save", "read", whole, ""},
		{three + "template: save", "read", whole + ", subPath: 2/any/file", ""},
		{three + "template: save", "read", whole + ", subPath: '3', optional: true", ""},
		{three + "template: save", "read", whole + `, subPath: "{{workflow.name}}"`, ""},
		{three + "template: apart", "read", whole, ""},
		{three + "template: save", "apply", whole + ", subPath: '0'", ""},
		{"withItems: [1], template: fixed", "read", whole, ""},
		{"withSequence: {count: 60000}, template: save", "read", whole + ", subPath: '7'", ""},
		{"withSequence: {count: 60}, template: batch", "read", whole + ", subPath: '7'", ""},
		{three + `template: save, hooks: {exit: {template: read, arguments: {artifacts: [{name: in, subPath: x, ` + whole + `}]}}}`, "read", whole, ""},

		{three + "template: save", "read", `from: "{{steps.a.outputs.artifacts.g}}"`, `has no output artifact "g"`},
		{three + "template: save", "read", `from: "{{steps.a.outputs.artifacts.f.0}}"`, "has no fields"},
		{three + "template: save", "read", whole + ", subPath: file.txt", `artifacts[0].subPath: "file.txt" is no entry`},
		{three + "template: save", "read", whole + ", subPath: '3'", `there is no entry 3: "a" has 3 items`},
		{three + "template: batch", "read", whole + ", subPath: 0/x", `"x" is no entry of what is gathered from "inner"`},
		{"template: batch", "read", whole + ", subPath: '1000'", `"inner" has 1000 items`},
		{three + "template: fixed", "read", whole, `saves "f" in the same place`},
		{three + "template: folder", "read", whole, `saves "f" in the same place`},
		{three + "template: save", "apply", whole, "is a directory, and the manifest"},
		{"withSequence: {count: 50001}, template: save", "read", whole, "would gather 50001 artifacts, and the limit is 50000"},
		{"withSequence: {count: 30000}, template: save", "read", whole + "}, {name: more, " + whole, "artifacts[1]: a step would gather 60000"},
		{"withSequence: {count: 60}, template: batch", "read", whole, "would gather 60060"},
	} {
		main := after(c.loop, fmt.Sprintf("template: %s, arguments: {artifacts: [{name: in, %s}]}", c.reader, c.argument))
		found := Review(build(t, main+others, ""), nil, nil)
		switch faults := slices.Concat(found.Problems, found.Risks); {
		case c.message == "" && len(faults) == 0:
		case c.message == "" || len(found.Problems) != 1 || !strings.Contains(found.Problems.Error(), c.message):
			t.Errorf("%s: got %+v, want %q", main, found, c.message)
		}
	}
}
