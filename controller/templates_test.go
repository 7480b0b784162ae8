package controller

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile"
	"github.com/tiphys-io/tiphys/workflow"
)

func basedOn(template string, clusterScope bool) string {
	return fmt.Sprintf("\nspec: {workflowTemplateRef: {name: %s, clusterScope: %t}}", template, clusterScope)
}

func (w *world) awaitRefusal(name string, words ...string) {
	w.Helper()
	w.await(name+" to be refused", func() bool { return w.get(name).Status.Phase.Unsuccessful() })
	w.contains(w.get(name).Status.Message, words...)
}

func TestTemplatesComeFromTheCacheAndFollowEdits(t *testing.T) {
	w := installedWorld(t)
	c := w.start()
	w.add("WorkflowTemplate", "{name: job}", oneStep)
	cached := func(image string) {
		t.Helper()
		w.await("the cache to show "+image, func() bool {
			reads := len(c.seen("GET workflowtemplates"))
			resource, err := c.reconciler.Lookups.Templates.Get(t.Context(), w.namespace, workflow.WorkflowTemplateRef{Name: "job"})
			w.must(err)
			return len(c.seen("GET workflowtemplates")) == reads && resource.Object.Spec.Templates[0].Container.Image == image
		})
	}
	cached("busybox")
	w.must(w.send(http.MethodPatch, w.in(argoAPI, "workflowtemplates/job"), "spec: {templates: [{name: work, container: {image: edited, command: [x]}}]}"))
	cached("edited")

	reads := len(c.seen("GET workflowtemplates"))
	w.submit("wf", basedOn("job", false))
	w.contains(w.awaitPods("wf", 1)[0].Spec.String(), "edited")
	w.drive("wf")
	if calls := c.seen("GET workflowtemplates"); len(calls) > reads {
		t.Errorf("read a cached template live: %v", calls[reads:])
	}
}

func TestTemplateThatTheCacheLacksIsReadLive(t *testing.T) {
	w := installedWorld(t)
	c := w.prepare()
	c.withhold("workflowtemplates")
	c.inject("GET workflowtemplates", everyOther(unavailable))
	c.launch()
	w.await("readiness", c.Ready)
	w.add("WorkflowTemplate", "{name: job}", oneStep)
	w.submit("wf", basedOn("job", false))
	w.drive("wf")
}

func TestUnusableTemplatesAreNamed(t *testing.T) {
	w := installedWorld(t)
	w.add("WorkflowTemplate", "{name: malformed}", oneStep+"\n  parallelism: many")
	w.start()
	w.submit("missing", basedOn("nowhere", false))
	w.submit("misnamed", basedOn("a/b", false))
	w.submit("malformed", basedOn("malformed", false))
	w.submit("cluster", basedOn("shared", true))
	w.awaitRefusal("missing", "nowhere")
	w.awaitRefusal("misnamed", "a/b")
	w.awaitRefusal("malformed", "spec.parallelism")
	w.awaitRefusal("cluster", "clusterworkflowtemplates", "forbidden")
}

func TestChainOfTemplatesLongerThanAReconcileIsFollowed(t *testing.T) {
	w := newWorld(t)
	w.must(w.send(http.MethodPost, argoAPI+"/clusterworkflowtemplates",
		"apiVersion: argoproj.io/v1alpha1\nkind: ClusterWorkflowTemplate\nmetadata: {name: "+w.namespace+"}"+oneStep))
	calls := func(name string, clusterScope bool) string {
		return fmt.Sprintf("\nspec: {entrypoint: work, templates: [{name: work, steps: [[{name: s, templateRef: {name: %s, template: work, clusterScope: %t}}]]}]}",
			name, clusterScope)
	}
	body := calls(w.namespace, true)
	for i := range 2 * reconcile.MaxRounds {
		name := fmt.Sprint("link", i)
		w.add("WorkflowTemplate", "{name: "+name+"}", body)
		body = calls(name, false)
	}
	w.start()
	w.submit("wf", body)
	w.drive("wf")
}

func TestDurationsAreEstimatedFromTheLastSuccess(t *testing.T) {
	w := installedWorld(t)
	w.add("WorkflowTemplate", "{name: job}", threeSteps)
	past := func(name string, phase workflow.Phase, hour, minutes int) {
		times := func(minutes int) string {
			return fmt.Sprintf("phase: %s, startedAt: '2020-01-01T%02d:00:00Z', finishedAt: '2020-01-01T%02[2]d:%02d:00Z'", phase, hour, minutes)
		}
		w.add("Workflow", "{name: "+name+", labels: {workflows.argoproj.io/completed: 'true', workflows.argoproj.io/workflow-template: job}}",
			basedOn("job", false)+"\nstatus: {"+times(minutes)+", nodes: {a: {id: a, name: '"+name+"[0].a', type: Pod, "+times(minutes/2)+"}}}")
	}
	past("older", workflow.Succeeded, 1, 20)
	past("last", workflow.Succeeded, 2, 10)
	past("failed", workflow.Failed, 3, 30)
	c := w.start()
	for _, name := range []string{"first", "second"} {
		w.submit(name, basedOn("job", false))
		node := w.awaitPods(name, 1)[0].Annotations[workflow.AnnotationNodeID]
		if status := w.get(name).Status; status.EstimatedDuration != 600 || status.Nodes[node].EstimatedDuration != 300 {
			t.Errorf("estimated %d s for %s, and %d s for its first step", status.EstimatedDuration, name, status.Nodes[node].EstimatedDuration)
		}
	}
	if reads := c.seen("GET workflows"); len(reads) != 1 {
		t.Errorf("made the reads %v, want one for both", reads)
	}
}
