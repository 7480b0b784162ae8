package controller

import (
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestUnusableConfigMapStopsTheStart(t *testing.T) {
	for key, value := range map[string]string{"persistence": "archive: true", "synchronization": "controllerName: a", "parallelism": "many"} {
		t.Run(key, func(t *testing.T) {
			w := newWorld(t)
			w.configure(map[string]string{key: value})
			c := w.prepare(withElection)
			if err := c.Run(t.Context()); err == nil || !strings.Contains(err.Error(), key) {
				t.Errorf("Run returned %v", err)
			}
			if writes := c.writes(); len(writes) > 0 {
				t.Errorf("made the writes %v", writes)
			}
		})
	}
}

func TestWaivedKeyIsOnlyWarnedOf(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"persistence": "archive: true"})
	c := w.start(func(o *Options) { o.WaivedConfigKeys = []string{"persistence"} })
	c.awaitLog("--waive-config-keys names it")
}

func TestEditThatCannotApplyIsToldOfUntilItIsMended(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"parallelism": "3"})
	c := w.start()
	inForce := func(parallelism, stale int) {
		t.Helper()
		w.await("the configuration", func() bool {
			return c.settings.Get().Parallelism == parallelism && c.metric("config_stale", "") == stale
		})
	}
	w.configure(map[string]string{"parallelism": "4", "persistence": "archive: true"})
	w.awaitEvent("ConfigRejected", "persistence")
	inForce(3, 1)

	w.configure(map[string]string{"parallelism": "5", "instanceID": "other"})
	w.awaitEvent("ConfigNeedsRestart", "instanceID")
	inForce(5, 1)
	w.submit("wf", oneStep)
	w.drive("wf")

	w.configure(map[string]string{"parallelism": "6"})
	inForce(6, 0)
}

func TestCanaryLeavesOtherInstancesAlone(t *testing.T) {
	w := newWorld(t)
	usual := w.start(withElection)
	w.submit("usual", oneStep)
	w.awaitPods("usual", 1)
	usual.stop()
	w.exit("usual", 0)

	w.configure(map[string]string{"instanceID": "canary"})
	canary := w.start(withElection)
	w.add("Workflow", "{name: other, labels: {workflows.argoproj.io/controller-instanceid: third}}", oneStep)
	w.add("Workflow", "{name: mine, labels: {workflows.argoproj.io/controller-instanceid: canary}}", oneStep)
	w.drive("mine")
	canary.awaitCachedPods(0)
	canary.awaitIdle("workflow")
	canary.awaitIdle("pod_cleanup")
	for _, call := range canary.seen("GET", "POST", "PUT", "PATCH", "DELETE") {
		if call.name == "usual" || call.name == "other" || call.name == "workflow-controller" {
			t.Errorf("the canary called %s %s", call.kind, call.name)
		}
	}
	if w.get("usual").Status.Phase != workflow.Running || w.get("other").Status.Phase != "" || !held(w.podsOf("usual")[0]) {
		t.Error("another instance's workflow or pod has changed")
	}
	_, err := canary.clients.leases.Leases(w.namespace).Get(t.Context(), "workflow-controller-canary", metav1.GetOptions{})
	w.must(err)
}

func TestNothingIsDoneWhileArgoHoldsTheLease(t *testing.T) {
	w := newWorld(t)
	c := w.prepare(withElection)
	leases := c.clients.leases.Leases(w.namespace)
	lease, err := leases.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "workflow-controller"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("argo-0"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{})
	w.must(err)
	w.submit("wf", oneStep)
	c.launch()
	c.awaitCalls("GET leases", 3)
	if calls := c.seen("PUT", "POST pods", "WATCH workflows", "LIST workflows"); len(calls) > 0 || !c.Ready() {
		t.Errorf("ready: %t, calls: %v", c.Ready(), calls)
	}

	// Argo never gives its lease up. It lets it run out.
	lease.Spec.LeaseDurationSeconds, lease.Spec.RenewTime = new(int32(1)), new(metav1.NowMicro())
	_, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
	w.must(err)
	w.drive("wf")
}

func TestRateLimitHoldsPodsBackUntilItIsLifted(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"resourceRateLimit": "{limit: 0.001, burst: 2}"})
	c := w.start()
	w.submit("wf", loopOf(5))
	w.awaitPods("wf", 2)
	c.reconcile("wf")
	w.createdOnce(2, c)

	w.configure(nil)
	w.awaitPods("wf", 5)
}

func TestInitialDelayLeavesANewWorkflowAlone(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"initialDelay": "2s"})
	w.start()
	w.submit("wf", oneStep)
	wf := w.drive("wf")
	if waited := wf.Status.StartedAt.Sub(wf.CreationTimestamp.Time); waited.Seconds() < 2 {
		t.Errorf("started after %s", waited)
	}
}

func TestDefaultsAreStoredAndReachThePod(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{
		"workflowDefaults": "{metadata: {labels: {team: data}, annotations: {note: kept}}, spec: {nodeSelector: {pool: batch}}}",
		"mainContainer":    "env: [{name: REGION, value: north}]",
	})
	w.start()
	w.submit("wf", oneStep+"\n  novel: in-spec")
	pod := w.awaitPods("wf", 1)[0]
	w.contains(pod.Spec.String(), "pool: batch", "north")
	w.contains(w.raw("wf"), `"team":"data"`, `"note":"kept"`, `"nodeSelector":{"pool":"batch"}`, "in-spec")
}

func TestRestrictionsRefuseAWorkflowWithoutATemplate(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"workflowRestrictions": "templateReferencing: Strict"})
	w.start()
	w.submit("wf", oneStep)
	w.await("the refusal", func() bool { return w.get("wf").Status.Phase.Unsuccessful() })
	w.contains(w.get("wf").Status.Message, "workflowTemplateRef")
}
