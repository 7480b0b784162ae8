package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/internal/runtime/stepserver"
	"github.com/tiphys-io/tiphys/workflow"
)

// service counts its requests by path. It answers those for /slow only once it is opened.
type service struct {
	url  string
	open func()

	mu               sync.Mutex
	calls, cancelled map[string]int
}

func (w *world) newService() *service {
	gate := make(chan struct{})
	s := &service{calls: map[string]int{}, cancelled: map[string]int{}, open: sync.OnceFunc(func() { close(gate) })}
	count := func(counts map[string]int, path string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		counts[path]++
	}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // or the server resets the connection of one who is still sending
		count(s.calls, r.URL.Path)
		if strings.HasPrefix(r.URL.Path, "/slow") {
			select {
			case <-gate:
			case <-r.Context().Done():
				count(s.cancelled, r.URL.Path)
			}
		}
		_, _ = fmt.Fprint(out, "from ", r.URL.Path)
	}))
	w.Cleanup(server.Close)
	w.Cleanup(s.open)
	s.url = server.URL
	return s
}

// saw reports whether exactly so many paths are in the counts, each once.
func (s *service) saw(counts map[string]int, paths int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, count := range counts {
		if count != 1 {
			return false
		}
	}
	return len(counts) == paths
}

func (w *world) awaitRequests(s *service, count int) {
	w.Helper()
	w.await(fmt.Sprint(count, " requests, none repeated"), func() bool { return s.saw(s.calls, count) })
}

// requests is a workflow whose groups each call so many paths, all with the group's prefix.
func (s *service) requests(count int, prefixes ...string) string {
	var groups []string
	for _, prefix := range prefixes {
		groups = append(groups, fmt.Sprintf(
			`[{name: %s, template: call, withSequence: {count: "%d"}, arguments: {parameters: [{name: path, value: "%[1]s{{item}}"}]}}]`, prefix, count))
	}
	return `
spec:
  entrypoint: main
  templates:
  - {name: main, steps: [` + strings.Join(groups, ", ") + `]}
  - name: call
    inputs: {parameters: [{name: path}]}
    http: {url: "` + s.url + `/{{inputs.parameters.path}}"}`
}

// awaitAgentPod returns the agent pod of the workflow wf, unless it is the former one.
func (w *world) awaitAgentPod(former types.UID) (pod *corev1.Pod) {
	w.Helper()
	w.await("the agent pod", func() bool {
		var err error
		pod, err = w.pods.Get(w.Context(), workflow.AgentPodName("wf"), metav1.GetOptions{})
		return err == nil && pod.UID != former
	})
	return pod
}

func (w *world) markRunning(pod string) {
	w.Helper()
	w.patchPod(pod, `{"spec":{"nodeName":"node-1"}}`)
	w.patchPod(pod, `{"status":{"phase":"Running","containerStatuses":[{"name":"main","state":{"running":{}}}]}}`, "status")
}

// runAgent runs the real agent for a pod, in this process. It returns the function that sends it SIGTERM and waits for its end.
func (w *world) runAgent(pod *corev1.Pod) (terminate func()) {
	w.Helper()
	server, err := stepserver.New(&agentapi.Setup{}, pod.UID, "", "", io.Discard)
	w.must(err)
	containers.agents.Store(pod.UID, server)
	w.markRunning(pod.Name)
	return func() {
		ended, cancel := context.WithCancel(w.Context())
		cancel()
		server.AwaitEnd(ended)
	}
}

func httpNodes(wf *workflow.Workflow, phase workflow.Phase) (nodes []*workflow.Node) {
	for _, node := range wf.Status.Nodes {
		if node.Type == workflow.NodeHTTP && node.Phase == phase {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func TestHTTPStepsShareOnePodThatGoesWithTheWorkflow(t *testing.T) {
	w := installedWorld(t)
	s, c := w.newService(), w.start()
	w.submit("wf", s.requests(40, "first", "second"))
	w.runAgent(w.awaitAgentPod(""))
	wf := w.ends("wf", workflow.Succeeded)
	w.awaitRequests(s, 80)
	for _, node := range httpNodes(wf, workflow.Succeeded) {
		if want := "from /" + string(*node.Inputs.Parameters[0].Value); *node.Outputs.Result != want {
			t.Errorf("%s has the result %q, want %q", node.Name, *node.Outputs.Result, want)
		}
	}
	w.createdOnce(1, c)
	w.await("the pod's deletion", func() bool {
		return !slices.ContainsFunc(w.podsOf("wf"), func(pod corev1.Pod) bool { return held(pod) || pod.DeletionTimestamp == nil })
	})
}

func TestTheAgentGetsItsStepsBeforeItsKubeletSaysThatItRuns(t *testing.T) {
	w := newWorld(t)
	s, c := w.newService(), w.start()
	w.submit("wf", s.requests(2, "a"))
	pod := w.awaitAgentPod("")
	w.patchPod(pod.Name, `{"spec":{"nodeName":"node-1"}}`)
	c.awaitCalls("POST exec", 3)
	if raw := w.raw("wf"); strings.Contains(raw, "cannot reach") {
		t.Errorf("a pod that is starting counts as out of reach: %s", raw)
	}
	server, err := stepserver.New(&agentapi.Setup{}, pod.UID, "", "", io.Discard)
	w.must(err)
	containers.agents.Store(pod.UID, server)
	w.ends("wf", workflow.Succeeded)
	w.awaitRequests(s, 2)
}

func TestNoRequestIsSentBeforeItsNodeIsStoredAsRunning(t *testing.T) {
	w := newWorld(t)
	s, c := w.newService(), w.start()
	w.submit("wf", s.requests(3, "a"))
	pod := w.awaitAgentPod("")
	c.inject("PUT workflows", unavailable)
	w.runAgent(pod)
	c.awaitCalls("POST exec", 1)
	c.awaitCalls("PUT workflows", len(c.seen("PUT workflows"))+3)
	w.awaitRequests(s, 0)
	c.inject("PUT workflows", nil)
	w.ends("wf", workflow.Succeeded)
	w.awaitRequests(s, 3)
}

func TestTheNextLeaderCollectsAnswersAndRepeatsNoRequest(t *testing.T) {
	w := newWorld(t)
	s, first := w.newService(), w.start()
	w.submit("wf", s.requests(5, "quick", "slow", "last"))
	w.runAgent(w.awaitAgentPod(""))
	w.awaitRequests(s, 10)
	first.stop()
	s.open()
	w.start()
	if wf := w.ends("wf", workflow.Succeeded); len(httpNodes(wf, workflow.Succeeded)) != 15 {
		t.Errorf("not all steps have succeeded: %s", w.raw("wf"))
	}
	w.awaitRequests(s, 15)
}

func TestARequestInALostAgentPodIsAnErrorAndOnlyARetryRepeatsIt(t *testing.T) {
	for name, lose := range map[string]func(*world, string){
		"crashed": func(w *world, pod string) { w.exit(pod, 137) },
		"vanished": func(w *world, pod string) {
			w.patchPod(pod, `{"metadata":{"finalizers":null}}`)
			w.deletePod(pod)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			s := w.newService()
			w.start()
			w.submit("wf", strings.Replace(s.requests(2, "slow"), `path}}"}`, `path}}-{{retries}}"}`, 1)+"\n    retryStrategy: {limit: 1, retryPolicy: OnError}")
			pod := w.awaitAgentPod("")
			w.runAgent(pod)
			w.awaitRequests(s, 2)
			lose(w, pod.Name)
			w.awaitNodeMessage("wf", "the request may have been sent")
			s.open()
			w.runAgent(w.awaitAgentPod(pod.UID))
			wf := w.ends("wf", workflow.Succeeded)
			w.awaitRequests(s, 4)
			if lost := len(httpNodes(wf, workflow.Error)); lost != 2 {
				t.Errorf("%d attempts are errors, want 2", lost)
			}
		})
	}
}

func TestADrainedAgentDeliversItsAnswersAndTheNextPodDoesTheRest(t *testing.T) {
	w := newWorld(t)
	s := w.newService()
	w.start()
	w.submit("wf", s.requests(3, "slow", "later"))
	pod := w.awaitAgentPod("")
	terminate := w.runAgent(pod)
	w.awaitRequests(s, 3)
	w.must(w.pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
	time.AfterFunc(50*time.Millisecond, s.open)
	terminate()
	w.exit(pod.Name, 0)
	w.deletePod(pod.Name)
	w.runAgent(w.awaitAgentPod(pod.UID))
	w.ends("wf", workflow.Succeeded)
	w.awaitRequests(s, 6)
}

func TestAStepThatAnIdleAgentNeverTookMovesToTheNextPod(t *testing.T) {
	w := newWorld(t)
	s := w.newService()
	w.start()
	w.submit("wf", s.requests(2, "a"))
	pod := w.awaitAgentPod("")
	server, err := stepserver.New(&agentapi.Setup{}, pod.UID, "", "", io.Discard)
	w.must(err)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	server.AwaitEnd(ended) // it still answers, as it does in the moment before it exits
	containers.agents.Store(pod.UID, server)
	w.markRunning(pod.Name)
	w.await("the steps to be handed over", func() bool { return len(httpNodes(w.get("wf"), workflow.Running)) == 2 })
	w.exit(pod.Name, 0)
	w.runAgent(w.awaitAgentPod(pod.UID))
	w.ends("wf", workflow.Succeeded)
	w.awaitRequests(s, 2)
}

func TestAStepThatEndsEarlyHasItsRequestCancelled(t *testing.T) {
	for name, end := range map[string]struct{ template, patch, message string }{
		"terminate": {patch: `{"spec":{"shutdown":"Terminate"}}`, message: "Terminate"},
		"timeout":   {template: "\n    timeout: 3s", message: "timeout"},
		"deadline":  {template: "\n    activeDeadlineSeconds: 3", message: "longer than the specified deadline"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			s := w.newService()
			w.start()
			w.submit("wf", s.requests(1, "slow")+end.template)
			w.runAgent(w.awaitAgentPod(""))
			if end.patch != "" {
				w.awaitRequests(s, 1)
				w.patch("wf", end.patch)
			}
			w.contains(httpNodes(w.ends("wf", workflow.Failed), workflow.Failed)[0].Message, end.message)
			w.await("each request to be cancelled", func() bool { return s.saw(s.calls, 0) || s.saw(s.cancelled, 1) })
		})
	}
}

func TestAnAgentPodOnADeadNodeGivesUpItsName(t *testing.T) {
	w := newWorld(t)
	s := w.newService()
	w.start()
	w.submit("wf", s.requests(1, "a"))
	pod := w.awaitAgentPod("")
	w.patchPod(pod.Name, `{"spec":{"nodeName":"dead"}}`)
	w.must(w.pods.Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(1)))
	w.await("the grace period to pass", func() bool { return w.podsOf("wf")[0].DeletionTimestamp.Time.Before(time.Now()) })
	w.patchPod(pod.Name, `{"status":{"phase":"Running","containerStatuses":[{"name":"main","state":{"terminated":{"exitCode":0}}}]}}`, "status")
	w.runAgent(w.awaitAgentPod(pod.UID))
	w.ends("wf", workflow.Succeeded)
}

func TestLargeStepsReachTheAgentAFewAtATime(t *testing.T) {
	w := newWorld(t)
	s := w.newService()
	w.start()
	w.submit("wf", strings.Replace(s.requests(12, "a"), "http: {", `http: {method: POST, body: "{{=repeat('x', 900000)}}", `, 1))
	w.runAgent(w.awaitAgentPod(""))
	w.ends("wf", workflow.Succeeded)
	w.awaitRequests(s, 12)
}

func TestAStepWhosePodTheLastLeaderMayHaveMadeIsNotSentByTheAgentToo(t *testing.T) {
	w := newWorld(t)
	s := w.newService()
	w.configure(map[string]string{"disableAgentPodCreation": "true"})
	first := w.prepare()
	first.inject("POST pods", unavailable)
	first.launch()
	w.submit("wf", s.requests(1, "a"))
	first.awaitCalls("POST pods", 1)
	first.stop()
	w.configure(nil)
	w.start()
	if pod := w.awaitPods("wf", 1)[0]; workflow.IsAgentPod(&pod) {
		t.Error("the step went to the agent")
	}
}

func TestAnAgentPodThatCannotStartFailsItsSteps(t *testing.T) {
	w := newWorld(t)
	s := w.newService()
	w.start()
	w.submit("wf", s.requests(2, "a"))
	w.patchPod(w.awaitAgentPod("").Name, `{"status":{"phase":"Failed","reason":"OutOfmemory","message":"no room"}}`, "status")
	w.contains(httpNodes(w.ends("wf", workflow.Failed), workflow.Error)[1].Message, "the agent pod has failed: no room")
}

func TestAStepGetsItsOwnPodForASecretThatMayHaveBeenWrittenSinceTheAgentsStart(t *testing.T) {
	w := newWorld(t)
	s := w.newService()
	w.start()
	w.submit("wf", `
spec:
  entrypoint: main
  templates:
  - {name: main, steps: [[{name: before, template: call}], [{name: pause, template: pause}], [{name: after, template: call}]]}
  - {name: pause, suspend: {duration: "1"}}
  - {name: call, http: {url: "`+s.url+`", headers: [{name: Key, valueFrom: {secretKeyRef: {name: keys, key: id, optional: true}}}]}}`)
	w.runAgent(w.awaitAgentPod(""))
	isAfter := func(pod corev1.Pod) bool { return pod.Annotations[workflow.AnnotationNodeName] == "wf[2].after" }
	if !slices.ContainsFunc(w.awaitPods("wf", 2), isAfter) {
		t.Error("the step after the pause has no pod")
	}
	w.awaitRequests(s, 1)
}

func TestWhereExecIsForbiddenEachHTTPStepGetsAPod(t *testing.T) {
	w := newWorld(t)
	s, c := w.newService(), w.start()
	c.inject("POST exec", refuse(apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("by policy"))))
	w.submit("wf", s.requests(2, "a"))
	w.runAgent(w.awaitAgentPod(""))
	own := slices.DeleteFunc(w.awaitPods("wf", 3), func(pod corev1.Pod) bool { return workflow.IsAgentPod(&pod) })
	if len(own) != 2 {
		t.Errorf("%d steps have pods of their own", len(own))
	}
	w.awaitRequests(s, 0)
}

func TestArgosAgentFinishesTheStepsThatItWasGiven(t *testing.T) {
	w := installedWorld(t)
	w.serveCRD(strings.NewReplacer("taskresult", "taskset", "TaskResult", "TaskSet").Replace(taskResultCRD), "workflowtasksets")
	s := w.newService()
	since := "startedAt: '" + time.Now().UTC().Format(time.RFC3339) + "'"
	w.add("Workflow", "{name: wf, labels: {workflows.argoproj.io/phase: Running, workflows.argoproj.io/completed: 'false'}}", `
spec: {entrypoint: call, templates: [{name: call, http: {url: "`+s.url+`"}}]}
status: {phase: Running, `+since+`, nodes: {wf: {id: wf, name: wf, type: HTTP, templateName: call, templateScope: local/wf, phase: Pending, `+since+`}}}`)
	w.add("WorkflowTaskSet", "{name: wf}", "\nspec: {tasks: {wf: {name: call}}}")
	w.must(w.send(http.MethodPost, w.in("/api/v1", "pods"), fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata:
  name: %s
  labels: {workflows.argoproj.io/workflow: wf, workflows.argoproj.io/completed: "false", workflows.argoproj.io/component: agent}
  ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: Workflow, name: wf, uid: %q}]
spec: {containers: [{name: main, image: argoexec}]}`, workflow.ArgoAgentPodName("wf"), w.get("wf").UID)))
	c := w.start()
	c.awaitCalls("GET workflowtasksets", 2)
	taskSet := w.in(argoAPI, "workflowtasksets/wf")
	w.must(w.send(http.MethodPatch, taskSet, "status: {nodes: {wf: {phase: Succeeded, outputs: {result: from Argo}}}}"))
	if result := w.ends("wf", workflow.Succeeded).Status.Nodes["wf"].Outputs.Result; *result != "from Argo" {
		t.Errorf("the result is %q", *result)
	}
	w.awaitPods("wf", 0)
	w.await("an empty set", func() bool {
		body, err := w.core.RESTClient().Get().AbsPath(taskSet).DoRaw(t.Context())
		return err == nil && !strings.Contains(string(body), "tasks\"")
	})
	w.createdOnce(0, c)
}

func pluginMap(name, container string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s-executor-plugin, labels: {%s: ExecutorPlugin}},
  data: {sidecar.automountServiceAccountToken: "true", sidecar.container: %q}}`, name, workflow.LabelConfigMapType, container)
}

const (
	pluginStep      = "\nspec: {entrypoint: main, templates: [{name: main, plugin: {greet: {}}}]"
	pluginContainer = "{name: greeter, image: greeter, ports: [{containerPort: 4355}], resources: {requests: {cpu: 1m}, limits: {cpu: 1}}, securityContext: {}}"
	ownPlugin       = ", executorPlugins: [{metadata: {name: own}, spec: {sidecar: {container: " + pluginContainer + "}}}]"
)

func TestPluginsRunOnlyWhereTheyAreAllowed(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("installed", pluginStep+"}")
	w.contains(w.ends("installed", workflow.Error).Status.Message, "flag --executor-plugins")
	w.submit("own", pluginStep+ownPlugin+"}")
	w.contains(w.ends("own", workflow.Error).Status.Message, "flag --workflow-level-executor-plugins")
}

func TestABrokenPluginIsNamedAndKeepsNoOtherFromRunning(t *testing.T) {
	w := newWorld(t)
	w.start(func(o *Options) { o.ExecutorPlugins = true })
	w.must(w.send(http.MethodPost, w.in("/api/v1", "configmaps"), pluginMap("broken", "{name: broken, image: i}")))
	w.must(w.send(http.MethodPost, w.in("/api/v1", "configmaps"), pluginMap("greet", pluginContainer)))
	w.submit("none", pluginStep+"}")
	w.contains(w.ends("none", workflow.Error).Status.Message, "no executor plugin is installed",
		"broken-executor-plugin is ignored: its container needs a port", `serviceaccounts "greet-executor-plugin" not found`)

	w.must(w.send(http.MethodPost, w.in("/api/v1", "serviceaccounts"), "{apiVersion: v1, kind: ServiceAccount, metadata: {name: greet-executor-plugin}}"))
	w.submit("wf", pluginStep+"}")
	spec := w.awaitAgentPod("").Spec
	if len(spec.Containers) != 2 || spec.Containers[0].Name != "greeter" || spec.Volumes[0].Secret.SecretName != "greet-executor-plugin.service-account-token" {
		t.Errorf("the agent pod is %+v", spec)
	}
}
