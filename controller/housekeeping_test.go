package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// plantEnded creates a workflow that ended an hour ago. The rest is in flow style.
func (w *world) plantEnded(name string, phase workflow.Phase, labels, spec, status string) {
	w.Helper()
	w.postYAML(w.path(), fmt.Sprintf(`
kind: Workflow
metadata: {name: %s, labels: {%s: "true", %s}}
spec: {%s}
status: {phase: %s, finishedAt: %q, %s}`, name, workflow.LabelCompleted, labels, spec, phase, time.Now().Add(-time.Hour).Format(time.RFC3339), status))
}

func TestTTLsThatRanOutWhileNoControllerRan(t *testing.T) {
	w := newWorld(t)
	const mixed = "ttlStrategy: {secondsAfterCompletion: 60, secondsAfterSuccess: 7200, secondsAfterFailure: 7200}"
	w.plantEnded("error", workflow.Error, "", mixed, "")
	w.plantEnded("failed", workflow.Failed, "", mixed, "")
	w.plantEnded("succeeded", workflow.Succeeded, "", mixed, "")
	w.plantEnded("templated", workflow.Succeeded, "", "workflowTemplateRef: {name: t}", "storedWorkflowTemplateSpec: {ttlStrategy: {secondsAfterSuccess: 60}}")
	w.plantEnded("unarchived", workflow.Error, "workflows.argoproj.io/workflow-archiving-status: Pending", mixed, "")
	w.plantEnded("unlimited", workflow.Failed, "", "ttlStrategy: {secondsAfterSuccess: 0}", "")
	c := w.start()
	w.awaitWorkflowNames("failed", "succeeded", "unarchived", "unlimited")

	w.patch("failed", `{"spec":{"ttlStrategy":{"secondsAfterFailure":3602}}}`)
	w.awaitWorkflowNames("succeeded", "unarchived", "unlimited")
	c.awaitMetric("workflows_deleted_total", "ttl", 3)
}

func TestTTLDoesNotWaitForTheFinalizerOfARefusedCleanup(t *testing.T) {
	const ttl, cleanup = "\n  ttlStrategy: {secondsAfterCompletion: 0}", workflow.AnnotationOnDelete + ": work"
	w := newWorld(t)
	w.start()
	w.submit("invalid", strings.Replace(oneStep, "entrypoint: work", "entrypoint: missing", 1)+ttl, cleanup)
	w.submit("never-started", oneStep+ttl+"\n  shutdown: Terminate\n  synchronization: {mutexes: [{name: m}]}", cleanup)
	w.submit("annotated-late", oneStep)
	w.drive("annotated-late")
	w.patch("annotated-late", `{"metadata":{"annotations":{"`+workflow.AnnotationOnDelete+`":"missing"}},"spec":{"ttlStrategy":{"secondsAfterCompletion":0}}}`)
	w.awaitWorkflowNames()
}

func TestTTLSparesAWorkflowThatWasRetriedBehindTheCachesBack(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("DELETE workflows", unavailable)
	w.submit("wf", oneStep+"\n  ttlStrategy: {secondsAfterFailure: 0}")
	w.exit(w.awaitPods("wf", 1)[0].Name, 1)
	c.awaitCalls("DELETE workflows", 1)
	w.awaitRelease()

	resume := c.withhold("workflows")
	w.retryByHand()
	c.inject("DELETE workflows", nil)
	w.await("the deletion to be refused", func() bool {
		return slices.ContainsFunc(c.seen("DELETE workflows"), func(call call) bool { return call.code == 409 })
	})
	resume()
	w.drive("wf")
}

// retryByHand does to a failed wf what `argo retry` does.
func (w *world) retryByHand() {
	w.Helper()
	retried, doomed, err := clientedit.Retry(w.ends("wf", workflow.Failed), clientedit.RetryOptions{}, time.Now())
	w.must(err)
	for _, pod := range doomed {
		w.deletePod(pod)
	}
	_, err = w.workflows.Update(w.Context(), retried)
	w.must(err)
}

func TestTTLRunsTheCleanup(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("wf", oneStep+tidyTemplate+"\n  ttlStrategy: {secondsAfterCompletion: 0}", onDelete)
	w.exit(w.awaitPods("wf", 1)[0].Name, 0)
	w.exit(w.awaitTry(1).Name, 0)
	w.awaitGone()
}

func TestRetentionKeepsTheNewestOfEachPhaseAndFollowsEdits(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"1", "2", "3"} {
		w.plantEnded("failed-"+name, workflow.Failed, "", "", "")
		w.plantEnded("ok-"+name, workflow.Succeeded, "", "", "")
	}
	w.plantEnded("error", workflow.Error, "", "", "")
	w.configure(map[string]string{"retentionPolicy": "{completed: 2, failed: 3, errored: 1}"})
	w.submit("wf", oneStep)
	c := w.start()
	w.awaitWorkflowNames("error", "failed-1", "failed-2", "failed-3", "ok-2", "ok-3", "wf")
	w.drive("wf")
	w.awaitWorkflowNames("error", "failed-1", "failed-2", "failed-3", "ok-3", "wf")
	w.configure(map[string]string{"retentionPolicy": "{completed: 2, failed: 1}"})
	w.awaitWorkflowNames("failed-3", "ok-3", "wf")
	c.awaitMetric("workflows_deleted_total", "retention", 5)
}

// collected has the steps bad, good and plain side by side, and then last. All but plain have the label gc.
func collected(policy string) string {
	return `
spec:
  entrypoint: main
  podGC: {` + policy + `}
  templates:
  - name: main
    steps:
    - [{name: bad, template: labelled, continueOn: {failed: true}}, {name: good, template: labelled}, {name: plain, template: work}]
    - [{name: last, template: labelled}]
  - {name: labelled, metadata: {labels: {gc: "on"}}, container: {image: busybox, command: ["true"]}}` + workTemplate
}

func stepOfPod(pod corev1.Pod) string {
	_, step, _ := strings.Cut(pod.Annotations[workflow.AnnotationNodeName], ".")
	return step
}

func (w *world) endStep(step string, code int) {
	w.Helper()
	w.await("the pod of "+step, func() bool {
		for _, pod := range w.podsOf("wf") {
			if stepOfPod(pod) == step && held(pod) {
				w.exit(pod.Name, code)
				return true
			}
		}
		return false
	})
}

func (w *world) endFirstSteps() {
	w.Helper()
	w.endStep("bad", 1)
	w.endStep("good", 0)
	w.endStep("plain", 0)
}

// awaitPodsLeft takes the steps that still have a pod, each followed by + if it is held and by * if it is marked for pod GC.
func (w *world) awaitPodsLeft(want string) {
	w.Helper()
	w.await("the pods to be "+want, func() bool {
		var got []string
		for _, pod := range w.podsOf("wf") {
			step := stepOfPod(pod)
			if held(pod) {
				step += "+"
			}
			if pod.Labels[workflow.LabelPodGC] != "" {
				step += "*"
			}
			got = append(got, step)
		}
		slices.Sort(got)
		return strings.Join(got, " ") == want
	})
}

func TestPodGCStrategies(t *testing.T) {
	for name, test := range map[string]struct {
		policy, midway string
		lastCode       int
		finally        string
	}{
		"none":                       {"", "bad good last+ plain", 0, "bad good last plain"},
		"pod completion":             {"strategy: OnPodCompletion", "last+", 1, ""},
		"pod success":                {"strategy: OnPodSuccess", "bad last+", 0, "bad"},
		"workflow completion":        {"strategy: OnWorkflowCompletion", "bad* good* last+ plain*", 1, ""},
		"workflow success":           {"strategy: OnWorkflowSuccess", "bad* good* last+ plain*", 0, ""},
		"workflow success, but none": {"strategy: OnWorkflowSuccess", "bad* good* last+ plain*", 1, "bad good last plain"},
		"selector":                   {"strategy: OnPodSuccess, labelSelector: {matchLabels: {gc: 'on'}}", "bad last+ plain", 0, "bad plain"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.configure(map[string]string{"podGCDeleteDelayDuration": "0s"})
			c := w.start()
			w.submit("wf", collected(test.policy))
			w.endFirstSteps()
			w.awaitPodsLeft(test.midway)
			w.endStep("last", test.lastCode)
			w.awaitPodsLeft(test.finally)
			w.createdOnce(4, c)
			c.awaitMetric("pods_collected_total", "", 4-len(strings.Fields(test.finally)))
		})
	}
}

func TestPodGCWaitsForTheOutcomeToBeStored(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep+"\n  podGC: {strategy: OnPodCompletion, deleteDelayDuration: 0s}")
	w.awaitPods("wf", 1)
	c.inject("PUT workflows", unavailable)
	tries := len(c.seen("PUT workflows"))
	w.exit("wf", 0)
	c.awaitCalls("PUT workflows", tries+3)
	if pod := w.rootPod(); pod.DeletionTimestamp != nil || !held(*pod) {
		t.Fatalf("the pod is %+v", pod.ObjectMeta)
	}
	c.inject("PUT workflows", nil)
	w.awaitPods("wf", 0)
	w.ends("wf", workflow.Succeeded)
}

func TestPodGCIsResumedAfterARestart(t *testing.T) {
	for name, kind := range map[string]string{"before the release": "PATCH pods", "before the deletion": "DELETE pods"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			first := w.start()
			first.inject(kind, hang)
			w.submit("wf", collected("strategy: OnWorkflowSuccess, deleteDelayDuration: 0s"))
			w.endFirstSteps()
			w.endStep("last", 0)
			w.ends("wf", workflow.Succeeded)
			first.awaitCalls(kind, 4)
			first.stop()
			w.awaitPods("wf", 4)
			w.start()
			w.awaitPodsLeft("")
		})
	}
}

func TestPodGCKeepsToTheDelayAndTheGracePeriod(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"podGCDeleteDelayDuration": "1h", "podGCGracePeriodSeconds": "77"})
	w.start()
	w.submit("wf", oneStep+"\n  podGC: {strategy: OnWorkflowCompletion, deleteDelayDuration: 1s}")
	w.run()
	// The pod is released while it still runs, which gives it a grace period. This keeps it there to be read.
	w.patchPod("wf", `{"metadata":{"finalizers":["example.com/keep"]}}`)
	stopped := time.Now()
	w.patchPod("wf", `{"status":{"conditions":[{"type":"PodReadyToStartContainers","status":"True"}],
		"containerStatuses":[{"name":"main","state":{"running":null,"terminated":{"exitCode":0}}}]}}`, "status")
	w.await("the deletion", func() bool { return w.rootPod().DeletionTimestamp != nil })
	if took, grace := time.Since(stopped), *w.rootPod().DeletionGracePeriodSeconds; took < time.Second || grace != 77 {
		t.Errorf("deleted after %s with a grace period of %d s", took, grace)
	}
}

func TestPodGCTakesARetrysPodsAndThoseThatWereStillMarked(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", collected("strategy: OnWorkflowCompletion, deleteDelayDuration: 1h"))
	for _, step := range []string{"bad", "good", "plain"} {
		w.endStep(step, 0)
	}
	w.endStep("last", 1)
	w.awaitPodsLeft("bad* good* last* plain*")
	w.retryByHand()
	w.awaitPodsLeft("bad* good* last+ plain*")
	w.patch("wf", `{"spec":{"podGC":{"deleteDelayDuration":"0s"}}}`)
	c.awaitIdle("pod_gc")
	w.awaitPodsLeft("bad* good* last+ plain*")
	w.endStep("last", 0)
	w.awaitPodsLeft("")
}

func TestPoliciesFromTheDefaultsOrATemplateApply(t *testing.T) {
	const policies = "\n  podGC: {strategy: OnPodCompletion, deleteDelayDuration: 0s}\n  ttlStrategy: {secondsAfterCompletion: 0}"
	const byReference = "\nspec: {workflowTemplateRef: {name: t}}"
	for name, test := range map[string]struct{ defaults, template, own string }{
		"defaults":                  {policies, oneStep, oneStep},
		"template":                  {" {}", oneStep + policies, byReference},
		"defaults under a template": {policies, oneStep, byReference},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.configure(map[string]string{"workflowDefaults": "spec:" + test.defaults})
			w.postYAML(w.path()+"/../workflowtemplates", "kind: WorkflowTemplate\nmetadata: {name: t}"+test.template)
			w.start()
			w.submit("wf", test.own)
			w.awaitPods("wf", 1)
			w.patch("wf", `{"metadata":{"labels":{"workflows.argoproj.io/workflow-archiving-status":"Pending"}}}`) // holds the TTL back
			w.exit("wf", 0)
			w.awaitPods("wf", 0)
			w.patch("wf", `{"metadata":{"labels":{"workflows.argoproj.io/workflow-archiving-status":null}}}`)
			w.awaitGone()
		})
	}
}
