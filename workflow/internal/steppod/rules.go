package steppod

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Reasons and exit codes that the kubelet and the runtime report.
const (
	reasonUnknown      = "ContainerStatusUnknown"
	reasonOOMKilled    = "OOMKilled"
	reasonInitializing = "PodInitializing"
	reasonDeadline     = "DeadlineExceeded"
	reasonNodeGone     = "DeletionByPodGC"

	exitKilled     = 128 + 9
	exitTerminated = 128 + 15
)

// DeadlineMessage is the kubelet's, for a pod past its activeDeadlineSeconds.
const DeadlineMessage = "Pod was active on the node longer than the specified deadline"

// A rule returns a phase and a message, or no phase if it does not apply.
type rule func(*facts) (workflow.Phase, string)

// The first rule that applies decides. Causes come before their symptoms, and
// the containers' ends count before the pod's phase, which lags them and waits for injected sidecars.
var rules = []rule{
	evicted,
	failedByKubernetes,
	undelivered,
	finishing,
	endedByDeletion,
	endedByDeadline,
	awaitingCause,
	signalled,
	initFailed,
	pluginCrashed,
	workEnded,
	podEnded,
	started,
	unschedulable,
	waiting,
}

// failedByKubernetes covers refusal by the node and the deadline.
func failedByKubernetes(f *facts) (workflow.Phase, string) {
	status := &f.pod.Status
	if status.Phase == corev1.PodFailed && status.Message != "" && !f.stoppedByKubelet() && !f.endedInTime() {
		return workflow.Failed, status.Message
	}
	return "", ""
}

// endedInTime reports whether a pod's deadline caught only what outlived the step, such as an injected sidecar.
func (f *facts) endedInTime() bool {
	status, seconds, end := &f.pod.Status, f.pod.Spec.ActiveDeadlineSeconds, f.decider.end
	return status.Reason == reasonDeadline && status.StartTime != nil && seconds != nil && end != nil && isSet(end.FinishedAt) &&
		f.finishedAt().Before(status.StartTime.Add(time.Duration(*seconds)*time.Second))
}

// finishing keeps a step running while its artifacts are saved and its sidecars stop.
func finishing(f *facts) (workflow.Phase, string) {
	if f.finishing {
		return workflow.Running, f.stuck()
	}
	return "", ""
}

// endedByDeadline gives the message that the kubelet has yet to write.
func endedByDeadline(f *facts) (workflow.Phase, string) {
	end, start, seconds := f.decider.end, f.pod.Status.StartTime, f.pod.Spec.ActiveDeadlineSeconds
	if end == nil || end.ExitCode == 0 || start == nil || seconds == nil ||
		end.FinishedAt.Time.Before(start.Add(time.Duration(*seconds)*time.Second)) {
		return "", ""
	}
	return workflow.Failed, DeadlineMessage
}

func initFailed(f *facts) (workflow.Phase, string) {
	switch failed := f.failedInit; {
	case failed == nil:
		return "", ""
	case failed.Name == initContainer || failed.Name == loadContainer:
		return workflow.Error, describeExit(failed.Name, failed.State.Terminated)
	default:
		return workflow.Failed, describeExit(failed.Name, failed.State.Terminated)
	}
}

func workEnded(f *facts) (workflow.Phase, string) {
	switch name, end := f.decider.name, f.decider.end; {
	case end == nil:
		return "", ""
	case end.ExitCode == 0:
		return workflow.Succeeded, ""
	case f.layout.Answers && name == workflow.MainContainer && end.ExitCode == 1 && execapi.Text(end.Message) != "":
		return workflow.Failed, execapi.Text(end.Message)
	case name == f.layout.Saver && name != workflow.MainContainer:
		return workflow.Error, describeExit(name, end)
	default:
		return workflow.Failed, describeExit(name, end)
	}
}

// podEnded covers a pod that ended with nothing said about main.
func podEnded(f *facts) (workflow.Phase, string) {
	switch f.pod.Status.Phase {
	case corev1.PodSucceeded:
		return workflow.Succeeded, ""
	case corev1.PodFailed:
		return workflow.Failed, cmp.Or(f.pod.Status.Reason, "the pod failed and Kubernetes gave no reason")
	default:
		return "", ""
	}
}

func started(f *facts) (workflow.Phase, string) {
	if phase := f.pod.Status.Phase; f.running || phase == corev1.PodRunning || phase == corev1.PodUnknown {
		return workflow.Running, f.stuck()
	}
	return "", ""
}

func unschedulable(f *facts) (workflow.Phase, string) {
	if i := slices.IndexFunc(f.pod.Status.Conditions, isUnschedulable); i >= 0 {
		return workflow.Pending, withDetail(f.pod.Status.Conditions[i].Reason, f.pod.Status.Conditions[i].Message)
	}
	return "", ""
}

// Unschedulable reports whether the scheduler has found no node for a pod.
func Unschedulable(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && slices.ContainsFunc(pod.Status.Conditions, isUnschedulable)
}

func isUnschedulable(condition corev1.PodCondition) bool {
	return condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse && condition.Reason != ""
}

// waiting always applies. It prefers a container that is stuck to those that wait for it.
func waiting(f *facts) (workflow.Phase, string) {
	var message string
	for status := range containerStatuses(f.pod) {
		if wait := status.State.Waiting; wait != nil && wait.Reason != "" {
			message = withDetail(wait.Reason, wait.Message)
			if wait.Reason != reasonInitializing {
				break
			}
		}
	}
	return workflow.Pending, message
}

func describeExit(container string, end *corev1.ContainerStateTerminated) string {
	summary := reason.ContainerExited(container, cmp.Or(end.Reason, "Error"), end.ExitCode)
	return withDetail(summary, execapi.Text(end.Message))
}

func withDetail(summary, detail string) string {
	if detail == "" {
		return summary
	}
	return summary + ": " + detail
}

// isSet also rules out 1970, which runtimes give for a container that never started.
func isSet(t metav1.Time) bool { return t.Unix() > 0 }
