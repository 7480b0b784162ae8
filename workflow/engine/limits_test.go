package engine_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

func TestRunawayWorkflowsEndSmallAndWithoutPods(t *testing.T) {
	const billion = `arguments: {parameters: [{name: count, value: "1000000000"}]}` + "\n"
	for name, test := range map[string]struct{ spec, want string }{
		"count": {billion + `templates: [{name: main, steps: [[{name: a, template: ok, withSequence: {count: "{{workflow.parameters.count}}"}}]]}]`, "at most 100000 items"},
		"range": {billion + `templates: [{name: main, dag: {tasks: [{name: a, template: ok, withSequence: {start: "-9223372036854775808", end: "{{workflow.parameters.count}}"}}]}}]`, "at most 100000 items"},
		"loops in loops": {`templates:
- {name: main, steps: [[{name: a, template: wide, withSequence: {count: 90000}}]]}
- {name: wide, steps: [[{name: a, template: pause, withSequence: {count: 90000}}]]}`, "too large"},
		"loops in loops, of a length that is computed": {`templates:
- {name: main, steps: [[{name: a, template: wide, withSequence: {count: 1000}, arguments: {parameters: [{name: v, value: "1000"}]}}]]}
- {name: wide, inputs: {parameters: [{name: v}]}, steps: [[{name: a, template: ok, withSequence: {count: "{{inputs.parameters.v}}"}}]]}`, "too large"},
		"recursion":                    {`templates: [{name: main, steps: [[{name: a, template: main}]]}]`, "nested more than 100 deep"},
		"recursion that forks":         {`templates: [{name: main, dag: {tasks: [{name: a, template: main}, {name: b, template: main}]}}]`, "nested more than 100 deep"},
		"recursion that is excused":    {`templates: [{name: main, steps: [[{name: a, template: main, continueOn: {failed: true, error: true}, withItems: [1, 2]}]]}]`, "nested more than 100 deep"},
		"recursion that is retried":    {`{retryStrategy: {retryPolicy: Always}, templates: [{name: main, steps: [[{name: a, template: main}]]}]}`, "nested more than 100 deep"},
		"recursion in an exit handler": {`{onExit: main, templates: [{name: main, steps: [[{name: a, template: main, withItems: [1, 2], onExit: main}]]}]}`, "nested more than 100 deep"},
		"a value that doubles": {`templates:
- name: main
  inputs: {parameters: [{name: v, default: x}]}
  steps: [[{name: a, template: main, arguments: {parameters: [{name: v, value: "{{inputs.parameters.v}}{{inputs.parameters.v}}"}]}}]]`, "MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, parse(t, test.spec))
			w.unchecked, w.in.MaxCreates = true, 256
			w.settle()
			status := w.status()
			found := strings.Contains(status.Message, test.want)
			for _, node := range status.Nodes {
				found = found || strings.Contains(node.Message, test.want)
			}
			if !status.Phase.Unsuccessful() || !found || len(status.Nodes) > 1000 || w.created > 0 {
				t.Errorf("%s with %d nodes and %d pods: %s; want %q", status.Phase, len(status.Nodes), w.created, status.Message, test.want)
			}
		})
	}
}

func TestRecursionStaysHaltedWhileAnExitHandlerRuns(t *testing.T) {
	w := newWorld(t, parse(t, `
templates:
- {name: main, dag: {tasks: [{name: a, template: down, onExit: ok}, {name: b, template: ok}]}}
- {name: down, dag: {tasks: [{name: a, template: down}]}}`))
	w.drain()
	if other, _ := w.status().Nodes.Find("w", "w.b"); w.status().Phase != workflow.Error || other != nil {
		t.Errorf("the workflow is %s, and the other task is %v", w.status().Phase, other)
	}
}

func TestEndlessInstantRetriesTakeOneAttemptASecond(t *testing.T) {
	w := newWorld(t, parse(t, `templates: [{name: main, retryStrategy: {}, steps: [[{name: a, template: ok, withParam: "{{workflow.name}}"}]]}]`))
	for attempts := 1; attempts <= 3; attempts++ {
		w.settle()
		if got := len(w.status().Nodes["w"].Children); got != attempts || !w.last.Wait.Wake.After(w.in.Now) {
			t.Fatalf("%d attempts and a wake-up at %v, want %d", got, w.last.Wait.Wake, attempts)
		}
		w.in.Now = w.last.Wait.Wake
	}
}

func TestCreatesAreCapped(t *testing.T) {
	w := newWorld(t, parse(t, `templates: [{name: main, steps: [[{name: a, template: ok, withSequence: {count: 5}}]]}]`))
	w.in.MaxCreates = 2
	if result := engine.Step(w.in); len(result.After.Create) != 2 || !result.After.MoreCreates {
		t.Errorf("%d creates, more: %t", len(result.After.Create), result.After.MoreCreates)
	}
	if w.settle(); len(w.in.Pods) != 5 || w.last.After.MoreCreates {
		t.Errorf("%d pods, more: %t", len(w.in.Pods), w.last.After.MoreCreates)
	}
}

func TestALoopAsksForManyCacheEntriesAtOnce(t *testing.T) {
	w := newWorld(t, parse(t, `
templates:
- {name: main, steps: [[{name: a, template: cached, withSequence: {count: 200}, arguments: {parameters: [{name: v, value: "{{item}}"}]}}]]}
- name: cached
  inputs: {parameters: [{name: v}]}
  memoize: {key: "k{{inputs.parameters.v}}", cache: {configMap: {name: cache}}}
  container: {image: busybox, command: [exit, "0"]}`))
	reads := 0
	for w.last = engine.Step(w.in); w.consult(); w.last = engine.Step(w.in) {
		reads++
	}
	if reads > 4 || len(w.last.After.Create) != 200 {
		t.Errorf("%d pods after %d reads of the cache", len(w.last.After.Create), reads)
	}
}

func TestAbortEndsEveryNodeAndReleasesEveryPod(t *testing.T) {
	w := newWorld(t, parse(t, `{onExit: ok, templates: [{name: main, steps: [[{name: a, template: ok, withItems: [1, 2]}]]}]}`))
	w.settle()
	result := engine.Abort(w.in, workflow.Error, "too big")
	w.checkGraph(result.Workflow)
	if status := result.Workflow.Status; status.Phase != workflow.Error || status.Message != "too big" || len(result.After.Release) != 2 || len(result.After.Create) > 0 {
		t.Errorf("%s (%s) releases %d pods and creates %d", status.Phase, status.Message, len(result.After.Release), len(result.After.Create))
	}
}

func TestAPodThatStartsIsACosmeticChange(t *testing.T) {
	w := newWorld(t, parse(t, `entrypoint: ok`))
	w.settle()
	w.start(w.livePods()[0], "host")
	result := engine.Step(w.in)
	if result.Change != engine.Cosmetic || len(result.Transitions) != 1 || result.Transitions[0].From != workflow.Pending {
		t.Errorf("change %d, transitions %v", result.Change, result.Transitions)
	}
}

func TestAWorkflowThatIsTooLargeKeepsItsResultsAndRunsItsExitHandler(t *testing.T) {
	w := newWorld(t, parse(t, `{onExit: ok, parallelism: 2, templates: [{name: main, steps: [[{name: a, template: ok, withItems: [x, "y", z]}]]}]}`))
	w.settle()
	w.start(w.livePods()[1], "host")
	w.execute(w.livePods()[0])
	w.in.TooLarge = "a limit"
	w.drain()
	phases := map[string]workflow.Phase{}
	for _, node := range w.status().Nodes {
		phases[node.Name] = node.Phase
	}
	want := map[string]workflow.Phase{
		"w": workflow.Error, "w[0]": workflow.Failed, "w[0].a(0:x)": workflow.Succeeded, "w[0].a(1:y)": workflow.Error, "w.onExit": workflow.Succeeded,
	}
	if status := w.status(); !maps.Equal(phases, want) || status.Phase != workflow.Error || status.Message != "the workflow is too large: a limit" {
		t.Errorf("%s (%s) with %v", status.Phase, status.Message, phases)
	}

	w.in.TooLarge = ""
	w.retry(clientedit.RetryOptions{})
	if w.drain(); w.status().Phase != workflow.Succeeded {
		t.Errorf("with room to grow, a retry ends as %s: %s", w.status().Phase, w.status().Message)
	}
}

func TestALoopKeepsOnlyALittleAheadOfItsPodsAndLocks(t *testing.T) {
	for template, want := range map[string]int{"ok": 8, "nested": 16, "locked": 8} {
		w := newWorld(t, parse(t, `
templates:
- {name: main, steps: [[{name: a, template: `+template+`, withSequence: {count: 30}}]]}
- {name: nested, steps: [[{name: b, template: ok}]]}
- {name: locked, synchronization: {mutexes: [{name: m}]}, container: {image: busybox, command: [exit, "0"]}}`))
		w.in.MaxCreates, w.refusal = 2, &facts.CreateError{Message: "over quota"}
		w.settle()
		// The holder of the lock waits for its pod.
		if begun := len(w.status().Nodes[workflow.NodeID("w", "w[0]")].Children); begun < want || begun > want+1 {
			t.Errorf("%s: %d items have begun, want %d", template, begun, want)
		}
		w.refusal = nil
		if w.drain(); w.status().Progress != "30/30" || w.status().Phase != workflow.Succeeded {
			t.Errorf("%s: %s at %s", template, w.status().Phase, w.status().Progress)
		}
	}
}
