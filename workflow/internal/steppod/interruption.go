package steppod

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// A command may exit with any code when it is told to stop, and Kubernetes calls its pod Succeeded if that is 0.
// So the rules in this file ask whether the work had ended before anything began to stop the pod.

const (
	signalledMessage = string(reason.Evicted) + " or stopped: the command was sent a signal to stop before it had finished"

	// confirmationTime is how long after the end of a deleted pod's grace period its kubelet may confirm the deletion.
	confirmationTime = 30 * time.Second
)

// evictionReasons are the kubelet's, for pressure, for a critical pod and for its own shutdown.
var evictionReasons = []string{"Evicted", "Preempting", "Terminated", "NodeShutdown", "Shutdown"}

// evicted covers a pod that its kubelet has stopped.
func evicted(f *facts) (workflow.Phase, string) {
	if !f.stoppedByKubelet() {
		return "", ""
	}
	detail := f.pod.Status.Message
	if disruption := f.disruption(); detail == "" && disruption != nil {
		detail = disruption.Message
	}
	if began, known := f.disruptionBegan(); known && f.endedBefore(began) || !known && f.allReport(execapi.Whole) {
		return "", ""
	}
	return workflow.Error, withDetail(reason.Evicted.Message(""), cmp.Or(detail, f.pod.Status.Reason))
}

func (f *facts) stoppedByKubelet() bool {
	disruption := f.disruption()
	byKubelet := disruption != nil && disruption.Reason == corev1.PodReasonTerminationByKubelet
	return f.podEnded() && (byKubelet || slices.Contains(evictionReasons, f.pod.Status.Reason))
}

// endedByDeletion leaves alone a step that is still using its grace period.
func endedByDeletion(f *facts) (workflow.Phase, string) {
	var deleted bool
	switch phase := f.pod.Status.Phase; {
	case f.pod.DeletionTimestamp == nil:
		// A pod whose node has gone is first marked as failed, and deleted a moment later.
		deleted = f.lastToEnd() == nil && phase == corev1.PodFailed && f.nodeGone()
	case f.lastToEnd() != nil:
		deleted = !f.endedBeforeDeletion()
	case phase == corev1.PodFailed:
		deleted = true
	case phase == corev1.PodPending || phase == "":
		deleted = f.pod.Spec.NodeName == "" && !f.running // otherwise its kubelet will say whether it had started
	}
	if deleted {
		return workflow.Error, reason.PodDeleted.Message()
	}
	return "", ""
}

func (f *facts) endedBeforeDeletion() bool {
	if began, known := f.disruptionBegan(); known {
		return f.endedBefore(began)
	}
	at := f.pod.DeletionTimestamp.Time
	if grace := ptr.Deref(f.pod.DeletionGracePeriodSeconds, 0); grace > 0 {
		return f.endedBefore(at.Add(-time.Duration(grace) * time.Second))
	}
	// With no grace, either the pod had ended when it was deleted, or its kubelet has stopped it
	// and then deleted it again, which moves the timestamp to that moment.
	end := f.lastToEnd()
	killed := end.ExitCode == exitTerminated || end.ExitCode == exitKilled && end.Reason != reasonOOMKilled
	observed := f.pod.Generation > 1 && f.pod.Status.ObservedGeneration == f.pod.Generation
	if (killed || observed) && !f.allReport(execapi.Whole) {
		grace := ptr.Deref(f.pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
		return f.endedBefore(at.Add(-time.Duration(grace)*time.Second - confirmationTime))
	}
	return f.endedBefore(at.Add(time.Second))
}

// signalled goes by the executor's report where the pod's status shows no cause, as after an eviction for a storage limit.
func signalled(f *facts) (workflow.Phase, string) {
	stopped := slices.ContainsFunc(f.layout.mains(), func(name string) bool { return f.ending(name) == execapi.Stopped })
	if end := f.decider.end; end != nil && end.ExitCode == 0 && stopped {
		return workflow.Error, signalledMessage
	}
	return "", ""
}

// awaitingCause keeps a step running until the kubelet has said why it stopped the pod. That comes with the
// pod's last phase, which may follow the containers' ends. Work that ended by itself need not wait.
func awaitingCause(f *facts) (workflow.Phase, string) {
	if f.decider.end != nil && !f.doneWaiting && !f.endedOnItsOwn() {
		return workflow.Running, ""
	}
	return "", ""
}

// endedOnItsOwn reports whether this status shows the work's end in a pod that the kubelet has not begun to stop.
// The kubelet posts no container's end while it stops a pod, and the sandbox is down by the time that it does.
func (f *facts) endedOnItsOwn() bool {
	if sandbox := f.condition(corev1.PodReadyToStartContainers); sandbox != nil {
		return sandbox.Status == corev1.ConditionTrue
	}
	running := func(s corev1.ContainerStatus) bool { return s.State.Running != nil }
	return slices.ContainsFunc(f.pod.Status.ContainerStatuses, running)
}

// endedBefore reports whether the step's outcome was decided before a time. Times are in
// whole seconds, so a tie goes to the step only if there is other evidence.
func (f *facts) endedBefore(at time.Time) bool {
	end := f.lastToEnd()
	if end == nil || !isSet(end.FinishedAt) {
		return false
	}
	ended := end.FinishedAt.Time
	for _, name := range f.layout.mains() {
		if other := stateOf(f.pod, name).Terminated; end.ExitCode == 0 && other != nil && other.FinishedAt.After(ended) {
			ended = other.FinishedAt.Time
		}
	}
	return ended.Before(at) || ended.Equal(at) && (f.allReport(execapi.Whole) || !f.podEnded() && f.endedOnItsOwn())
}

// allReport reports whether the step's outcome rests on its main containers, and each has reported that ending.
func (f *facts) allReport(want execapi.Ending) bool {
	mains := f.layout.mains()
	return slices.Contains(mains, f.decider.name) &&
		!slices.ContainsFunc(mains, func(name string) bool { return f.ending(name) != want })
}

func (f *facts) ending(container string) execapi.Ending {
	envelope, _ := envelopeOf(f.pod, container)
	return envelope.Ending
}

// disruption returns the condition that a drain, a preemption or an eviction leaves on a pod, or nil.
func (f *facts) disruption() *corev1.PodCondition {
	if c := f.condition(corev1.DisruptionTarget); c != nil && c.Status == corev1.ConditionTrue {
		return c
	}
	return nil
}

func (f *facts) disruptionBegan() (at time.Time, known bool) {
	if c := f.disruption(); c != nil && isSet(c.LastTransitionTime) {
		return c.LastTransitionTime.Time, true
	}
	return at, false
}

func (f *facts) nodeGone() bool {
	disruption := f.disruption()
	return disruption != nil && disruption.Reason == reasonNodeGone
}

func (f *facts) condition(kind corev1.PodConditionType) *corev1.PodCondition {
	conditions := f.pod.Status.Conditions
	if i := slices.IndexFunc(conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &conditions[i]
	}
	return nil
}

// neverStarted reports whether it is certain that no main container has run, or will.
func (f *facts) neverStarted() bool {
	if f.missedExecutor() {
		return true
	}
	phase := f.pod.Status.Phase
	unscheduled := f.pod.DeletionTimestamp != nil && f.pod.Spec.NodeName == "" && (phase == corev1.PodPending || phase == "")
	if !unscheduled && (phase != corev1.PodFailed || f.nodeGone()) {
		return false
	}
	return !slices.ContainsFunc(f.pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		end := s.State.Terminated
		ran := s.State.Running != nil || s.LastTerminationState.Terminated != nil ||
			end != nil && (end.Reason != reasonUnknown || isSet(end.StartedAt))
		return ran && slices.Contains(f.layout.mains(), s.Name)
	})
}
