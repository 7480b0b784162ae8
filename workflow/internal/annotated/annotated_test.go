package annotated

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

const prefix = "tiphys.io/"

// annotations reads "key=value;key=value", with the prefix left off the keys.
func annotations(text string) map[string]string {
	all := map[string]string{}
	for entry := range strings.SplitSeq(text, ";") {
		key, value, _ := strings.Cut(entry, "=")
		all[prefix+key] = value
	}
	return all
}

func TestOnDeleteIsRead(t *testing.T) {
	for text, want := range map[string]*OnDelete{
		"on-delete-mode=left-over":                               nil,
		"on-delete=c":                                            {Template: "c", Container: "main"},
		"on-delete=c;on-delete-timeout=90":                       {Template: "c", Container: "main", Timeout: 90 * time.Second},
		"on-delete=c;on-delete-mode=pod;on-delete-target=db":     {Template: "c", Target: "db", Container: "main"},
		"on-delete=c;on-delete-mode=exec;on-delete-target=db/sh": {Template: "c", Exec: true, Target: "db", Container: "sh"},
	} {
		if got, err := ParseOnDelete(annotations(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestShutdownIsRead(t *testing.T) {
	for text, want := range map[string]*Shutdown{
		"shutdown-timeout=1m": nil,
		"shutdown=wait":       {},

		`shutdown=wait;shutdown-command=["a", "", "{{pod.name}}"]`:   {Command: []string{"a", "", "{{pod.name}}"}},
		"shutdown=wait;shutdown-timeout=1m;shutdown-on-timeout=hold": {Timeout: time.Minute},
		"shutdown=wait;shutdown-timeout=1m;shutdown-on-timeout=kill": {Timeout: time.Minute, Kill: true},
	} {
		if got, err := ParseShutdown(annotations(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestABadValueIsNamed(t *testing.T) {
	for _, c := range []struct{ key, value, message string }{
		{"on-delete", "", "name of a template"},
		{"on-delete", "{{workflow.name}}", "tags are not expanded"},
		{"on-delete-mode", "Exec", `did you mean "exec"?`},
		{"on-delete-mode", "exec", "needs tiphys.io/on-delete-target"},
		{"on-delete-target", "", "<template>/<container>"},
		{"on-delete-target", "/main", "<template>/<container>"},
		{"on-delete-target", "db/", "<template>/<container>"},
		{"on-delete-target", "db/a/b", "<template>/<container>"},
		{"on-delete-timeout", "0s", "longer than zero"},
		{"on-delete-timeout", "-1", "negative"},
		{"shutdown", "wiat", `did you mean "wait"?`},
		{"shutdown", "{{inputs.parameters.how}}", "tags are not expanded"},
		{"shutdown-command", "stop now", "JSON array"},
		{"shutdown-command", `["sleep", 1]`, "JSON array"},
		{"shutdown-command", `["sleep", null]`, "JSON array"},
		{"shutdown-command", `[]`, "the program"},
		{"shutdown-command", `["", "x"]`, "the program"},
		{"shutdown-command", `["a", "\u0000"]`, "NUL"},
		{"shutdown-timeout", "1d", "invalid duration"},
		{"shutdown-on-timeout", "stop", "not hold or kill"},
		{"shutdown-on-timeout", "kill", "needs tiphys.io/shutdown-timeout"},
	} {
		all := annotations("on-delete=c;shutdown=wait;" + c.key + "=" + c.value)
		_, onDeleteErr := ParseOnDelete(all)
		_, shutdownErr := ParseShutdown(all)
		err := errors.Join(onDeleteErr, shutdownErr)
		var bad *Error
		if !errors.As(err, &bad) || bad.Key != prefix+c.key || !strings.Contains(bad.Message, c.message) {
			t.Errorf("%s=%s: got %v, want %q", c.key, c.value, err, c.message)
		}
	}
}

func TestWaitingStepsAreFoundWithoutAllocating(t *testing.T) {
	for _, place := range []string{
		"podMetadata: @",
		"templateDefaults: {metadata: @}",
		"templates: [{}, {metadata: @}]",
		"templates: [{steps: [[{}, {inline: {dag: {tasks: [{}, {inline: {metadata: @}}]}}}]]}]",
	} {
		for metadata, want := range map[string]bool{"{annotations: {tiphys.io/shutdown: wait}}": true, "{annotations: {a: wait}}": false} {
			var spec workflow.Spec
			if err := yaml.UnmarshalStrict([]byte(strings.Replace(place, "@", metadata, 1)), &spec); err != nil {
				t.Fatal(err)
			}
			var got bool
			if allocations := testing.AllocsPerRun(10, func() { got = WaitsForShutdown(&spec) }); got != want || allocations > 0 {
				t.Errorf("%s with %s: got %t and %v allocations", place, metadata, got, allocations)
			}
		}
	}
}
