package engine_test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// costly is within the limit of one expression, and is charged for far more than it does.
const costly = `trim(repeat('a', 30000), repeat('b', 30000)) == ''`

func TestACostlyLoopGoesOnALittleInEachStep(t *testing.T) {
	const tag, loop = `"{{=` + costly + `}}"`, "withSequence: {count: 100}"
	for name, templates := range map[string]string{
		"when":     `[{name: main, steps: [[{name: a, template: ok, when: ` + tag + `, ` + loop + `}]]}]`,
		"argument": `[{name: main, dag: {tasks: [{name: a, template: echo, arguments: {parameters: [{name: v, value: ` + tag + `}]}, ` + loop + `}]}}]`,
		"pod":      `[{name: main, steps: [[{name: a, template: pod, ` + loop + `}]]}, {name: pod, container: {image: i, command: [echo, ` + tag + `]}}]`,
		"output": `[{name: main, steps: [[{name: a, template: out, ` + loop + `}]]},
			{name: out, steps: [[{name: b, template: ok, when: "false"}]], outputs: {parameters: [{name: v, valueFrom: {expression: "` + costly + `"}}]}}]`,
	} {
		w := newWorld(t, parse(t, "templates: "+templates))
		w.unchecked = true
		first := engine.Step(w.in)
		if yields := first.Wait.Has(wait.Turn) || first.After.MoreCreates; !yields || first.Change != engine.Advanced || len(first.After.Create) > 2 {
			t.Errorf("%s: the first step asks for %d pods, and waits for %07b", name, len(first.After.Create), first.Wait.Causes)
		}
		if w.drain(); w.status().Phase != workflow.Succeeded || len(w.status().Nodes) < 102 {
			t.Errorf("%s: %s with %d nodes: %s", name, w.status().Phase, len(w.status().Nodes), w.status().Message)
		}
	}
}

func TestLoopCannotMultiplyWhatEachWalkCosts(t *testing.T) {
	for count, tooCostly := range map[string]bool{"100": true, "10": false} {
		result := engine.Step(newWorld(t, parse(t, `templates: [{name: main, steps: [[{name: a, template: ok, withSequence: {count: `+count+`},
			hooks: {never: {template: ok, expression: "`+costly+`"}}}]]}]`)).in)
		if status := result.Workflow.Status; strings.Contains(status.Message, "too costly") != tooCostly || (len(result.After.Create) == 0) != tooCostly {
			t.Errorf("%s items: %s with %d pods: %s", count, status.Phase, len(result.After.Create), status.Message)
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
