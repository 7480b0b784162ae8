package controller

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	chartsName   = "release-workflow-controller"
	chartsConfig = chartsName + "-configmap"
	noElection   = "{name: LEADER_ELECTION_DISABLE, value: 'true'}"
	// In a shared control plane, an Argo must keep to its test's namespace.
	confined = "--namespaced"
)

func withChartsConfig(o *Options) { o.ConfigMap = chartsConfig }

func besideArgo(w *world) *world {
	w.credentials = clustertest.WithDeployments(w.T, w.credentials)
	return w
}

// argoPodSpec is shaped like that of Argo's Helm chart.
func argoPodSpec(args, env string) string {
	return fmt.Sprintf(`{serviceAccountName: argo, containers: [{name: controller, image: "quay.io/argoproj/workflow-controller:v4.1.2",
  command: [workflow-controller], args: [--configmap, %s, %s], env: [%s]}]}`, chartsConfig, args, env)
}

func (w *world) deployments() string {
	return w.in("/apis/"+clustertest.DeploymentVersion, "deployments")
}

func (w *world) storeChartsConfig(config string) {
	w.Helper()
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: chartsConfig}, Data: map[string]string{"config": config}}
	_, err := w.core.ConfigMaps(w.namespace).Create(w.Context(), configMap, metav1.CreateOptions{})
	w.must(err)
}

func (w *world) installArgo(replicas int, config, args, env string) {
	w.Helper()
	w.storeChartsConfig(config)
	w.must(w.send(http.MethodPost, w.deployments(), fmt.Sprintf(`{apiVersion: %s, kind: Deployment, metadata: {name: %s},
  spec: {replicas: %d, selector: {matchLabels: {part: argo}}, template: {spec: %s}}}`,
		clustertest.DeploymentVersion, chartsName, replicas, argoPodSpec(args, env))))
}

func (w *world) scaleArgo(replicas int) {
	w.Helper()
	w.must(w.send(http.MethodPatch, w.deployments()+"/"+chartsName, fmt.Sprintf("spec: {replicas: %d}", replicas)))
}

// allowArgo lets the service account argo of the world's namespace update workflows, there or everywhere.
func (w *world) allowArgo(everywhere bool) {
	w.Helper()
	kind, path := "RoleBinding", w.in("/apis/rbac.authorization.k8s.io/v1", "rolebindings")
	if everywhere {
		kind, path = "ClusterRoleBinding", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
	}
	w.must(w.send(http.MethodPost, path, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {name: %s},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin},
  subjects: [{kind: ServiceAccount, name: argo, namespace: %[2]s}]}`, kind, w.namespace)))
	review := fmt.Sprintf(`{"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
  "user": "system:serviceaccount:%s:argo", "resourceAttributes": {"namespace": %[1]q, "verb": "update", "resource": "pods"}}}`, w.namespace)
	w.await("the binding to apply", func() bool {
		reply, err := w.core.RESTClient().Post().AbsPath("/apis/authorization.k8s.io/v1/subjectaccessreviews").
			SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body([]byte(review)).DoRaw(w.Context())
		w.must(err)
		return bytes.Contains(reply, []byte(`"allowed":true`))
	})
}

// runToError runs a controller, and returns a function that waits for the error with which it stops.
func (c *instance) runToError() func() string {
	result := make(chan error, 1)
	go func() { result <- c.Run(c.world.Context()) }()
	return func() string {
		c.world.Helper()
		c.world.await("the controller to stop", func() bool { return len(result) > 0 })
		return fmt.Sprint(<-result)
	}
}

func (c *instance) expectNoWrites() {
	c.world.Helper()
	isReview := func(write call) bool { return write.kind == "POST " }
	if writes := slices.DeleteFunc(c.writes(), isReview); len(writes) > 0 {
		c.world.Fatalf("made the writes %v", writes)
	}
}

func TestControllerWaitsUntilArgosLastPodHasGoneAndStopsWhenArgoReturns(t *testing.T) {
	for name, label := range map[string]string{"Argo's label": "app: workflow-controller", "other labels": ""} {
		t.Run(name, func(t *testing.T) {
			w := besideArgo(newWorld(t))
			w.installArgo(1, "workflowDefaults: {spec: {serviceAccountName: runner}}", confined, noElection)
			w.must(w.send(http.MethodPost, w.in("/api/v1", "pods"), `{apiVersion: v1, kind: Pod,
  metadata: {name: argo-0, labels: {part: argo, `+label+`}, finalizers: [example.com/slow]}, spec: `+argoPodSpec(confined, noElection)+`}`))
			w.submit("wf", oneStep)
			c := w.prepare(withElection, withChartsConfig)
			stopped := c.runToError()
			c.awaitLog("deployment " + w.namespace + "/" + chartsName)
			w.await("readiness", c.Ready)

			w.deletePod("argo-0")
			w.scaleArgo(0)
			c.awaitLog("argo:pod " + w.namespace + "/argo-0")
			c.expectNoWrites()

			w.patchPod("argo-0", `{"metadata":{"finalizers":null}}`)
			if account := w.awaitPods("wf", 1)[0].Spec.ServiceAccountName; account != "runner" {
				t.Errorf("the step runs as %q", account)
			}

			w.scaleArgo(1)
			w.contains(stopped(), "can act on the same workflows again", chartsName)
			if _, err := c.clients.core.Pods(w.namespace).List(t.Context(), metav1.ListOptions{}); err == nil {
				t.Error("it can still make calls")
			}
		})
	}
}

func TestArgoThatTakesTheLeaseIsWaitedForButDoesNotUnseatALeader(t *testing.T) {
	w := besideArgo(newWorld(t))
	w.installArgo(2, "parallelism: 9", confined, "")
	c := w.start(withElection, withChartsConfig)
	c.awaitLog("Waiting until Argo's controller")
	c.expectNoWrites()
	w.scaleArgo(0)
	c.awaitLog("Caches are filled")

	looks := len(c.seen("GET configmaps"))
	w.scaleArgo(2)
	c.awaitCalls("GET configmaps", looks+1)
	w.submit("wf", threeSteps)
	w.drive("wf")
}

func TestArgoForOtherWorkflowsIsNoObstacle(t *testing.T) {
	for name, test := range map[string]struct{ argos, args, ours string }{
		"we are a canary":         {argos: "parallelism: 9", args: confined, ours: "canary"},
		"its flags confine it":    {argos: "parallelism: 9", args: "--namespaced, --managed-namespace=elsewhere"},
		"its config map does":     {argos: "namespace: elsewhere"},
		"it has its own instance": {argos: "instanceID: blue", args: confined, ours: "green"},
	} {
		t.Run(name, func(t *testing.T) {
			w := besideArgo(newWorld(t))
			w.installArgo(1, test.argos, test.args, noElection)
			metadata := "{name: wf}"
			if test.ours != "" {
				w.configure(map[string]string{"instanceID": test.ours})
				metadata = "{name: wf, labels: {" + workflow.LabelInstanceID + ": " + test.ours + "}}"
			}
			w.start(withElection)
			w.add("Workflow", metadata, oneStep)
			w.drive("wf")
		})
	}
}

func TestControllerDoesNotStartUnconfiguredBesideArgosConfigMap(t *testing.T) {
	for name, install := range map[string]func(*world){
		"Argo runs":                  func(w *world) { w.installArgo(1, "parallelism: 9", confined, noElection) },
		"Argo is scaled down":        func(w *world) { w.installArgo(0, "parallelism: 9", confined, noElection) },
		"its Deployment was deleted": func(w *world) { w.storeChartsConfig("parallelism: 9") },
	} {
		t.Run(name, func(t *testing.T) {
			w := besideArgo(newWorld(t))
			install(w)
			w.submit("wf", oneStep)
			c := w.prepare(withElection)
			w.contains(c.runToError()(), "is missing or empty", "--configmap="+chartsConfig)
			c.expectNoWrites()

			w.configure(map[string]string{"config": "{}"})
			w.start(withElection)
		})
	}
}

func TestArgoInAnotherNamespaceCountsAsFarAsItsRightsReach(t *testing.T) {
	t.Parallel()
	plane := clustertest.Start(t, controlplane.Options{DisableGC: true})
	ours, argos, tenant, impostor := besideArgo(worldOn(t, plane)), worldOn(t, plane), worldOn(t, plane), worldOn(t, plane)
	everywhere := func(o *Options) { o.ManagedNamespace, o.LeaderElection = "", true }
	impostor.installArgo(1, "parallelism: 9", "", noElection)
	tenant.allowArgo(false)
	tenant.installArgo(1, "parallelism: 9", confined, noElection)
	argos.allowArgo(true)
	argos.installArgo(1, "parallelism: 9", "", "")
	ours.contains(ours.prepare(everywhere).runToError()(), "Argo's settings are in "+argos.namespace+"/"+chartsConfig)

	ours.configure(map[string]string{"parallelism": "9"})
	tenant.submit("wf", oneStep)
	c := ours.start(everywhere)
	c.awaitLog("deployment " + argos.namespace)
	c.expectNoWrites()

	argos.scaleArgo(0)
	impostor.submit("wf", oneStep)
	impostor.drive("wf")
	c.awaitLog("namespace " + tenant.namespace + " is left to Argo's controller")
	if phase := tenant.get("wf").Status.Phase; phase != "" {
		t.Errorf("the workflow that is Argo's is %s", phase)
	}
	tenant.scaleArgo(0)
	tenant.drive("wf")

	// Having led, it restarts with no configuration beside the Argo that it replaced.
	c.stop()
	ours.configure(nil)
	ours.start(everywhere).awaitLog("Caches are filled")
}
