package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

const quickSpec = `
  templates:
  - {name: main, container: {image: busybox, command: ["true"]}}`

var cleansUp = annotations{workflow.AnnotationOnDelete: "cleanup"}

// cleanup returns a template that runs a script, with $TOKEN from a Secret and $CONF/region from a ConfigMap.
func (h *harness) cleanup(script string) string {
	return `
  - name: cleanup
    volumes: [{name: conf, configMap: {name: settings}}]
    container:
      image: busybox
      command: [sh, -ec, ` + h.quote(script) + `]
      env:
      - {name: TOKEN, valueFrom: {secretKeyRef: {name: access, key: token}}}
      - {name: CONF, value: /mnt/conf}
      volumeMounts: [{name: conf, mountPath: /mnt/conf}]`
}

// submitWithOriginals creates what cleanup uses and then the workflow, and waits for the clones.
func (h *harness) submitWithOriginals(spec string) {
	h.Helper()
	_, err := h.kube.CoreV1().Secrets(h.namespace).Create(h.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "access"}, Data: map[string][]byte{"token": []byte("fleece")},
	}, metav1.CreateOptions{})
	h.must(err)
	_, err = h.kube.CoreV1().ConfigMaps(h.namespace).Create(h.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "settings"}, Data: map[string]string{"region": "colchis"},
	}, metav1.CreateOptions{})
	h.must(err)
	h.submitAnnotated(cleansUp, spec)
	h.awaitClones(1)
}

func (h *harness) deleteOriginals() {
	h.Helper()
	h.must(h.kube.CoreV1().Secrets(h.namespace).Delete(h.Context(), "access", metav1.DeleteOptions{}))
	h.must(h.kube.CoreV1().ConfigMaps(h.namespace).Delete(h.Context(), "settings", metav1.DeleteOptions{}))
}

func TestCleanupOutlivesItsSecretAndConfigMap(t *testing.T) {
	for _, cascade := range []metav1.DeletionPropagation{background, foreground} {
		for phase, last := range map[workflow.Phase]string{workflow.Running: idle, workflow.Succeeded: `{image: busybox, command: ["true"]}`} {
			t.Run(fmt.Sprint(cascade, "/", phase), func(t *testing.T) {
				h := start(t)
				h.submitWithOriginals(`
  arguments: {parameters: [{name: ship, value: argo}]}
  templates:
  - {name: main, steps: [[{name: take, template: take}], [{name: last, template: last}]]}
  - {name: last, container: ` + last + `}
  - name: take
    outputs: {parameters: [{name: id, globalName: berth, valueFrom: {path: /mnt/work/id}}]}` + h.worker(`printf 42 > "$WORK/id"`) +
					h.cleanup(`test "$TOKEN {{workflow.parameters.ship}} {{workflow.outputs.parameters.berth}}" = "fleece argo 42"; grep -x colchis "$CONF/region"`))
				if phase == workflow.Running {
					h.awaitLine("[1].last", "idling")
				} else {
					h.awaitEnd(phase)
				}

				h.deleteOriginals()
				h.awaitCleanedUp(h.remove(h.current(), cascade))
			})
		}
	}
}

func TestCleanupSeesTheLastValueOfItsSecret(t *testing.T) {
	h := start(t)
	h.submitWithOriginals(quickSpec + h.cleanup(`test "$TOKEN" = rotated`))
	wf := h.awaitEnd(workflow.Succeeded)

	_, err := h.kube.CoreV1().Secrets(h.namespace).Update(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "access"}, Data: map[string][]byte{"token": []byte("rotated")},
	}, metav1.UpdateOptions{})
	h.must(err)
	h.eventually("the clone follows", func() bool {
		secrets, _ := h.clones()
		return len(secrets) == 1 && string(secrets[0].Data["token"]) == "rotated"
	})
	h.deleteOriginals()
	h.awaitCleanedUp(h.remove(wf, background))
}

func TestRemovingTheAnnotationUndoesThePreparation(t *testing.T) {
	h := start(t)
	h.submitWithOriginals(quickSpec + h.cleanup("true"))
	h.awaitEnd(workflow.Succeeded)
	equal(h, "the finalizers", fmt.Sprint(h.awaitRecord().Finalizers), "[tiphys.io/on-delete]")

	h.annotate(workflow.AnnotationOnDelete, "")
	h.awaitState("the finalizer is gone", func(wf *workflow.Workflow) bool { return len(wf.Finalizers) == 0 })
	h.awaitClones(0)
	_, err := h.kube.CoreV1().Secrets(h.namespace).Get(t.Context(), "access", metav1.GetOptions{})
	h.must(err)
}

// failCleanup returns a deleted workflow whose cleanup has failed, and always will.
func (h *harness) failCleanup() *workflow.Workflow {
	h.Helper()
	h.submitWithOriginals(quickSpec + h.cleanup("exit 7"))
	h.remove(h.awaitEnd(workflow.Succeeded), background)
	return h.awaitCondition(workflow.ConditionCleanupFailed, "exit code 7")
}

func TestFailingCleanupIsRetriedUntilItsTimeout(t *testing.T) {
	h := start(t)
	h.failCleanup()
	h.awaitEvent("CleanupFailed", "exit code 7")
	wf := h.awaitState("the cleanup is tried again", func(wf *workflow.Workflow) bool {
		return find(wf, ".onDelete:2") != nil || find(wf, ".onDelete:3") != nil
	})

	h.annotate(workflow.AnnotationOnDeleteTimeout, "1s")
	h.contains("the last conditions", conditions(h.awaitGone(wf)), "CleanupAbandoned")
	h.awaitEvent("CleanupAbandoned", "")
	h.awaitNothingLeft()
}

func TestWaysOutOfAFailingCleanupLeaveNothingBehind(t *testing.T) {
	for way, take := range map[string]func(*harness, types.UID){
		"force":                   func(h *harness, uid types.UID) { h.annotate(workflow.AnnotationForceDelete, string(uid)) },
		"removing the annotation": func(h *harness, _ types.UID) { h.annotate(workflow.AnnotationOnDelete, "") },
		"stripping the finalizer": func(h *harness, _ types.UID) { h.patch(`{"metadata": {"finalizers": null}}`) },
	} {
		t.Run(way, func(t *testing.T) {
			h := start(t)
			wf := h.failCleanup()
			take(h, wf.UID)
			h.awaitGone(wf)
			h.awaitNothingLeft()
		})
	}
}

var cleansUpByExec = annotations{
	workflow.AnnotationOnDelete:       "cleanup",
	workflow.AnnotationOnDeleteMode:   workflow.OnDeleteByExec,
	workflow.AnnotationOnDeleteTarget: "main",
	// This is what a resubmitted copy of a forced workflow carries.
	workflow.AnnotationForceDelete: "the-uid-of-another",
}

func TestCleanupByExecRunsInTheLivePod(t *testing.T) {
	for _, cascade := range []metav1.DeletionPropagation{background, foreground} {
		t.Run(string(cascade), func(t *testing.T) {
			h := start(t)
			h.submitAnnotated(cleansUpByExec, `
  templates:
  - {name: cleanup, script: {image: busybox, command: [sh], source: 'grep -x lease-42 "$WORK/held"'}}
  - name: main`+h.worker(`trap "exit 143" TERM; echo lease-42 > "$WORK/held"; echo holding; sleep 600 & wait`))
			h.awaitCleanedUp(h.remove(h.awaitLine("", "holding"), cascade))
		})
	}
}

func TestCleanupByExecStartsAPodIfNoneRuns(t *testing.T) {
	h := start(t)
	h.submitAnnotated(cleansUpByExec, `
  templates:
  - {name: cleanup, container: {image: busybox, command: [sh, -ec, 'test -d "$WORK"; test ! -e "$WORK/done"']}}
  - name: main`+h.worker(`: > "$WORK/done"`))
	h.awaitCleanedUp(h.remove(h.awaitEnd(workflow.Succeeded), background))
}

func TestCleanupDoesNotWedgeItsNamespace(t *testing.T) {
	h := start(t)
	h.submitWithOriginals(idleSpec + h.cleanup("exit 7"))
	h.awaitIdling()

	namespaces := h.kube.CoreV1().Namespaces()
	h.must(namespaces.Delete(t.Context(), h.namespace, metav1.DeleteOptions{}))
	h.eventually("the namespace is gone", func() bool {
		_, err := namespaces.Get(t.Context(), h.namespace, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	_, err := h.workflows.Get(t.Context(), name)
	equal(h, "whether the workflow is gone", apierrors.IsNotFound(err), true)
}

func TestBadLifecycleValueFailsByNameWithNoFinalizer(t *testing.T) {
	for key, value := range (annotations{
		workflow.AnnotationOnDelete:          "nowhere",
		workflow.AnnotationOnDeleteMode:      "sideways",
		workflow.AnnotationOnDeleteTarget:    "nowhere",
		workflow.AnnotationOnDeleteTimeout:   "soon",
		workflow.AnnotationShutdown:          "gently",
		workflow.AnnotationShutdownCommand:   "dbctl stop",
		workflow.AnnotationShutdownTimeout:   "-1s",
		workflow.AnnotationShutdownOnTimeout: "panic",
	}) {
		t.Run(strings.TrimPrefix(key, "tiphys.io/"), func(t *testing.T) {
			h := start(t)
			onWorkflow, onStep := maps.Clone(cleansUp), annotations{workflow.AnnotationShutdown: workflow.ShutdownWait}
			if strings.HasPrefix(key, workflow.AnnotationShutdown) {
				onStep[key] = value
			} else {
				onWorkflow[key] = value
			}
			h.submitAnnotated(onWorkflow, `
  templates:
  - {name: cleanup, container: {image: busybox, command: ["true"]}}`+h.annotatedMain(onStep)+h.worker("true"))
			wf := h.awaitEnd(workflow.Failed)

			h.contains("the message", wf.Status.Message, key)
			equal(h, "the number of finalizers", len(h.awaitRecord().Finalizers), 0)
			equal(h, "the number of pods", len(h.pods()), 0)
		})
	}
}
