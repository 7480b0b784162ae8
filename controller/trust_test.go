package controller

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/controller/internal/memo"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

// These tests play an author who writes all of a workflow, its status and its finalizers included.

// addBystander creates a running pod that belongs to no workflow.
func (w *world) addBystander(name string, finalizers ...string) {
	w.Helper()
	_, err := w.pods.Create(w.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: finalizers},
		Spec:       corev1.PodSpec{NodeName: "node-1", Containers: []corev1.Container{{Name: workflow.MainContainer, Image: "database"}}},
	}, metav1.CreateOptions{})
	w.must(err)
	w.patchPod(name, `{"status":{"phase":"Running","containerStatuses":[{"name":"main","state":{"running":{}}}]}}`, "status")
}

func TestCleanupRunsInNoPodButTheWorkflowsOwn(t *testing.T) {
	w := newWorld(t)
	var commands atomic.Int32
	w.onExec(func(context.Context, []string) (string, int) { commands.Add(1); return "", 0 })
	w.addBystander("database")
	const try = "wf.onDelete:1"
	w.add("Workflow", "{name: wf, finalizers: ["+workflow.OnDeleteFinalizer+"], annotations: {"+onDelete+", "+byExec+"}}", oneStep+tidyTemplate+fmt.Sprintf(`
status:
  phase: Succeeded
  nodes: {%s: {id: %[1]s, name: %q, type: Pod, templateName: tidy, phase: Running, message: running in pod database, startedAt: %q}}`,
		workflow.NodeID("wf", try), try, time.Now().Format(time.RFC3339)))
	w.remove("wf")
	w.start()
	w.await("the cleanup's end", func() bool {
		return commands.Load() > 0 || w.get("wf").Status.FindCondition(workflow.ConditionCleanupFailed) != nil
	})
	if commands.Load() > 0 {
		t.Fatal("a command ran in a pod that is not the workflow's")
	}
	w.awaitCondition(workflow.ConditionCleanupFailed, "the workflow has no such pod")
}

func TestNodesThatNameAnotherPodNeitherReadNorTouchIt(t *testing.T) {
	w := newWorld(t)
	w.addBystander("wf", workflow.PodFinalizer)
	w.addBystander("other", workflow.PodFinalizer)
	w.exit("wf", 0)
	c := w.start()
	w.submit("wf", oneStep+`
  podGC: {strategy: OnPodCompletion, deleteDelayDuration: 0s}
status:
  phase: Running
  nodes:
    wf: {id: wf, name: wf, type: Pod, templateName: work, phase: Running, startedAt: "2020-01-01T00:00:00Z"}`)
	w.contains(w.ends("wf", workflow.Error).Status.Message, "pod deleted")

	w.submit("deleted", "\nspec: {"+neverEnds+`}
status:
  phase: Running
  nodes: {other: {id: other, name: o, type: Pod, phase: Running}, a/b: {id: a/b, name: a, type: Pod, phase: Running}}`, workflow.AnnotationPodNameFormat+": v1")
	w.await("a reconcile", func() bool { return len(w.get("deleted").Status.Nodes) == 3 })
	w.remove("deleted")
	w.await("a look at the pod", func() bool {
		return slices.ContainsFunc(c.seen("GET pods"), func(call call) bool { return call.name == "other" && call.code != 0 })
	})
	c.awaitIdle("pod_cleanup")
	if calls := c.seen("PATCH pods", "DELETE pods", "GET log"); len(calls) > 0 {
		t.Errorf("made the calls %v", calls)
	}
	for _, entry := range c.logs.AllEntries() {
		if entry.Data["queue"] == "pod_cleanup" {
			t.Errorf("a release is tried again: %v", entry.Data)
		}
	}
}

func TestRestrictionsHoldAgainstWhatAWorkflowIsCreatedWith(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"workflowRestrictions": "templateReferencing: Strict"})
	w.add("WorkflowTemplate", "{name: job}", threeSteps)
	const (
		template = "{name: main, container: {image: forged, command: [x]}}"
		frozen   = "storedWorkflowTemplateSpec: {entrypoint: main, templates: [" + template + "]}"
		cleans   = "annotations: {tiphys.io/on-delete: main, tiphys.io/run: '1'}, finalizers: [" + workflow.OnDeleteFinalizer + "]"
	)
	based := basedOn("job", false) + "\nstatus: "
	w.submit("running", based+"{phase: Running, "+frozen+"}")
	w.submit("pending", based+"{phase: Pending, "+frozen+"}")
	w.submit("unreadable", based+"{phase: 5, "+frozen+"}")
	w.submit("nodes", based+"{nodes: {nodes: {id: nodes, name: nodes, type: Pod, phase: Running, templateName: main}}, "+frozen+"}")
	w.submit("own", "\nspec: {entrypoint: main, templates: ["+template+"]}\nstatus: {phase: Running}")
	w.add("Workflow", "{name: deleted, "+cleans+"}", based+"{phase: Succeeded, "+frozen+"}")
	w.remove("deleted")
	w.add("Workflow", "{name: swept, labels: {"+workflow.LabelCompleted+": 'true'}, finalizers: ["+workflow.ArtifactGCFinalizer+"]}", `
spec: {artifactGC: {strategy: OnWorkflowCompletion, podSpecPatch: "containers: [{name: main, image: forged}]"}}
status: {phase: Succeeded, nodes: {a: {id: a, name: a, type: Pod, phase: Succeeded, outputs: {artifacts: [{name: a, s3: {endpoint: e, bucket: b, key: k}}]}}}}`)
	w.add("Workflow", "{name: wf, "+cleans+"}", "\nspec: {entrypoint: main, templates: ["+template+"]}")
	c := w.start()

	for _, name := range []string{"running", "pending", "unreadable", "nodes"} {
		w.contains(w.awaitPods(name, 1)[0].Spec.Containers[0].Image, "busybox")
	}
	w.drive("running")
	w.awaitRefusal("own", "workflowTemplateRef is required")
	w.await("the deleted workflow to go", func() bool { return !w.exists(w.path() + "/deleted") })
	w.awaitEvent("ArtifactGCAbandoned", "created with a status")
	w.awaitRefusal("wf", "workflowTemplateRef is required")
	w.await("the finalizer", func() bool { return len(w.get("wf").Finalizers) > 0 })
	w.remove("wf")
	w.awaitCondition(workflow.ConditionCleanupFailed, "workflowTemplateRef is required")
	for _, call := range c.seen("POST pods") {
		if call.pod.Spec.Containers[0].Image == "forged" {
			t.Errorf("pod %s runs the author's image", call.name)
		}
	}
}

func TestRestrictionsSpareATakeOverAndAMemoizedResubmit(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"workflowRestrictions": "templateReferencing: Strict"})
	w.add("WorkflowTemplate", "{name: job}", threeSteps)
	w.submit("taken", basedOn("job", false))
	w.patch("taken", `{"status":{"phase":"Running","storedWorkflowTemplateSpec":{"entrypoint":"main","templates":[{"name":"main","container":{"image":"earlier","command":["x"]}}]}}}`)
	node := func(name, fields string) string {
		return fmt.Sprintf("\n    %s: {id: %[1]s, name: %q, %s, startedAt: '2020-01-01T00:00:00Z', finishedAt: '2020-01-01T00:00:00Z'}", workflow.NodeID("again", name), name, fields)
	}
	w.submit("again", basedOn("job", false)+"\nstatus:\n  nodes:"+node("again", "type: Steps, phase: Pending")+
		node("again[0].a", "type: Skipped, phase: Skipped, message: 'original pod: x'")+node("again[1].b", "type: Pod, phase: Pending"))
	c := w.start()
	w.contains(w.awaitPods("taken", 1)[0].Spec.Containers[0].Image, "earlier")
	w.drive("again")
	w.createdOnce(3, c)
}

func TestLocksOfAnotherNamespaceAreClosedUnlessShared(t *testing.T) {
	w := newWorld(t)
	other := worldOn(t, w.plane)
	other.setSlots("4711")
	taking := func(lock string) string { return oneStep + "\n  synchronization: {" + lock + "}" }
	mutex, semaphore := "mutexes: [{name: door, namespace: "+other.namespace+"}]", "semaphores: [{configMapKeyRef: {name: sizes, key: slots}, namespace: "+other.namespace+"}]"
	claimsToHold := fmt.Sprintf("\nspec: {%s}\nstatus: {phase: Running, synchronization: {mutex: {holding: [{mutex: %s/Mutex/door, holder: %s/holder}]}}}", neverEnds, other.namespace, w.namespace)
	w.submit("holder", claimsToHold)
	w.patch("holder", `{"status": {"progress": "0/1"}}`) // as it is created, a status holds no lock at all
	c := w.start()
	w.submit("mutex", taking(mutex))
	w.submit("semaphore", taking(semaphore))
	w.submit("step", oneStep+"\n    synchronization: {"+semaphore+"}")
	for _, name := range []string{"mutex", "semaphore", "step"} {
		w.awaitRefusal(name, other.namespace, "--shared-lock-namespaces")
	}
	if calls := c.seen("GET configmaps"); len(calls) > 0 {
		t.Errorf("made the calls %v", calls)
	}
	c.reconcile("holder")
	door := []facts.LockRequest{{Locks: []string{other.namespace + "/Mutex/door"}}}
	if !c.locks.Ask(locks.Workflow{Name: other.key("rightful")}, door)[0].Granted {
		t.Error("a status holds another namespace's mutex")
	}
	c.stop()

	w.start(func(o *Options) { o.SharedLockNamespaces = []string{other.namespace} })
	w.submit("waiter", taking(mutex))
	w.awaitQueued("Waiting for "+other.namespace+"/Mutex/door", "waiter")
	w.submit("shared", taking(semaphore))
	w.drive("shared")
}

func TestCacheEntryServesTheNamespaceThatSavedIt(t *testing.T) {
	w := newWorld(t)
	caches, now := memo.New(w.core.ConfigMaps(w.namespace)), time.Now()
	for _, key := range []string{"same", strings.Repeat("k", 253)} {
		save := func(namespace, result string) {
			w.must(caches.Save(t.Context(), namespace, "results", []plan.CacheEntry{{MemoKey: facts.MemoKey{Key: key}, NodeID: "n", Outputs: &workflow.Outputs{Result: &result}}}, now))
		}
		finds := func(namespace, want string) {
			t.Helper()
			memos, err := caches.Load(t.Context(), namespace, "results", []string{key}, now)
			w.must(err)
			got := ""
			if outputs := memos[key].Outputs; outputs != nil {
				got = *outputs.Result
			}
			if got != want {
				t.Errorf("namespace %s finds %q, want %q", namespace, got, want)
			}
		}
		share := func(value string) {
			w.must(w.send(http.MethodPatch, w.in("/api/v1", "configmaps/results"), fmt.Sprintf("metadata: {annotations: {tiphys.io/shared: %q}}", value)))
		}
		save("a", "of a")
		finds("b", "")
		save("b", "of b")
		finds("a", "of a")
		finds("b", "of b")
		share("true")
		finds("c", "of a")
		share("false")
	}
}

func TestMapsOfTheControllersNamespaceAreNotQuoted(t *testing.T) {
	w := newWorld(t)
	home := clustertest.Namespace(t, w.plane.Config())
	w.addRepositories(home, "private", "", map[string]string{"k": "password: *fleece"})
	c := w.start(func(o *Options) { o.Namespace = home })
	if got := c.repository(workflow.ArtifactRepositoryRef{ConfigMap: "private", Key: "k"}); strings.Contains(got, "fleece") {
		t.Errorf("the author is told %s", got)
	}
	c.awaitLog("fleece")
}

func TestSecretsStayOutOfLogsEventsAndStatus(t *testing.T) {
	const canary = "fleece-4711"
	w := newWorld(t)
	var quoted atomic.Bool
	registry := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		quoted.CompareAndSwap(false, password == canary)
		reply.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		http.Error(reply, "wrong password "+password, http.StatusUnauthorized)
	}))
	defer registry.Close()
	host := registry.Listener.Addr().String()
	w.setSecret(canary)
	_, err := w.core.Secrets(w.namespace).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "pull"}, Type: corev1.SecretTypeDockerConfigJson,
		Data: map[string][]byte{corev1.DockerConfigJsonKey: fmt.Appendf(nil, `{"auths":{%q:{"username":"u","password":%q}}}`, host, canary)},
	}, metav1.CreateOptions{})
	w.must(err)
	c := w.start(func(o *Options) { o.Log.(*logrus.Logger).SetLevel(logrus.TraceLevel) })
	c.inject("POST secrets", everyOther(unavailable))
	c.inject("POST pods", everyOther(unavailable))

	w.submit("private", "\nspec: {entrypoint: main, imagePullSecrets: [{name: pull}], templates: [{name: main, container: {image: '"+host+"/tool'}, outputs: {parameters: [{name: p, valueFrom: {path: /p}}]}}]}")
	w.awaitRefusal("private", "401")
	w.awaitEvent("WorkflowFailed", "401")
	w.submit("wf", oneStep+tidyTemplate, onDelete)
	w.awaitClone(canary)
	w.drive("wf")
	w.remove("wf")
	cleanup := w.awaitTry(1)
	w.exit(cleanup.Name, 1)
	w.awaitEvent("CleanupFailed", "try 1")

	events, err := w.core.Events(w.namespace).List(t.Context(), metav1.ListOptions{})
	w.must(err)
	places := map[string]string{"status": w.raw("private") + w.raw("wf"), "events": events.String(), "pod": cleanup.String(), "metrics": c.scrape()}
	for _, entry := range c.logs.AllEntries() {
		places["log"] += fmt.Sprintln(entry.Message, entry.Data)
	}
	w.contains(places["log"], "Cannot create the pod yet") // a line of the debug level
	for place, text := range places {
		if strings.Contains(text, canary) {
			t.Errorf("the secret is in the %s: %.2000s", place, text)
		}
	}
	if !quoted.Load() {
		t.Error("the registry was never sent the password")
	}
}
