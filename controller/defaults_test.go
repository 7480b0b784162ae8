package controller

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// setDefaults creates or replaces a ConfigMap of the namespace's defaults.
func (w *world) setDefaults(name, text string) {
	w.Helper()
	configMaps := w.core.ConfigMaps(w.namespace)
	configMap := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{workflow.LabelConfigMapType: workflow.ConfigMapOfDefaults}},
		Data:       map[string]string{"workflowDefaults": text},
	}
	_, err := configMaps.Create(w.Context(), configMap, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = configMaps.Update(w.Context(), configMap, metav1.UpdateOptions{})
	}
	w.must(err)
}

func (c *instance) awaitDefaultsError(want bool) {
	c.world.Helper()
	c.world.await("the cache to follow the defaults", func() bool {
		return (c.reconciler.Lookups.Defaults.Cached(c.world.namespace).Err != nil) == want
	})
}

func TestNamespaceDefaultsRankBetweenTheTemplateAndTheControllersAndCostNoCall(t *testing.T) {
	w := installedWorld(t)
	w.configure(map[string]string{"workflowDefaults": `
metadata: {labels: {a: controller, b: controller}}
spec: {nodeSelector: {a: controller, b: controller, c: controller, d: controller}}`})
	w.setDefaults("team", `
metadata: {labels: {b: team}}
spec: {nodeSelector: {b: team, c: team, d: team}}`)
	w.add(workflow.TemplateKind, "{name: base}", oneStep+"\n  nodeSelector: {c: template, d: template}")
	c := w.start()
	w.submit("first", oneStep)
	w.awaitPods("first", 1)
	lists := len(c.seen("LIST configmaps"))

	w.submit("wf", "\nspec: {workflowTemplateRef: {name: base}, nodeSelector: {d: own}}")
	w.contains(fmt.Sprint(w.awaitPods("wf", 1)[0].Spec.NodeSelector), "map[a:controller b:team c:template d:own]")
	w.contains(fmt.Sprint(w.get("wf").Labels), "a:controller b:team")
	if calls := append(c.seen("GET configmaps"), c.seen("LIST configmaps")[lists:]...); len(calls) > 0 {
		t.Errorf("made the calls %v", calls)
	}
}

func TestNamespaceDefaultsApplyAlthoughTheCacheIsBehind(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	resume := c.withhold("configmaps")
	w.setDefaults("team", "spec: {serviceAccountName: new}")
	for _, name := range []string{"first", "second"} {
		w.submit(name, oneStep)
		w.contains(w.awaitPods(name, 1)[0].Spec.ServiceAccountName, "new")
	}
	resume()
	w.setDefaults("team", "spec: [")
	c.awaitDefaultsError(true)
	w.submit("refused", oneStep)
	w.contains(w.ends("refused", workflow.Error).Status.Message, `ConfigMap "team"`, "yaml")

	defer c.withhold("configmaps")()
	w.setDefaults("team", "spec: {serviceAccountName: mended}")
	w.submit("third", oneStep)
	w.contains(w.awaitPods("third", 1)[0].Spec.ServiceAccountName, "mended")
}

func TestWorkflowsKeepTheirNamespaceDefaultsAcrossEditsAndRestarts(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"parallelism": "1"})
	w.setDefaults("team", "spec: {serviceAccountName: first}")
	c := w.start()
	w.submit("running", threeSteps)
	w.awaitPods("running", 1)
	w.submit("queued", oneStep)
	w.await("a place in the queue", func() bool { return w.get("queued").Status.Phase == workflow.Pending })

	w.setDefaults("team", "spec: {serviceAccountName: second}")
	w.setDefaults("another", "spec: {}")
	c.stop()
	c = w.start()
	w.submit("late", oneStep)
	w.contains(w.ends("late", workflow.Error).Status.Message, "has 2: another, team")
	w.drive("running")
	w.drive("queued")
	w.createdOnce(3, c)
	for _, call := range c.seen("POST pods") {
		w.contains(call.pod.Spec.ServiceAccountName, "first")
	}
}

func TestARetryThatLeavesNoNodeKeepsItsNamespaceDefaults(t *testing.T) {
	w := newWorld(t)
	w.setDefaults("team", "spec: {serviceAccountName: first}")
	c := w.start()
	w.submit("wf", "\nspec: {entrypoint: work, templates: [{name: work, container: {image: busybox, command: [work]}}]}")
	first := w.awaitPods("wf", 1)[0]
	w.exit(first.Name, 1)
	w.setDefaults("team", "spec: [")
	c.awaitDefaultsError(true)
	w.retryByHand()
	w.await("the new run", func() bool { return w.get("wf").Status.Phase != "" })
	if wf := w.get("wf"); wf.Status.Phase != workflow.Running || wf.Spec.ServiceAccountName != "first" {
		t.Errorf("the workflow is %s with the account %q: %s", wf.Status.Phase, wf.Spec.ServiceAccountName, wf.Status.Message)
	}
}

func TestNamespaceDefaultsAreAsRestrictedAsAuthors(t *testing.T) {
	w := newWorld(t)
	w.configure(map[string]string{"workflowRestrictions": "templateReferencing: Secure"})
	w.add(workflow.TemplateKind, "{name: base}", threeSteps)
	w.setDefaults("team", "spec: {ttlStrategy: {secondsAfterFailure: 600}}")
	c := w.start()
	spec := basedOn("base", false)
	w.submit("wf", spec)
	w.awaitPods("wf", 1)

	w.setDefaults("team", "spec: {serviceAccountName: other, templates: [{name: work, sidecars: [{name: extra, image: busybox}]}]}")
	c.awaitDefaultsError(true)
	w.submit("refused", spec)
	w.contains(w.ends("refused", workflow.Error).Status.Message, `ConfigMap "team"`, "may not set serviceAccountName, templates")
	if w.drive("wf").EffectiveSpec().TTLStrategy == nil {
		t.Error("the workflow lacks the TTL that the namespace may set")
	}
}

func TestCronFollowsItsNamespacesDefaults(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.scheduleOverdue(`workflowSpec: {templates: [{name: main, suspend: {duration: "0"}}]}`)
	w.awaitCronCondition("entrypoint")
	w.setDefaults("team", "spec: {entrypont: main}")
	w.awaitCronCondition(`ConfigMap "team"`)
	w.setDefaults("team", "spec: {entrypoint: main}")
	w.awaitCronCounts(0, 8, 0)
}
