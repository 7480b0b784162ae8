package controller

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// labelReported is "false" while Argo's executor has more to say.
const labelReported = "workflows.argoproj.io/report-outputs-completed"

// taskResultCRD is as Argo leaves it behind.
const taskResultCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: workflowtaskresults.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: WorkflowTaskResult, plural: workflowtaskresults}
  versions:
  - {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`

func (w *world) serveTaskResults() { w.serveCRD(taskResultCRD, lookup.TaskResultResource) }

func (w *world) serveCRD(crd, resource string) {
	w.Helper()
	if err := w.send(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd); !apierrors.IsAlreadyExists(err) {
		w.must(err)
	}
	w.await("the CRD to be served", func() bool { return w.exists(w.in(argoAPI, resource)) })
}

// leftByArgo stores the workflow wf and its one pod as Argo's controller has them while the step runs.
func (w *world) leftByArgo(spec string) (owner string) {
	w.Helper()
	running := "phase: Running, startedAt: '" + time.Now().UTC().Format(time.RFC3339) + "'"
	w.add("Workflow", "{name: wf, labels: {workflows.argoproj.io/phase: Running, workflows.argoproj.io/completed: 'false'}}",
		spec+"\nstatus: {"+running+", nodes: {wf: {id: wf, name: wf, displayName: wf, type: Pod, templateName: work, templateScope: local/wf, "+running+"}}}")
	owner = fmt.Sprintf("ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: Workflow, name: wf, uid: %q}]", w.get("wf").UID)
	w.must(w.send(http.MethodPost, w.in("/api/v1", "pods"), `
apiVersion: v1
kind: Pod
metadata:
  name: wf
  labels: {workflows.argoproj.io/workflow: wf, workflows.argoproj.io/completed: "false"}
  annotations: {workflows.argoproj.io/node-id: wf, workflows.argoproj.io/node-name: wf}
  `+owner+`
spec:
  nodeName: machine
  restartPolicy: Never
  initContainers: [{name: init, image: argoexec, command: [argoexec, init]}]
  containers:
  - {name: wait, image: argoexec, command: [argoexec, wait]}
  - {name: main, image: busybox, command: [/var/run/argo/argoexec, emissary, --, "true"]}`))
	w.patchPod("wf", `{"status":{"phase":"Running"}}`, "status")
	return owner
}

func TestOutputsOfArgosPodComeFromItsTaskResult(t *testing.T) {
	w := installedWorld(t)
	w.serveTaskResults()
	owner := w.leftByArgo(oneStep + "\n    outputs: {parameters: [{name: out, valueFrom: {path: /out}}]}")
	w.add("WorkflowTaskResult", "{name: wf, labels: {workflows.argoproj.io/workflow: wf, "+labelReported+": 'false'}, "+owner+"}", "")
	c := w.start()
	c.inject("GET "+lookup.TaskResultResource, everyOther(unavailable))
	w.must(w.send(http.MethodPatch, w.in(argoAPI, lookup.TaskResultResource+"/wf"),
		"{metadata: {labels: {"+labelReported+": 'true'}}, outputs: {parameters: [{name: out, value: reported}]}}"))
	end := fmt.Sprintf(`"state":{"terminated":{"exitCode":0,"finishedAt":%q}}`, time.Now().Format(time.RFC3339))
	w.patchPod("wf", `{"status":{"phase":"Succeeded","containerStatuses":[{"name":"main",`+end+`},{"name":"wait",`+end+`}]}}`, "status")
	w.ends("wf", workflow.Succeeded)
	w.contains(w.raw("wf"), `"value":"reported"`)
	w.await("the pod's release", func() bool { return w.podsOf("wf")[0].Labels[workflow.LabelCompleted] == "true" })
	w.createdOnce(0, c)
}

func TestArgosPodIsStoppedWithItsWorkflow(t *testing.T) {
	w := installedWorld(t)
	w.leftByArgo(oneStep)
	w.start()
	w.patch("wf", `{"spec":{"shutdown":"Terminate"}}`)
	w.awaitStop("wf")
	w.patchPod("wf", `{"status":{"phase":"Failed"}}`, "status")
	w.ends("wf", workflow.Failed)
	w.await("the pod to be stopped and released", func() bool {
		pod, err := w.pods.Get(t.Context(), "wf", metav1.GetOptions{})
		w.must(err)
		return pod.Spec.ActiveDeadlineSeconds != nil && pod.Labels[workflow.LabelCompleted] == "true"
	})
}

func TestManyTaskResultsAreReadAtOnce(t *testing.T) {
	w := newWorld(t)
	w.serveTaskResults()
	var nodeIDs []string
	for i := range lookup.ListTaskResultsAbove + 1 {
		nodeIDs = append(nodeIDs, fmt.Sprint("wf-", i))
	}
	const labels = "labels: {workflows.argoproj.io/workflow: wf}"
	w.add("WorkflowTaskResult", "{name: wf-0, "+labels+"}", "\noutputs: {result: good}")
	w.add("WorkflowTaskResult", "{name: wf-1, "+labels+"}", "\noutputs: [malformed]")
	w.add("WorkflowTaskResult", "{name: wf-2, "+labels+", ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: Workflow, name: wf, uid: earlier}]}", "\noutputs: {result: stale}")
	c := w.prepare()
	p := c.newLookups()
	_, err := p.fetch(t.Context(), facts.Needs{TaskResults: nodeIDs})
	w.must(err)
	for _, id := range nodeIDs {
		if result, answered := p.Facts.TaskResults[id]; !answered || (result.Outputs != nil) != (id == "wf-0") {
			t.Errorf("%s: answered %t with %+v", id, answered, result)
		}
	}
	if calls := c.seen(""); len(calls) != 1 {
		t.Errorf("made the calls %v", calls)
	}
}

func TestWithoutTheirCRDThereAreNoTaskResults(t *testing.T) {
	w := newWorld(t)
	c := w.prepare()
	absent := refuse(apierrors.NewGenericServerResponse(http.StatusNotFound, "get", workflow.GroupVersion.WithResource(lookup.TaskResultResource).GroupResource(), "", "", 0, true))
	c.inject("GET "+lookup.TaskResultResource, absent)
	p := c.newLookups()
	if learned, err := p.fetch(t.Context(), facts.Needs{TaskResults: []string{"wf"}}); !learned || err != nil || p.Facts.TaskResults["wf"].Outputs != nil {
		t.Errorf("got %t, %v, %+v", learned, err, p.Facts.TaskResults)
	}
}

func TestReadyDaemonWakesItsWorkflow(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("wf", `
spec:
  entrypoint: main
  templates:
  - {name: main, steps: [[{name: a, template: serve}], [{name: b, template: work}]]}
  - {name: serve, daemon: true, container: {image: busybox, command: [httpd]}}`+workTemplate)
	daemon := w.awaitPods("wf", 1)[0].Name
	report := func(ready bool, condition string) {
		w.patchPod(daemon, fmt.Sprintf(`{"status":{"phase":"Running","podIP":"10.0.0.7","conditions":[{"type":"Ready","status":%q}],`+
			`"containerStatuses":[{"name":"main","ready":%t,"state":{"running":{}}}]}}`, condition, ready), "status")
	}
	report(false, "False")
	w.await("the daemon to run", func() bool { return w.get("wf").Status.FindCondition(workflow.ConditionPodRunning) != nil })
	w.awaitPods("wf", 1)
	report(true, "True")
	w.awaitPods("wf", 2)
}
