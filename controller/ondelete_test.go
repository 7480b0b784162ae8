package controller

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

const byExec = "tiphys.io/on-delete-mode: exec, tiphys.io/on-delete-target: work"

// setSecret creates or replaces the Secret that tidyTemplate uses.
func (w *world) setSecret(value string) {
	w.Helper()
	secrets := w.core.Secrets(w.namespace)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "key"}, Data: map[string][]byte{"k": []byte(value)}}
	_, err := secrets.Create(w.Context(), secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(w.Context(), secret, metav1.UpdateOptions{})
	}
	w.must(err)
}

// awaitClone waits until the one cloned Secret has the value, and returns its name.
func (w *world) awaitClone(value string) (name string) {
	w.Helper()
	w.await("a clone that holds "+strconv.Quote(value), func() bool {
		list, err := w.core.Secrets(w.namespace).List(w.Context(), metav1.ListOptions{LabelSelector: workflow.LabelDetached})
		w.must(err)
		if len(list.Items) != 1 {
			return false
		}
		name = list.Items[0].Name
		return string(list.Items[0].Data["k"]) == value
	})
	return name
}

func secretOf(pod corev1.Pod) string { return pod.Spec.Containers[0].EnvFrom[0].SecretRef.Name }

func TestCleanupSurvivesARestartAtEachStage(t *testing.T) {
	w := newWorld(t)
	all := []*instance{w.start()}
	// meanwhile changes the cluster while no controller runs.
	meanwhile := func(change func()) *instance {
		all[len(all)-1].stop()
		change()
		all = append(all, w.start())
		all[len(all)-1].reconcile("wf")
		return all[len(all)-1]
	}
	w.submit("wf", oneStep+tidyTemplate, onDelete)
	w.run()

	meanwhile(func() { w.remove("wf") })
	w.awaitCondition(workflow.ConditionCleanupPending, "running steps")
	w.awaitStop("wf")
	meanwhile(func() {})
	w.createdOnce(1, all...)

	meanwhile(func() { w.exit("wf", 143) })
	first := w.awaitTry(1)
	meanwhile(func() {})
	c := meanwhile(func() { w.exit(first.Name, 3) })
	w.awaitCondition(workflow.ConditionCleanupFailed, "exit code 3")
	w.awaitEvent("CleanupFailed", "try 1")
	c.awaitMetric("lifecycle_failures_total", "CleanupFailed", 1)

	c = meanwhile(func() {})
	second := w.awaitTry(2)
	c.inject("PUT workflows", afterFirst(unavailable))
	w.exit(second.Name, 0)
	w.await("the success to be stored", func() bool { return w.get("wf").Status.FindCondition(workflow.ConditionCleanupFailed) == nil })

	meanwhile(func() {})
	w.awaitGone()
	w.awaitDetached()
	w.createdOnce(3, all...)
}

func TestCleanupByExecRunsAgainAfterARestart(t *testing.T) {
	w := newWorld(t)
	begun := make(chan []string, 1)
	w.onExec(func(ctx context.Context, argv []string) (string, int) {
		begun <- argv
		<-ctx.Done()
		return "", 0
	})
	first := w.start()
	w.submit("wf", oneStep+tidyTemplate, onDelete, byExec)
	w.run()
	w.remove("wf")
	w.await("the command", func() bool { return len(begun) > 0 })
	if argv := <-begun; !slices.Equal(argv, []string{"tidy"}) {
		t.Errorf("ran %q", argv)
	}
	first.stop()
	w.checkUntouched()

	w.onExec(says("done"))
	second := w.start()
	w.obey("wf")
	w.awaitGone()
	w.awaitDetached()
	if execs := len(second.seen("POST exec")); execs != 1 {
		t.Errorf("the second controller ran %d commands", execs)
	}
	w.createdOnce(1, first, second)
}

func TestCloneFollowsItsOriginalAndOutlivesIt(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep+tidyTemplate, onDelete)
	w.drive("wf")
	w.awaitClone("") // a placeholder
	w.setSecret("first")
	w.awaitClone("first")
	w.setSecret("second")
	w.awaitClone("second")
	c.stop()
	w.setSecret("third")
	w.start()
	clone := w.awaitClone("third")

	w.must(w.core.Secrets(w.namespace).Delete(t.Context(), "key", metav1.DeleteOptions{}))
	w.remove("wf")
	pod := w.awaitTry(1)
	if w.awaitClone("third"); secretOf(pod) != clone {
		t.Errorf("the cleanup uses %q, want %q", secretOf(pod), clone)
	}
	w.exit(pod.Name, 0)
	w.awaitGone()
	w.awaitDetached()
}

func TestCleanupUsesTheOriginalsIfCloningIsRefused(t *testing.T) {
	w := newWorld(t)
	w.setSecret("value")
	c := w.prepare()
	for _, method := range []string{"LIST", "WATCH", "GET", "POST"} {
		c.inject(method+" secrets", refuse(apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no rights"))))
	}
	c.launch()
	w.submit("wf", oneStep+tidyTemplate, onDelete)
	w.drive("wf")
	w.awaitEvent("CloneFailed", "manifests/overlays/on-delete")

	w.remove("wf")
	pod := w.awaitTry(1)
	if secretOf(pod) != "key" {
		t.Errorf("the cleanup uses %q", secretOf(pod))
	}
	w.exit(pod.Name, 0)
	w.awaitGone()
	c.awaitMetric("lifecycle_failures_total", "CloneFailed", 1)
}

func TestNoPodOrFinalizerComesBeforeTheClones(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("POST secrets", unavailable)
	w.submit("wf", oneStep+tidyTemplate, onDelete)
	c.awaitCalls("POST secrets", 3)
	if writes := c.seen("PUT workflows", "POST pods"); len(writes) > 0 {
		t.Fatalf("made the writes %v", writes)
	}
	c.inject("POST secrets", nil)
	w.drive("wf")
	w.awaitDetached("secrets")
}

func TestCloneIsKeptUntilTheFirstWriteBringsTheAnnotation(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("PUT workflows", func(request *http.Request, send sender) (*http.Response, error) {
		if c.metric("queue_work_duration_seconds", "detached") < 2 { // the sweep and the refresh that a new clone brings on
			return unavailable(request, send)
		}
		return send()
	})
	w.submit("wf", oneStep+tidyTemplate+"\n  workflowMetadata: {annotations: {"+onDelete+"}}")
	w.drive("wf")
	if deletions := c.seen("DELETE secrets"); len(deletions) > 0 {
		t.Errorf("deleted %v", deletions)
	}
	w.awaitDetached("secrets")
}

func TestRemovingTheAnnotationUndoesAllThatWasPrepared(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("wf", oneStep+tidyTemplate, onDelete, byExec)
	w.awaitDetached("pods", "secrets")

	w.annotate(workflow.AnnotationOnDelete, "null")
	w.awaitDetached()
	w.await("the finalizer to go", func() bool { return len(w.get("wf").Finalizers) == 0 })
	if owner := metav1.GetControllerOf(w.rootPod()); owner == nil || owner.UID != w.get("wf").UID {
		t.Errorf("the target's owner is %v", owner)
	}
	w.checkUntouched()

	w.drive("wf")
	w.annotate(workflow.AnnotationOnDelete, `"tidy"`)
	w.awaitDetached("secrets")
	w.await("the finalizer to return", func() bool { return len(w.get("wf").Finalizers) == 1 })
}

func TestLaterTryReadsAConfigMapAfresh(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.submit("wf", oneStep+tidyTemplate+"\n    inputs: {parameters: [{name: p, valueFrom: {configMapKeyRef: {name: late, key: k}}}]}", onDelete)
	w.drive("wf")
	w.awaitPods("wf", 0)
	w.remove("wf")
	w.awaitCondition(workflow.ConditionCleanupFailed, `"late" does not exist`)

	_, err := w.core.ConfigMaps(w.namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "late", Labels: map[string]string{workflow.LabelConfigMapType: "Parameter"}},
		Data:       map[string]string{"k": "v"},
	}, metav1.CreateOptions{})
	w.must(err)
	w.exit(w.awaitPods("wf", 1)[0].Name, 0)
	w.awaitGone()
	w.awaitDetached()
}

func TestTimeoutAbandonsTheCleanup(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep+tidyTemplate, onDelete, "tiphys.io/on-delete-timeout: 2s")
	w.drive("wf")
	w.remove("wf")
	w.awaitGone()
	w.awaitEvent("CleanupAbandoned", workflow.AnnotationOnDeleteTimeout)
	c.awaitMetric("lifecycle_failures_total", "CleanupAbandoned", 1)
	w.awaitPods("wf", 0)
	w.awaitDetached()
}

// spoil makes the status of wf undecodable.
func (w *world) spoil() {
	w.Helper()
	_, err := w.core.RESTClient().Patch("application/merge-patch+json").AbsPath(w.path(), "wf").Body([]byte(`{"status":{"nodes":[1]}}`)).DoRaw(w.Context())
	w.must(err)
}

func TestForceNeedsNoReadableStatus(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep+tidyTemplate, onDelete)
	uid := w.drive("wf").UID
	w.spoil()
	w.remove("wf")
	c.awaitCalls("POST pods", 3) // the step, and two looks at the namespace
	w.contains(w.raw("wf"), `"finalizers":["`+workflow.OnDeleteFinalizer)

	w.annotate(workflow.AnnotationForceDelete, strconv.Quote(string(uid)))
	w.awaitGone()
	w.awaitDetached()
}

func TestNoWorkflowWedgesItsNamespace(t *testing.T) {
	t.Parallel()
	plane := clustertest.Start(t, controlplane.Options{})
	for name, before := range map[string]func(*world, *instance){
		"not yet deleted": func(*world, *instance) {},
		"with its cleanup under way": func(w *world, _ *instance) {
			w.remove("wf")
			w.awaitTry(1)
		},
		"with an annotation that makes no sense": func(w *world, _ *instance) {
			w.annotate(workflow.AnnotationOnDeleteMode, `"sideways"`)
			w.remove("wf")
			w.awaitCondition(workflow.ConditionCleanupFailed, "sideways")
		},
		"with an undecodable status": func(w *world, c *instance) {
			w.spoil()
			w.remove("wf")
			c.awaitCalls("POST pods", 2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := worldOn(t, plane)
			c := w.start()
			w.submit("wf", oneStep+tidyTemplate, onDelete)
			w.drive("wf")
			before(w, c)
			w.must(w.core.Namespaces().Delete(t.Context(), w.namespace, metav1.DeleteOptions{}))
			w.awaitGone()
			c.awaitLog("the namespace is being deleted")
			w.await("the namespace to go", func() bool {
				_, err := w.core.Namespaces().Get(t.Context(), w.namespace, metav1.GetOptions{})
				return apierrors.IsNotFound(err)
			})
		})
	}
}
