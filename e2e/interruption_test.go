package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// polite exits 0 when it is told to stop, with its work half done.
const polite = `{image: busybox, command: [sh, -c, 'trap "exit 0" TERM; echo half > /tmp/out; echo idling; sleep 600 & wait']}`

func TestDeletedStepIsAnErrorEvenIfItExitsZero(t *testing.T) {
	for kind, outputs := range map[string]string{"plain": "{}", "with outputs": "{parameters: [{name: out, valueFrom: {path: /tmp/out}}]}"} {
		t.Run(kind, func(t *testing.T) {
			h := start(t)
			h.submit("\n  templates:\n  - {name: main, container: " + polite + ", outputs: " + outputs + "}")
			pod := h.pod(h.awaitIdling(), "")
			h.must(h.kube.CoreV1().Pods(h.namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))

			wf := h.awaitEnd(workflow.Error)
			equal(h, "the message", wf.Status.Message, "pod deleted")
			equal(h, "the exit code", text(h.outputs(wf, "").ExitCode), "0")
		})
	}
}

func TestDeletedPodThatNeverStartedIsMadeAgain(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:
  - name: main
    podSpecPatch: '{schedulingGates: [{name: example.com/e2e}]}'
    container: {image: busybox, command: ["true"]}`)
	var first, second corev1.Pod
	awaitPod := func(pod *corev1.Pod) {
		h.eventually("there is a new pod", func() bool {
			pods := h.pods()
			if len(pods) != 1 || pods[0].UID == first.UID {
				return false
			}
			*pod = pods[0]
			return true
		})
	}
	awaitPod(&first)
	h.must(h.kube.CoreV1().Pods(h.namespace).Delete(t.Context(), first.Name, metav1.DeleteOptions{}))
	awaitPod(&second)

	wf, err := h.workflows.Get(t.Context(), name)
	h.must(err)
	equal(h, "the step's phase", h.node(wf, "").Phase, workflow.Pending)
	equal(h, "the new pod's name", second.Name, first.Name)
}

func TestTimedOutStepKeepsItsLockAndListsItsLog(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:
  - name: main
    steps: [[{name: hung, template: hung}, {name: next, template: next}]]
  - name: hung
    timeout: 30s
    archiveLocation: {archiveLogs: true}
    synchronization: {mutexes: [{name: m}]}
    container: {image: busybox, command: [sh, -c, 'trap "sleep 4; echo gone; exit 0" TERM; echo idling; sleep 600 & wait']}
  - name: next
    synchronization: {mutexes: [{name: m}]}
    container: {image: busybox, command: ["true"]}`)
	wf := h.awaitEnd(workflow.Failed)

	hung := h.pod(wf, "[0].hung")
	equal(h, "the log", h.log(wf, "[0].hung"), "idling\ngone\n")
	equal(h, "the phase", h.node(wf, "[0].hung").Phase, workflow.Failed)
	equal(h, "the log is listed", workflow.FindArtifact(h.outputs(wf, "[0].hung").Artifacts, "main-logs") != nil, true)
	created := h.pod(wf, "[0].next").CreationTimestamp
	for _, status := range hung.Status.ContainerStatuses {
		if end := status.State.Terminated; end == nil || created.Before(&end.FinishedAt) {
			h.Errorf("the next holder's pod was created at %v, and container %s ended as %v", created, status.Name, end)
		}
	}
}

// injected is a container that a patch adds. It ignores SIGTERM, and ends when asked through a file.
const injected = `
    podSpecPatch: |
      terminationGracePeriodSeconds: GRACE
      containers:
      - name: main
      - {name: proxy, image: busybox, command: [sh, -c, 'trap "" TERM; until [ -e /tmp/quit ]; do sleep 0.1; done; cat /tmp/quit']}
    container: {image: busybox, command: [sleep, "3"]}`

func TestKillCommandStopsAnInjectedSidecar(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    metadata: {annotations: {workflows.argoproj.io/kill-cmd-proxy: '["sh", "-c", "echo signal %d > /tmp/next; mv /tmp/next /tmp/quit"]'}}`+
		strings.Replace(injected, "GRACE", "120", 1))
	h.eventually("the pod has ended", func() bool { return h.pod(wf, "").Status.Phase != corev1.PodRunning })
	equal(h, "the pod's phase", h.pod(wf, "").Status.Phase, corev1.PodSucceeded)
	equal(h, "the sidecar's log", h.containerLog(h.pod(wf, ""), "proxy"), "signal 15\n")
}

func TestKillCommandStopsTheStepsOwnSidecar(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    metadata: {annotations: {workflows.argoproj.io/kill-cmd-db: '["touch", "/tmp/quit"]'}}
    container: {image: busybox, command: ["true"]}
    sidecars:
    - {name: db, image: busybox, command: [sh, -c, 'until [ -e /tmp/quit ]; do sleep 0.1; done; echo asked']}`)
	equal(h, "the sidecar's log", h.containerLog(h.pod(wf, ""), "db"), "asked\n")
}

func TestOnPodSuccessGoesByTheStepsOutcome(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, `
  podGC: {strategy: OnPodSuccess, deleteDelayDuration: 0s}
  templates:
  - name: main
    steps: [[{name: good, template: good}, {name: bad, template: bad}]]
  - name: bad
    container: {image: busybox, command: ["true"]}
    outputs: {parameters: [{name: p, valueFrom: {path: /absent}}]}
  - name: good`+strings.Replace(injected, "GRACE", "1", 1))
	h.eventually("only the pod of the step that failed is left, and is unmarked", func() bool {
		pods := h.pods()
		return len(pods) == 1 && pods[0].Annotations[workflow.AnnotationNodeID] == h.node(wf, "[0].bad").ID &&
			len(pods[0].Finalizers) == 0 && pods[0].Labels[workflow.LabelPodGC] == ""
	})
}

func TestNoPodIsPendingWhenItsWorkflowEnds(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    steps: [[{name: a, template: quick, withItems: [1, 2, 3]}]]
  - {name: quick, container: {image: busybox, command: [echo, done]}}`)
	for _, pod := range h.pods() {
		// The wait is bounded, and a kubelet on a busy machine can take longer than that.
		waited := wf.Status.FinishedAt.Sub(wf.Status.Nodes[pod.Annotations[workflow.AnnotationNodeID]].FinishedAt.Time)
		if pod.Status.Phase == corev1.PodPending && waited < 10*time.Second {
			h.Errorf("pod %s is Pending after a wait of %s, so argo logs would skip it", pod.Name, waited)
		}
	}
}
