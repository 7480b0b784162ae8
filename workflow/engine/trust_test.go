package engine_test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

func TestLoopCannotMultiplyWhatAnExpressionMayCost(t *testing.T) {
	// This is within the limit of one expression, and is charged for far more than it does.
	const costly = `"{{=trim(repeat('a', 30000), repeat('b', 30000)) == ''}}"`
	for name, templates := range map[string]string{
		"when":     `[{name: main, steps: [[{name: a, template: ok, when: ` + costly + `, withSequence: {count: 100}}]]}]`,
		"argument": `[{name: main, dag: {tasks: [{name: a, template: in, arguments: {parameters: [{name: v, value: ` + costly + `}]}, withSequence: {count: 100}}]}}, {name: in, inputs: {parameters: [{name: v}]}, suspend: {}}]`,
		"pod":      `[{name: main, steps: [[{name: a, template: pod, withSequence: {count: 100}}]]}, {name: pod, container: {image: i, command: [` + costly + `]}}]`,
	} {
		result := engine.Step(newWorld(t, parse(t, "templates: "+templates)).in)
		if status := result.Workflow.Status; status.Phase != workflow.Error || !strings.Contains(status.Message, "too costly") || len(result.After.Create) > 0 {
			t.Errorf("%s: %s with %d pods: %s", name, status.Phase, len(result.After.Create), status.Message)
		}
		few := engine.Step(newWorld(t, parse(t, "templates: "+strings.Replace(templates, "count: 100", "count: 10", 1))).in)
		if status := few.Workflow.Status; status.Phase.Unsuccessful() {
			t.Errorf("%s with few items: %s", name, status.Message)
		}
	}
}

func TestNoPodHasTheControllersAccount(t *testing.T) {
	for _, setting := range []string{"serviceAccountName: own", "podSpecPatch: '{serviceAccountName: own}'", "podSpecPatch: '{serviceAccount: own}'"} {
		for namespace, refused := range map[string]bool{"ns": true, "elsewhere": false} {
			in := newWorld(t, parse(t, "{entrypoint: ok, "+setting+"}")).in
			in.Settings.OwnAccount = types.NamespacedName{Namespace: namespace, Name: "own"}
			result := engine.Step(in)
			if message := result.Workflow.Status.Message; strings.Contains(message, "is the controller's") != refused || (len(result.After.Create) == 0) != refused {
				t.Errorf("%s with the controller in %s: %d pods, and the message %q", setting, namespace, len(result.After.Create), message)
			}
		}
	}
}
