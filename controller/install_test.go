package controller

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/controller/internal/events"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

const argoAPI = "/apis/argoproj.io/v1alpha1"

// installedWorld gives its controllers the rights of the namespaced overlay, and no more.
func installedWorld(t *testing.T) *world {
	w := newWorld(t)
	var rules []rbacv1.PolicyRule
	for _, file := range []string{"rbac-own-namespace.yaml", "rbac-workflows.yaml"} {
		manifest, err := os.ReadFile("../manifests/base/" + file)
		w.must(err)
		for document := range bytes.SplitSeq(manifest, []byte("\n---\n")) {
			var role rbacv1.Role
			w.must(yaml.Unmarshal(document, &role))
			rules = append(rules, role.Rules...)
		}
	}
	const account = "controller"
	_, err := w.core.ServiceAccounts(w.namespace).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: account}}, metav1.CreateOptions{})
	w.must(err)
	clustertest.Grant(t, w.plane.Config(), w.namespace, account, rules...)
	w.credentials = clustertest.Account(t, w.plane.Config(), w.namespace, account)
	return w
}

// in returns the path of a resource of the world's namespace.
func (w *world) in(api, resource string) string {
	return api + "/namespaces/" + w.namespace + "/" + resource
}

// send makes a request whose body is given as YAML.
func (w *world) send(method, path, manifest string) error {
	body, err := yaml.YAMLToJSON([]byte(manifest))
	if err != nil {
		return err
	}
	contentType := "application/json"
	if method == http.MethodPatch {
		contentType = "application/merge-patch+json"
	}
	return w.core.RESTClient().Verb(method).AbsPath(path).SetHeader("Content-Type", contentType).Body(body).Do(w.Context()).Error()
}

func (w *world) exists(path string) bool {
	w.Helper()
	err := w.core.RESTClient().Get().AbsPath(path).Do(w.Context()).Error()
	if !apierrors.IsNotFound(err) {
		w.must(err)
	}
	return err == nil
}

// add creates an object of one of Argo's namespaced kinds.
func (w *world) add(kind, metadata, body string) {
	w.Helper()
	w.must(w.send(http.MethodPost, w.in(argoAPI, strings.ToLower(kind)+"s"), "apiVersion: argoproj.io/v1alpha1\nkind: "+kind+"\nmetadata: "+metadata+body))
}

// scrape returns what /metrics would serve.
func (c *instance) scrape() string {
	c.world.Helper()
	reply := httptest.NewRecorder()
	promhttp.HandlerFor(c.registry, promhttp.HandlerOpts{}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if reply.Code != http.StatusOK {
		c.world.Fatalf("/metrics answered %d: %s", reply.Code, reply.Body)
	}
	return reply.Body.String()
}

func (c *instance) awaitSeries(lines ...string) {
	c.world.Helper()
	for _, line := range lines {
		c.world.await("the series "+line, func() bool { return strings.Contains(c.scrape(), "\n"+line) })
	}
}

func TestTheInstalledRightsSufficeToLeadAndRun(t *testing.T) {
	w := installedWorld(t)
	w.configure(map[string]string{"instanceID": "canary"})
	c := w.start(withElection)
	w.add("Workflow", "{name: wf, labels: {workflows.argoproj.io/controller-instanceid: canary}}", threeSteps)
	w.drive("wf")
	w.awaitEvent("WorkflowSucceeded", "")
	for _, call := range c.seen("GET", "POST", "PUT", "PATCH", "DELETE") {
		if call.code == http.StatusForbidden && !strings.HasSuffix(call.kind, "leases") { // a new role takes a moment to apply
			t.Errorf("was forbidden %s %s", call.kind, call.name)
		}
	}
}

func TestEventForANamespaceThatHasGoneIsNoError(t *testing.T) {
	w := newWorld(t)
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: "gone", Name: "wf.1"}, InvolvedObject: corev1.ObjectReference{Namespace: "gone", Name: "wf"},
	}
	api := &corev1client.EventSinkImpl{Interface: w.core.Events("")}
	if _, err := api.Create(event); err == nil {
		t.Fatal("the API server took the event")
	}
	_, err := (&events.Sink{EventSink: api}).Create(event)
	w.must(err)
}

func TestWhatAnotherInstanceHasDetachedIsLeftToIt(t *testing.T) {
	w := newWorld(t)
	budgets := w.in("/apis/policy/v1", "poddisruptionbudgets")
	for name, instance := range map[string]string{"ours": "", "theirs": workflow.LabelInstanceID + ": other"} {
		w.add("Workflow", "{name: "+name+", labels: {"+workflow.LabelCompleted+": 'true', "+instance+"}}", oneStep)
		w.must(w.send(http.MethodPost, budgets, fmt.Sprintf(
			"{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s, labels: {%s: %[1]s, %[3]s: %q, %s: %s}}, spec: {minAvailable: 1}}",
			name, workflow.LabelWorkflow, workflow.LabelWorkflowUID, w.get(name).UID, workflow.LabelDetached, workflow.DetachedForShutdown)))
	}
	c := w.start()
	c.awaitCalls("GET workflows", 2)
	c.awaitIdle("detached")
	if w.exists(budgets+"/ours") || !w.exists(budgets+"/theirs") {
		t.Errorf("made the writes %v, want ours deleted and theirs kept", c.writes())
	}
}
