package controller

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

const (
	deployGroup = "deploy/staging ✓"
	inGroup     = workflow.AnnotationConcurrencyGroup + `: "deploy/{{workflow.parameters.env}} ✓"`
	replacing   = workflow.AnnotationConcurrencyPolicy + ": replace"
	skipping    = workflow.AnnotationConcurrencyPolicy + ": skip"
	toStaging   = "\n  arguments: {parameters: [{name: env, value: staging}]}"
	deployment  = oneStep + toStaging
)

func (w *world) awaitGroup(names ...string) {
	w.Helper()
	w.awaitQueued(reason.GroupWait(deployGroup), names...)
}

// endsUnstarted checks that a workflow's group has ended it before it ran anything.
func (w *world) endsUnstarted(name string, conditionType workflow.ConditionType, message string) {
	w.Helper()
	status := w.ends(name, workflow.Failed).Status
	if status.Message != message || status.FindCondition(conditionType) == nil || len(status.Nodes) > 0 {
		w.Fatalf("%s ended with %q, %v and %d nodes; want %q", name, status.Message, status.Conditions, len(status.Nodes), message)
	}
}

func TestGroupKeepsItsHolderAndItsOrderOverARestartAndEdits(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("holder", deployment, inGroup)
	c.onlyRunning("holder")
	// The names are against the order of arrival, which is all that tells those of one second apart.
	w.submit("c", deployment, inGroup)
	w.submit("b", deployment, inGroup)
	w.submit("urgent", atPriority(deployment, 1), inGroup)
	w.submit("elsewhere", oneStep+"\n  arguments: {parameters: [{name: env, value: production}]}", inGroup)
	w.submit("mutex", oneStep+"\n  synchronization: {mutexes: [{name: "+deployGroup+"}]}")
	w.awaitGroup("c", "b", "urgent")
	c.onlyRunning("holder", "elsewhere", "mutex")
	w.drive("elsewhere")
	w.drive("mutex")

	const edit = `{"metadata":{"annotations":{"` + workflow.AnnotationConcurrencyGroup + `":"another"}}}`
	w.patch("holder", edit)
	w.patch("b", edit)
	c = c.restart()
	for _, name := range []string{"holder", "urgent", "c", "b"} {
		c.onlyRunning(name)
		w.drive(name)
	}
}

func TestNewestReplacesThoseThatCameWhileNoControllerRan(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("old", deployment+"\n  onExit: work", inGroup)
	step := w.awaitPods("old", 1)[0].Name
	w.submit("waiting", atPriority(deployment, 9), inGroup)
	w.submit("suspended", deployment+"\n  suspend: true", inGroup)
	w.awaitGroup("waiting")
	w.awaitQueued("Waiting to be resumed", "suspended")

	c.stop()
	for _, name := range []string{"z", "x", "newest"} {
		w.submit(name, deployment, inGroup, replacing)
	}
	w.submit("later", deployment, inGroup)
	c = w.start()
	message := reason.Replaced(deployGroup, "newest")
	for _, name := range []string{"waiting", "suspended", "z", "x"} {
		w.endsUnstarted(name, workflow.ConditionReplaced, message)
	}
	w.await("the stop", func() bool { return w.get("old").Spec.Shutdown == workflow.ShutdownStop })
	w.awaitGroup("newest", "later")
	if replaced := c.metric("concurrency_group_endings_total", "Replaced"); replaced < 4 {
		t.Errorf("the metric counts %d replaced workflows", replaced)
	}

	c = c.restart()
	var exit string
	w.await("the exit handler", func() bool {
		for _, pod := range w.podsOf("old") {
			if pod.Name != step {
				exit = pod.Name
			}
		}
		return exit != ""
	})
	c.onlyRunning("old")
	w.exit(exit, 0)
	w.contains(w.ends("old", workflow.Failed).Status.Message, message)
	c.onlyRunning("newest")

	// A retry makes a workflow no newer.
	retried, _, err := clientedit.Retry(w.get("x"), clientedit.RetryOptions{}, w.get("x").CreationTimestamp.Time)
	w.must(err)
	_, err = w.workflows.Update(w.Context(), retried)
	w.must(err)
	w.endsUnstarted("x", workflow.ConditionReplaced, message)
	w.drive("newest")
	w.drive("later")
}

func TestOnlyTheGroupDecidesASkip(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"namespaceParallelism": "2"})
	c := w.start()
	w.submit("doorman", behindMutex)
	w.submit("filler", oneStep)
	c.onlyRunning("doorman", "filler")
	w.submit("first", behindMutex+toStaging, inGroup, skipping)
	w.submit("second", deployment+"\n  onExit: work", inGroup, skipping)
	w.submit("third", deployment, inGroup)
	w.awaitQueued("/Mutex/door", "first")
	w.endsUnstarted("second", workflow.ConditionSkipped, reason.SkippedFor(deployGroup, "first"))

	// A resubmitted copy has the stamp of the run before it, and still nothing to clean up after.
	w.submit("copy", deployment+"\n  ttlStrategy: {secondsAfterFailure: 0}", inGroup, skipping,
		workflow.AnnotationRun+`: "1"`, workflow.AnnotationOnDelete+": work")
	w.await("the copy to be deleted with no cleanup", func() bool {
		_, err := w.workflows.Get(w.Context(), "copy")
		return apierrors.IsNotFound(err)
	})

	w.drive("filler") // there is room for the third, but it is not its turn
	w.awaitGroup("third")
	c = c.restart()
	c.onlyRunning("doorman")
	w.drive("doorman")
	w.drive("first")
	w.awaitPods("third", 1)

	// One that follows the end of the last is not skipped, however soon.
	w.drive("third")
	w.submit("fourth", deployment, inGroup, skipping)
	w.drive("fourth")
}

func TestPastSlotQueuesAndAHolderInItsExitHandlerEndsAsItWould(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("old", deployment+"\n  onExit: work", inGroup)
	step := w.awaitPods("old", 1)[0].Name
	w.submit("past", deployment, inGroup, skipping)
	w.endsUnstarted("past", workflow.ConditionSkipped, reason.SkippedFor(deployGroup, "old"))
	slot, err := clientedit.Resubmit(w.get("past"), clientedit.ResubmitOptions{Name: "slot"}, w.get("past").CreationTimestamp.Time)
	w.must(err)
	slot.Labels[workflow.LabelBackfill] = "nightly"
	manifest, err := json.Marshal(slot)
	w.must(err)
	_, err = w.workflows.Create(w.Context(), manifest)
	w.must(err)
	w.awaitGroup("slot")

	w.exit(step, 0)
	w.await("the exit handler", func() bool {
		return len(w.get("old").Status.Nodes) > 1 && w.get("old").Status.Nodes["old"].Phase.Finished()
	})
	w.submit("new", deployment, inGroup, replacing)
	w.endsUnstarted("slot", workflow.ConditionReplaced, reason.Replaced(deployGroup, "new"))
	w.awaitGroup("new")
	for _, pod := range w.awaitPods("old", 2) {
		if pod.Name != step {
			w.exit(pod.Name, 0)
		}
	}
	if old := w.ends("old", workflow.Succeeded); old.Spec.Shutdown != "" || old.Status.FindCondition(workflow.ConditionReplaced) != nil {
		t.Errorf("a holder whose steps had ended was replaced: %v", old.Status.Conditions)
	}
	w.drive("new")
}

func TestRetryIsAnArrivalEvenIfTheWatchHasMissedTheEndBeforeIt(t *testing.T) {
	running, retried := &stored.Object{}, &stored.Object{}
	running.Labels = map[string]string{workflow.LabelCompleted: "false"}
	if !mayJoinGroup(running, retried) || mayJoinGroup(running, running) || mayJoinGroup(retried, retried) {
		t.Error("only the change from a running workflow to one that has yet to start is an arrival")
	}
	submitted := &stored.Object{}
	retried.Annotations = map[string]string{workflow.AnnotationRun: "4"}
	if !mayJoinGroup(submitted, retried) {
		t.Error("a retry is no arrival if the watch has missed the whole run before it")
	}
}

func TestRetryThatALiveReadShowsFirstWaitsForThoseThatCameBeforeIt(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("old", deployment, inGroup)
	pod := w.awaitPods("old", 1)[0].Name
	c.onlyRunning("old")

	// The controller is not to learn of the failure: neither from its watch, nor from its write, nor from a read.
	resume := c.withhold("workflows")
	c.inject("PUT workflows", loseReply)
	c.inject("GET workflows", func(request *http.Request, send sender) (*http.Response, error) {
		if w.get("old").Status.Phase.Finished() {
			return loseReply(request, send)
		}
		return send()
	})
	w.exit(pod, 1)
	failed := w.ends("old", workflow.Failed)
	c.inject("PUT workflows", nil)
	w.submit("new", deployment, inGroup, replacing)
	retried, _, err := clientedit.Retry(failed, clientedit.RetryOptions{}, failed.CreationTimestamp.Time)
	w.must(err)
	_, err = w.workflows.Update(w.Context(), retried)
	w.must(err)

	c.reconcile("old")
	if phase := w.get("old").Status.Phase; phase != "" {
		t.Fatalf("the retry is %s before the controller knows of the newer workflow", phase)
	}
	resume()
	w.contains(w.ends("old", workflow.Failed).Status.Message, reason.Replaced(deployGroup, "new"))
	w.drive("new")
}

func TestOldestOfManyStaysInItsGroupWhileWritesFail(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("PUT workflows", everyOther(refuse(apierrors.NewServiceUnavailable("busy"))))
	var names []string
	for i := range 12 {
		names = append(names, fmt.Sprint("w", 99-i))
		w.submit(names[i], deployment, inGroup, skipping)
	}
	for _, name := range slices.Backward(names[1:]) {
		w.endsUnstarted(name, workflow.ConditionSkipped, reason.SkippedFor(deployGroup, names[0]))
	}
	w.drive(names[0])
}

func TestGroupComesFromATemplateOrTheDefaults(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"workflowDefaults": "metadata: {annotations: {" + inGroup + "}}"})
	template := `{"apiVersion":"argoproj.io/v1alpha1","kind":"WorkflowTemplate","metadata":{"name":"deploy"},"spec":{
		"entrypoint":"wait","templates":[{"name":"wait","suspend":{}}],
		"workflowMetadata":{"annotations":{"` + workflow.AnnotationConcurrencyPolicy + `":"replace"}}}}`
	w.must(w.core.RESTClient().Post().AbsPath("/apis/argoproj.io/v1alpha1/namespaces", w.namespace, "workflowtemplates").
		SetHeader("Content-Type", "application/json").Body([]byte(template)).Do(w.Context()).Error())
	w.start()
	const fromTemplate = "\nspec:\n  workflowTemplateRef: {name: deploy}" + toStaging
	w.submit("old", fromTemplate)
	w.await("the start", func() bool { return w.get("old").Status.Phase == workflow.Running })
	w.patch("old", `{"spec":{"suspend":true}}`)
	w.submit("new", fromTemplate)
	w.contains(w.ends("old", workflow.Failed).Status.Message, reason.Replaced(deployGroup, "new"))

	w.submit("next", deployment)
	w.awaitGroup("next")
	w.remove("new")
	w.drive("next")

	w.submit("nameless", oneStep+"\n  arguments: {parameters: [{name: env, value: ''}]}",
		workflow.AnnotationConcurrencyGroup+`: "{{=workflow.parameters.env}}"`)
	w.contains(w.ends("nameless", workflow.Failed).Status.Message, "metadata.annotations.tiphys.io/concurrency-group: the group's name is empty")
	w.submit("late", oneStep+"\n  arguments: {parameters: [{name: env, value: '{{tasks.a.outputs.result}}'}]}")
	w.contains(w.ends("late", workflow.Failed).Status.Message, "concurrency-group", "no value before the workflow starts")
}
