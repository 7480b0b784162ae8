package node

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	endsOnTerm  = `trap "echo bye; exit 0" TERM; echo up; sleep 1000 & wait`
	ignoresTerm = `trap "" TERM; echo up; sleep 1000`
)

func TestOutcomeOfAPod(t *testing.T) {
	inBothModes(t, Options{}, func(t *testing.T, c *cluster) {
		pod := c.runToEnd(newPod("passes", shell("main", "echo hello")))
		c.expectSuccess(pod, "hello\n")
		expect(t, "node", pod.Spec.NodeName, nodeName)
		expect(t, "reason", outcome(t, pod, "main").Reason, "Completed")

		pod = c.runToEnd(newPod("fails", shell("a", "exit 3"), shell("b", "true")))
		expect(t, "phase", pod.Status.Phase, corev1.PodFailed)
		expect(t, "exit code", outcome(t, pod, "a").ExitCode, 3)
		expect(t, "reason", outcome(t, pod, "a").Reason, "Error")
		expect(t, "exit code", outcome(t, pod, "b").ExitCode, 0)

		c.expectSuccess(c.runToEnd(newPod("args", corev1.Container{Name: "main", Image: "x", Args: []string{"echo", "hi"}})), "hi\n")
	})
}

func TestContainerThatCannotStartFailsThePod(t *testing.T) {
	c := anyCluster(t)
	for name, test := range map[string]struct {
		command []string
		want    string
	}{
		"missing": {[]string{"no-such-program"}, `"no-such-program"`},
		"empty":   {nil, "needs a command"},
	} {
		pod := c.runToEnd(newPod(name, corev1.Container{Name: "main", Image: "x", Command: test.command}))
		if state := outcome(t, pod, "main"); state.Reason != "StartError" || !strings.Contains(state.Message, test.want) {
			t.Errorf("%s: %v", name, state)
		}
		expect(t, "phase", pod.Status.Phase, corev1.PodFailed)
	}
}

func TestFailedInitContainerKeepsTheRestFromStarting(t *testing.T) {
	c := anyCluster(t)
	pod := newPod("p", shell("main", "true"))
	pod.Spec.InitContainers = []corev1.Container{shell("first", "exit 1"), shell("second", "true")}
	pod = c.runToEnd(pod)
	expect(t, "phase", pod.Status.Phase, corev1.PodFailed)
	for _, name := range []string{"second", "main"} {
		_, err := c.node.Logs(t.Context(), pod, &corev1.PodLogOptions{Container: name})
		if !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), "waiting to start: PodInitializing") {
			t.Errorf("logs of %s: %v", name, err)
		}
	}
}

func TestSidecarEndsWithTheMainContainer(t *testing.T) {
	c := anyCluster(t)
	pod := newPod("p", shell("main", "echo done"))
	pod.Spec.InitContainers = []corev1.Container{shell("side", "sleep 1000")}
	pod.Spec.InitContainers[0].RestartPolicy = ptr.To(corev1.ContainerRestartPolicyAlways)
	pod = c.runToEnd(pod)
	c.expectSuccess(pod, "done\n")
	expect(t, "exit code", outcome(t, pod, "side").ExitCode, 143)
}

func TestTerminationMessagesAreCutAsByAKubelet(t *testing.T) {
	inBothModes(t, Options{}, func(t *testing.T, c *cluster) {
		const long = `printf 'start%05000dend' 0 >/dev/termination-log`
		message := outcome(t, c.runToEnd(newPod("one", shell("a", long))), "a").Message
		expect(t, "message", message, strings.Repeat("0", 4093)+"end")

		fallback := shell("b", "echo oops; exit 1")
		fallback.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
		pod := c.runToEnd(newPod("four", shell("a", long), fallback, shell("c", "echo oops; exit 1"), shell("d", "true")))
		expect(t, "shared limit", outcome(t, pod, "a").Message, strings.Repeat("0", 3072))
		expect(t, "fallback", outcome(t, pod, "b").Message, "oops\n")
		expect(t, "no fallback", outcome(t, pod, "c").Message, "")
	})
}

func TestDeadlineSetLaterStopsThePodAndKeepsItsLogs(t *testing.T) {
	c := anyCluster(t)
	for name, test := range map[string]struct {
		script, output string
		grace          int64
		code           int32
	}{
		"polite":   {endsOnTerm, "up\nbye\n", 1000, 0},
		"stubborn": {ignoresTerm, "up\n", 1, 137},
	} {
		pod := newPod(name, shell("main", test.script))
		pod.Spec.TerminationGracePeriodSeconds = &test.grace
		expect(t, "ready", c.runUntilOutput(pod).Status.ContainerStatuses[0].Ready, true)
		_, err := c.pods.Patch(t.Context(), name, types.MergePatchType, []byte(`{"spec":{"activeDeadlineSeconds":1}}`), metav1.PatchOptions{})
		must(t, err)
		pod = c.await(name, finished)
		expect(t, "phase", pod.Status.Phase, corev1.PodFailed)
		expect(t, "reason", pod.Status.Reason, "DeadlineExceeded")
		expect(t, "exit code", outcome(t, pod, "main").ExitCode, test.code)
		expect(t, "output", c.logs(pod, corev1.PodLogOptions{}), test.output)
	}
}

func TestGracefulDeletionRecordsTheOutcomeThenRemovesEverything(t *testing.T) {
	inBothModes(t, Options{}, func(t *testing.T, c *cluster) {
		pod := newPod("p", shell("main", endsOnTerm))
		pod.Finalizers = []string{"example.com/hold"}
		c.runUntilOutput(pod)
		must(t, c.pods.Delete(t.Context(), "p", metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](1000)}))
		pod = c.await("p", func(pod *corev1.Pod) bool { return *pod.DeletionGracePeriodSeconds == 0 })
		c.expectSuccess(pod, "up\nbye\n")

		_, err := c.pods.Patch(t.Context(), "p", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		must(t, err)
		c.awaitRemoved(string(c.node.podDir(pod.UID)))
	})
}

func TestSecondDeletionCutsTheGracePeriodShort(t *testing.T) {
	c := anyCluster(t)
	pod := newPod("p", shell("main", `trap "echo term" TERM; echo up; while :; do sleep 1000 & wait || :; done`))
	pod.Finalizers = []string{"example.com/hold"}
	pod = c.runUntilOutput(pod)
	must(t, c.pods.Delete(t.Context(), "p", *metav1.NewDeleteOptions(3600)))
	c.eventually("SIGTERM has arrived", func() bool { return c.logs(pod, corev1.PodLogOptions{}) == "up\nterm\n" })
	must(t, c.pods.Delete(t.Context(), "p", *metav1.NewDeleteOptions(1)))
	expect(t, "exit code", outcome(t, c.await("p", finished), "main").ExitCode, 137)
}

func TestReusedNameIsANewPod(t *testing.T) {
	c := anyCluster(t)
	old := c.runUntilOutput(newPod("p", shell("main", ignoresTerm)))
	must(t, c.pods.Delete(t.Context(), "p", *metav1.NewDeleteOptions(0)))
	pod := c.runToEnd(newPod("p", shell("main", "echo new")))
	c.awaitRemoved(string(c.node.podDir(old.UID)))

	_, err := newWorker(c.node, c.client, old).patch(t.Context(), "status", &corev1.PodStatus{Phase: corev1.PodFailed}, "status")
	if err == nil {
		t.Error("a status write for the old pod was accepted")
	}
	c.expectSuccess(c.await(pod.Name, finished), "new\n")
}

func TestPodsBeyondTheLimitWaitUnscheduled(t *testing.T) {
	c := newCluster(t, Options{maxRunning: 1, Unconfined: true})
	c.runUntilOutput(newPod("first", shell("main", endsOnTerm)))
	c.create(newPod("second", shell("main", "echo ran")))
	dropped := newPod("dropped", shell("main", "true"))
	dropped.Finalizers = []string{"example.com/hold"}
	c.create(dropped)
	must(t, c.pods.Delete(t.Context(), "dropped", metav1.DeleteOptions{}))
	expect(t, "node of the deleted pod", c.await("dropped", finished).Spec.NodeName, "")
	expect(t, "node of the waiting pod", c.await("second", func(*corev1.Pod) bool { return true }).Spec.NodeName, "")

	must(t, c.pods.Delete(t.Context(), "first", metav1.DeleteOptions{}))
	c.expectSuccess(c.await("second", finished), "ran\n")
}

func TestRestartRunsNothingTwice(t *testing.T) {
	inBothModes(t, Options{}, func(t *testing.T, c *cluster) {
		done := c.runToEnd(newPod("done", shell("main", "echo kept")))
		deleted := c.runToEnd(newPod("deleted", shell("main", "true")))
		c.runUntilOutput(newPod("cut", shell("main", endsOnTerm)))
		c.stop()
		expect(t, "reason", c.await("cut", finished).Status.Reason, reasonShutdown)

		// What a crash leaves of a pod whose start was never reported.
		crashed := c.create(newPod("crashed", shell("main", "true")))
		dir := c.node.podDir(crashed.UID)
		must(t, os.MkdirAll(dir.logs(), 0o700))
		must(t, os.MkdirAll(dir.scratch("main")+"/work/incompat", 0o700))
		must(t, os.Chmod(dir.scratch("main")+"/work", 0))
		must(t, c.pods.Delete(t.Context(), "deleted", *metav1.NewDeleteOptions(0)))

		c.startNode()
		crashed = c.await("crashed", finished)
		expect(t, "phase", crashed.Status.Phase, corev1.PodFailed)
		expect(t, "reason", outcome(t, crashed, "main").Reason, "ContainerStatusUnknown")
		c.awaitRemoved(dir.runtime())
		c.awaitRemoved(string(c.node.podDir(deleted.UID)))
		c.expectSuccess(done, "kept\n")
	})
}
