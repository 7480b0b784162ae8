package controller

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/controller/internal/createguard"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	argosImage = "example.com/argoproj/workflow-controller:v4.1.2"
	// mirroredImage is Tiphys's, under a name that does not say so.
	mirroredImage = "example.com:5000/mirror/workflow-controller:next"
)

// chartWorld gives its controllers the role of Argo's chart, and its config map.
func chartWorld(t *testing.T) *world {
	w := newWorld(t)
	w.credentials = clustertest.ArgoChartAccount(t, w.plane.Config(), w.namespace, "argo")
	w.storeChartsConfig("nodeEvents: {enabled: true}")
	return w
}

// addControllerPod adds a pod of the chart's Deployment.
func (w *world) addControllerPod(name, image string) *corev1.Pod {
	w.Helper()
	w.must(w.send(http.MethodPost, w.in("/api/v1", "pods"), fmt.Sprintf(`{apiVersion: v1, kind: Pod,
  metadata: {name: %s, labels: {app: renamed, pod-template-hash: h}, annotations: {mesh: inject}},
  spec: {serviceAccountName: argo, containers: [
    {name: controller, image: %q, command: [workflow-controller], args: [--configmap, %s], env: [%s]}]}}`,
		name, image, chartsConfig, noElection)))
	pod, err := w.pods.Get(w.Context(), name, metav1.GetOptions{})
	w.must(err)
	return pod
}

func inPod(pod *corev1.Pod) func(*Options) {
	return func(o *Options) { o.Pod, o.ConfigMap = pod, chartsConfig }
}

func TestInArgosDeploymentOnlyArgosPodsAreWaitedFor(t *testing.T) {
	w := chartWorld(t)
	w.addControllerPod("old", argosImage)
	w.addControllerPod("peer", mirroredImage)
	w.submit("wf", threeSteps)
	c := w.start(inPod(w.addControllerPod("new", mirroredImage)))
	c.awaitLog("argo:pod " + w.namespace + "/old]")
	c.expectNoWrites()

	w.deletePod("old")
	w.drive("wf")
	if !w.exists(w.in("/apis/coordination.k8s.io/v1", "leases/workflow-controller")) {
		t.Error("with the election turned off it has taken no lease, so two replicas of Argo's could act beside it")
	}
}

func TestChartsRoleSufficesForLargeOutputsAndClaims(t *testing.T) {
	w := chartWorld(t)
	c := w.start(inPod(w.addControllerPod("new", mirroredImage)))
	c.awaitLog("right:get pods/log")
	if !c.createGuard.Unrecorded {
		t.Errorf("it counts on ConfigMap %s, which no leader may write", createguard.ConfigMap)
	}
	w.submit("wf", oneStep+bigOutput+withClaim)
	pod := w.awaitPods("wf", 1)[0]
	claim := w.in("/api/v1", "persistentvolumeclaims/wf-data")
	w.must(w.send(http.MethodPatch, claim, "metadata: {finalizers: [kubernetes.io/pvc-protection]}"))
	value, _ := w.endWithCourier(pod)
	if got := *w.ends("wf", workflow.Succeeded).Status.Nodes["wf"].Outputs.Parameters[0].Value; string(got) != value {
		t.Errorf("got %d bytes that are not the %d reported", len(got), len(value))
	}
	w.await("the claim to go", func() bool { return !w.exists(claim) })
}

// endWithCourier ends a step with a large output, whose courier runs on and answers commands.
func (w *world) endWithCourier(pod corev1.Pod) (value string, dismissed *atomic.Bool) {
	w.Helper()
	value, message, log := w.largeReport(pod)
	dismissed = &atomic.Bool{}
	w.onExec(func(_ context.Context, argv []string) (string, int) {
		if slices.Contains(argv, "--print") {
			return log, 0
		}
		dismissed.Store(true)
		return "", 0
	})
	w.patchPod(pod.Name, `{"spec":{"nodeName":"node-1"}}`)
	w.patchPod(pod.Name, `{"status":{"phase":"Running","containerStatuses":[{"name":"main","state":{"terminated":{"message":`+message+`}}},
		{"name":"tiphys-report","state":{"running":{}}}]}}`, "status")
	return value, dismissed
}

// leavesPod stops a controller, and returns the pod that it leaves, which must be the only such pod.
func (c *instance) leavesPod() *corev1.Pod {
	w := c.world
	w.Helper()
	c.stop()
	w.deletePod(c.options.Pod.Name)
	left, err := w.pods.List(w.Context(), metav1.ListOptions{LabelSelector: "app=tiphys-hand-back,!pod-template-hash"})
	w.must(err)
	if len(left.Items) != 1 {
		w.Fatalf("it left %d pods", len(left.Items))
	}
	return &left.Items[0]
}

// leaveAndHandBack stops a controller, and runs the pod that it leaves. It also returns whether that pod has gone.
func (c *instance) leaveAndHandBack() (successor *instance, gone func() bool) {
	w := c.world
	w.Helper()
	pod := c.leavesPod()
	successor = w.prepare(inPod(pod))
	ended := make(chan error, 1)
	go func() { ended <- successor.HandBack(w.Context()) }()
	w.Cleanup(func() { w.must(<-ended) })
	return successor, func() bool { return !w.exists(w.in("/api/v1", "pods/"+pod.Name)) }
}

func TestAfterARollbackArgoGetsTheOutputsOfRunningSteps(t *testing.T) {
	w := chartWorld(t)
	c := w.start(inPod(w.addControllerPod("new", mirroredImage)))
	for _, name := range []string{"wf", "lost", "silent"} {
		w.submit(name, oneStep+bigOutput)
		w.awaitPods(name, 1)
	}
	w.submit("plain", oneStep+"\n  synchronization: {mutexes: [{name: door}]}")
	w.awaitPods("plain", 1)
	w.contains(fmt.Sprint(w.get("plain").Finalizers), workflow.ShutdownFinalizer)
	// Argo gives this to a node that it makes, such as one that waits for a lock.
	w.patch("wf", `{"status":{"nodes":{"wf":{"taskResultSynced":true}}}}`)
	w.submit("early", oneStep)
	w.awaitPods("early", 1)
	c.stop()
	w.patch("early", `{"metadata":{"finalizers":["`+workflow.ArchiveFinalizer+`"]}}`)
	w.exit("early", 0) // and Argo is done with it before the hand-back has started
	w.patchPod("early", `{"metadata":{"labels":{"`+workflow.LabelCompleted+`":"true"}}}`)
	_, gone := c.leaveAndHandBack()
	node := func(name string) *workflow.Node { return w.get(name).Status.Nodes[name] }
	awaited := func(name string) bool { return !ptr.Deref(node(name).TaskResultSynced, true) }
	if !awaited("wf") || awaited("plain") {
		t.Fatalf("Argo would wait for the step with outputs: %t, and for the one with none: %t", awaited("wf"), awaited("plain"))
	}

	w.addControllerPod("old", argosImage)
	w.awaitRelease()
	w.await("the release of the pod that Argo has labelled", func() bool { return !held(w.podsOf("early")[0]) })
	w.await("the workflows' finalizers to go", func() bool { return len(w.get("plain").Finalizers)+len(w.get("early").Finalizers) == 0 })
	for key := range w.rootPod().Annotations {
		if strings.HasPrefix(key, workflow.AnnotationKillCommand) {
			t.Errorf("by %s Argo would dismiss the courier before it is read", key)
		}
	}
	value, dismissed := w.endWithCourier(*w.rootPod())
	w.await("the courier's dismissal", dismissed.Load)
	if got := node("wf"); awaited("wf") || got.Phase.Settled() || string(*got.Outputs.Parameters[0].Value) != value {
		t.Errorf("the node is %.300v", got)
	}
	w.exit("wf", 0)

	w.deletePod("lost")
	w.await("Argo to be told not to wait for a deleted pod", func() bool { return !awaited("lost") })
	w.exit("silent", 0)
	w.await("the step with no report to be an error", func() bool { return node("silent").Phase == workflow.Error && !awaited("silent") })

	// Argo cannot signal the pod of a step that it ends.
	w.patchPod("plain", `{"spec":{"nodeName":"node-1"}}`)
	w.patch("plain", `{"status":{"nodes":{"plain":{"phase":"Failed"}}}}`)
	w.await("the pod to be stopped", func() bool { return w.podsOf("plain")[0].Spec.ActiveDeadlineSeconds != nil })
	if gone() {
		t.Error("the hand-back has ended while a pod runs")
	}
	w.exit("plain", 143)
	w.await("the hand-back to end", gone)
}

func TestARollbackRepeatsNoRequest(t *testing.T) {
	w := chartWorld(t)
	s, c := w.newService(), w.start(inPod(w.addControllerPod("new", mirroredImage)))
	w.submit("wf", s.requests(2, "slow", "later"))
	w.runAgent(w.awaitAgentPod(""))
	w.awaitRequests(s, 2)
	stopped := make(chan struct{})
	go func() { c.stop(); close(stopped) }()
	w.await("the drain", func() bool { return !c.agents.Facts(w.key("wf"), w.get("wf").UID).Connected })
	s.open()
	<-stopped
	if wf := w.get("wf"); len(httpNodes(wf, workflow.Succeeded)) != 2 || len(httpNodes(wf, workflow.Pending)) != 2 {
		t.Fatalf("want the answers stored, and the later steps left to the next controller: %s", w.raw("wf"))
	}
	w.awaitRequests(s, 2)

	// This one stands for a request that has outlasted the drain.
	id := httpNodes(w.get("wf"), workflow.Pending)[0].ID
	w.patch("wf", `{"status":{"nodes":{"`+id+`":{"phase":"Running"}}}}`)
	c.leaveAndHandBack()
	w.addControllerPod("old", argosImage)
	w.awaitNodeMessage("wf", "the request may have been sent")
}

func TestAfterAnUpgradeNothingIsHandedBack(t *testing.T) {
	w := chartWorld(t)
	c := w.start(inPod(w.addControllerPod("first", mirroredImage)))
	w.submit("wf", oneStep+bigOutput)
	w.awaitPods("wf", 1)
	successor, gone := c.leaveAndHandBack()
	upgraded := w.addControllerPod("second", mirroredImage+"-but-one")
	successor.awaitCalls("GET leases", len(successor.seen("GET leases"))+3)
	w.start(inPod(upgraded))
	w.await("the hand-back to end", gone)
	if !held(*w.rootPod()) {
		t.Error("the pod has lost its finalizer")
	}
	value, _ := w.endWithCourier(*w.rootPod())
	if got := w.ends("wf", workflow.Succeeded).Status.Nodes["wf"]; string(*got.Outputs.Parameters[0].Value) != value || got.TaskResultSynced != nil {
		t.Errorf("the node is %.300v", got)
	}
}

func TestHandBackWaitsForAReportThatIsNotThereYet(t *testing.T) {
	w := chartWorld(t)
	clustertest.Grant(t, w.plane.Config(), w.namespace, "argo",
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods/log"}, Verbs: []string{"get"}})
	c := w.start(inPod(w.addControllerPod("new", mirroredImage)))
	w.submit("wf", oneStep+bigOutput)
	pod := w.awaitPods("wf", 1)[0]
	successor, _ := c.leaveAndHandBack()
	// Argo's image is in the same repository, so it counts only once it has run for a while.
	w.addControllerPod("old", mirroredImage+"-argo")
	w.patchPod("old", `{"status":{"phase":"Running"}}`, "status")
	w.setLog("")
	w.endWithCourier(pod)
	successor.awaitLog("still being written")

	containers.logs.Delete(w.namespace)
	value, log := w.reportInLog(pod)
	successor.awaitLog("the kubelet cannot be reached")
	w.setLog(log)
	w.await("the outputs", func() bool { return ptr.Deref(w.get("wf").Status.Nodes["wf"].TaskResultSynced, true) })
	if got := w.get("wf").Status.Nodes["wf"]; got.Phase.Settled() || string(*got.Outputs.Parameters[0].Value) != value {
		t.Errorf("the node is %.300v", got)
	}
}

func TestThePodThatIsLeftCanRunBesideTheReplicasAndDoesNotPileUp(t *testing.T) {
	w := chartWorld(t)
	c := w.start(inPod(w.addControllerPod("first", mirroredImage)))
	w.submit("wf", oneStep)
	w.awaitPods("wf", 1)
	c.leavesPod() // and that never runs

	w.addControllerPod("second", mirroredImage)
	own, err := w.pods.Patch(w.Context(), "second", types.MergePatchType, []byte(`{"metadata":{"annotations":{"address":"10.0.0.1"}}}`),
		metav1.PatchOptions{FieldManager: "network"})
	w.must(err)
	own.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "renamed"}}},
		},
	}}
	c = w.start(inPod(own))
	c.awaitLog("Caches are filled")
	left := c.leavesPod()
	if affinity := left.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		t.Error("it cannot be scheduled on a Node that has a replica")
	}
	if left.Annotations["address"] != "" || left.Annotations["mesh"] != "inject" {
		t.Errorf("want the annotations of the template, and not those that the pod got later: %v", left.Annotations)
	}
}

func TestArtifactGCCanBeTurnedOff(t *testing.T) {
	for _, off := range []bool{false, true} {
		t.Run(fmt.Sprint(off), func(t *testing.T) {
			w := newWorld(t)
			w.start(func(o *Options) { o.NoArtifactGC = off })
			w.submit("wf", oneStep+`
    outputs: {artifacts: [{name: a, path: /a, s3: {endpoint: "127.0.0.1:1", bucket: b, key: k}}]}
  artifactGC: {strategy: OnWorkflowDeletion}`)
			w.awaitPods("wf", 1)
			if finalizers := w.get("wf").Finalizers; slices.Contains(finalizers, workflow.ArtifactGCFinalizer) == off {
				t.Errorf("the finalizers are %q", finalizers)
			}
		})
	}
}
