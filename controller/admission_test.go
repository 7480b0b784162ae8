package controller

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

const lockedStep = `
spec:
  entrypoint: work
  templates:
  - {name: work, ` + theDoor + `, container: {image: busybox, command: ["true"]}}`

func TestStatusThatArrivesWithACreateGrantsNothing(t *testing.T) {
	const (
		started = `phase: Running, startedAt: "2024-01-01T00:00:00Z"`
		node    = `nodes: {wf: {id: wf, name: wf, type: Pod, templateName: work, phase: Pending, startedAt: "2024-01-01T00:00:00Z"}}`
		holding = "synchronization: {mutex: {holding: [{mutex: NS/Mutex/door, holder: %s}]}}"
	)
	for name, test := range map[string]struct{ parallelism, spec, status, waitsFor string }{
		"a place under a limit":      {"1", oneStep, started, reason.Postponed.Message()},
		"the workflow's lock":        {"0", behindMutex, started + ", " + fmt.Sprintf(holding, "NS/wf"), "Mutex/door lock"},
		"a way past that lock":       {"0", behindMutex, started, "Mutex/door lock"},
		"a step's lock":              {"0", lockedStep, started + ", " + node + ", " + fmt.Sprintf(holding, "NS/wf/wf"), "Mutex/door lock"},
		"a way past the step's lock": {"0", lockedStep, node, "Mutex/door lock"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.configure(map[string]string{"parallelism": test.parallelism})
			c := w.start()
			w.submit("first", behindMutex)
			c.onlyRunning("first")
			w.submit("wf", test.spec+"\nstatus: {"+strings.ReplaceAll(test.status, "NS", w.namespace)+"}")
			w.await("wf to wait", func() bool { return strings.Contains(w.raw("wf"), test.waitsFor) })
			c.onlyRunning("first")
			w.drive("first")
			w.drive("wf")
		})
	}
}

func TestStatusCreatedWhileNoControllerRanKeepsItsResultsAndQueues(t *testing.T) {
	w := newWorld(t)
	first := w.start()
	w.submit("wf", threeSteps+"\n  "+theDoor)
	w.endStep("a", 0)
	w.awaitPods("wf", 2)
	first.stop()
	backup := w.get("wf")
	w.patch("wf", `{"metadata":{"finalizers":null}}`)
	w.remove("wf")
	for _, node := range backup.Status.Nodes {
		if node.DisplayName == "b" {
			node.Phase = workflow.Pending
		}
	}
	backup.ResourceVersion, backup.UID = "", ""
	w.restore(backup)
	w.submit("urgent", atPriority(behindMutex, 5))
	for _, pod := range w.podsOf("wf") {
		w.deletePod(pod.Name)
	}

	c := w.start()
	w.awaitQueued("Mutex/door", "wf")
	w.drive("urgent")
	w.drive("wf")
	w.createdOnce(3, c)
}

func (w *world) restore(wf *workflow.Workflow) {
	w.Helper()
	wf.APIVersion, wf.Kind = workflow.GroupVersion.String(), workflow.Kind
	manifest, err := json.Marshal(wf)
	w.must(err)
	w.must(w.send(http.MethodPost, w.path(), string(manifest)))
}

func TestWorkflowsOfATemplateSubmittedWhileNoControllerRanGoByPriority(t *testing.T) {
	w := newWorld(t)
	w.add("WorkflowTemplate", "{name: job}", behindMutex)
	w.submit("plain", behindMutex)
	w.submit("urgent", "\nspec: {priority: 5, workflowTemplateRef: {name: job}}")
	c := w.start()
	w.awaitQueued("Mutex/door", "plain")
	c.onlyRunning("urgent")
}

func TestFirstWriteHasTheAnswersOfASemaphoreThatIsNotWatchedYet(t *testing.T) {
	w := newWorld(t)
	w.setSlots("1")
	c := w.start()
	c.inject("WATCH configmaps", hang)
	w.submit("wf", loopOf(2)+"\n    "+slotOfSizes)
	w.await("the start", func() bool { return w.get("wf").Status.Phase == workflow.Running })
	w.contains(w.raw("wf"), "Waiting for "+w.namespace+"/ConfigMap/sizes/slots lock. Lock status: 0/1")
	w.awaitPods("wf", 1)
}

func TestCircleWithASemaphoreIsNamedUntilItIsEnlarged(t *testing.T) {
	w := newWorld(t)
	w.setSlots("1")
	c := w.start()
	const nested = `
spec:
  entrypoint: main
  %s
  templates:
  - {name: main, steps: [[{name: first, template: work}], [{name: second, template: locked}]]}
  - {name: locked, %s, container: {image: busybox, command: ["true"]}}` + workTemplate
	w.submit("wf", fmt.Sprintf(nested, slotOfSizes, theDoor))
	w.submit("late", fmt.Sprintf(nested, theDoor, slotOfSizes))
	closing := w.awaitPods("late", 1)[0].Name
	w.exit(w.awaitPods("wf", 1)[0].Name, 0)
	w.awaitNodeMessage("wf", "Waiting for")
	deadlocked := func(name string) bool { return w.get(name).Status.FindCondition(workflow.ConditionDeadlocked) != nil }
	if deadlocked("wf") {
		t.Fatal("wf is called deadlocked while the holder of its mutex can finish")
	}

	w.exit(closing, 0)
	circle := fmt.Sprintf("step wf[1].second waits for %s/Mutex/door, whose holders wait for %[1]s/ConfigMap/sizes/slots", w.namespace)
	w.awaitCondition(workflow.ConditionDeadlocked, circle)
	w.awaitEvent("Deadlocked", circle)
	w.await("the other workflow to say so", func() bool { return deadlocked("late") })

	c = c.restart()
	c.reconcile("wf")
	c.reconcile("late")
	if calls := c.seen("PUT workflows"); len(calls) > 0 {
		t.Errorf("a restart has written %v", calls)
	}

	w.setSlots("2")
	w.await("both to be out of it", func() bool { return !deadlocked("wf") && !deadlocked("late") })
	w.drive("late")
	w.drive("wf")
}
