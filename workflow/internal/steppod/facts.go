package steppod

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// overdueAfter is how long the other containers have to notice that a main one was killed, and to finish.
const overdueAfter = time.Minute

// startErrors holds the runtimes' reasons for a container whose first process could not start.
var startErrors = []string{"StartError", "ContainerCannotRun"}

// facts are what the rules read.
type facts struct {
	pod    *corev1.Pod
	layout layout
	// main is the state of the container called main.
	main corev1.ContainerState
	// doneWaiting says that no container is waited for any more.
	doneWaiting bool
	// running says that a main container is.
	running bool
	// finishing says that the main containers have ended, and one that the step waits for has not.
	finishing bool
	// decider is the container whose end is the step's, once there is one.
	decider ending
	// failedInit is the init container that kept main from starting, if any.
	failedInit *corev1.ContainerStatus
}

type ending struct {
	name string
	end  *corev1.ContainerStateTerminated
}

// gather waits for no container if the pod has ended, or if it is overdue.
func gather(pod *corev1.Pod, l layout, overdue bool) facts {
	f := facts{pod: pod, layout: l, main: stateOf(pod, workflow.MainContainer)}
	f.doneWaiting = overdue || f.podEnded()
	var decider ending
	ran, ended := false, true
	for _, name := range l.mains() {
		state := stateOf(pod, name)
		end := state.Terminated
		f.running = f.running || state.Running != nil
		ended = ended && end != nil
		ran = ran || state.Running != nil || end != nil && end.Reason != reasonUnknown
		if end != nil && (decider.end == nil || explainsMore(end, decider.end)) {
			decider = ending{name, end}
		}
	}
	switch {
	case ended && !f.doneWaiting && f.awaitsOthers():
		f.finishing = true
	case ended:
		f.decider = f.overrule(decider)
	case f.doneWaiting && decider.end != nil && decider.end.ExitCode != 0:
		f.decider = decider
	}
	// Native sidecars are listed here too. One that exits does not fail the pod,
	// and those killed after a failure come before the container that failed.
	if pod.Status.Phase == corev1.PodFailed && !ran {
		for i := range pod.Status.InitContainerStatuses {
			status := &pod.Status.InitContainerStatuses[i]
			if end := status.State.Terminated; end != nil && end.ExitCode != 0 && end.Reason != reasonUnknown {
				f.failedInit = status
			}
		}
	}
	return f
}

func (f *facts) podEnded() bool {
	return f.pod.Status.Phase == corev1.PodFailed || f.pod.Status.Phase == corev1.PodSucceeded
}

// envelopeOf returns the report line of a container that has ended.
func envelopeOf(pod *corev1.Pod, container string) (execapi.Envelope, error) {
	var message string
	if end := stateOf(pod, container).Terminated; end != nil {
		message = end.Message
	}
	return execapi.Find(message)
}

func stateOf(pod *corev1.Pod, name string) corev1.ContainerState {
	for i := range pod.Status.ContainerStatuses {
		if status := &pod.Status.ContainerStatuses[i]; status.Name == name {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

// explainsMore prefers, among a set's members, the first failure to those that it has caused.
func explainsMore(end, other *corev1.ContainerStateTerminated) bool {
	weight := func(end *corev1.ContainerStateTerminated) int {
		switch end.ExitCode {
		case 0:
			return 0
		case execapi.ExitSkipped:
			return 1
		case exitTerminated:
			return 2
		}
		return 3
	}
	if weight(end) != weight(other) {
		return weight(end) > weight(other)
	}
	return end.FinishedAt.Before(&other.FinishedAt)
}

// awaitsOthers leaves out the sidecars in Argo's pods, which only its controller would have stopped.
func (f *facts) awaitsOthers() bool {
	open := func(name string) bool { return stateOf(f.pod, name).Terminated == nil }
	return f.layout.Saver != "" && open(f.layout.Saver) || slices.ContainsFunc(f.layout.Sidecars, open) && !madeByArgo(f.pod)
}

// overrule returns the failure of the agent or else of a sidecar, if the main containers have none of their own.
func (f *facts) overrule(main ending) ending {
	if code := main.end.ExitCode; code != 0 && (code != exitSupervisorFailed || f.layout.Saver != supervisorContainer) {
		return main
	}
	if end := stateOf(f.pod, f.layout.Saver).Terminated; end != nil && end.ExitCode != 0 {
		return ending{f.layout.Saver, end}
	}
	for _, name := range f.layout.Sidecars {
		// The two signals are how a sidecar is meant to end.
		end := stateOf(f.pod, name).Terminated
		if end != nil && end.ExitCode != 0 && end.ExitCode != exitKilled && end.ExitCode != exitTerminated {
			return ending{name, end}
		}
	}
	return main
}

// lastToEnd returns the end of the container that decided the step, if it has ended.
func (f *facts) lastToEnd() *corev1.ContainerStateTerminated {
	if f.failedInit != nil {
		return f.failedInit.State.Terminated
	}
	return f.decider.end
}

// finishedAt returns when the last of the step's work ended, or zero.
func (f *facts) finishedAt() time.Time {
	var last time.Time
	note := func(end *corev1.ContainerStateTerminated) {
		if end != nil && isSet(end.FinishedAt) && end.FinishedAt.After(last) {
			last = end.FinishedAt.Time
		}
	}
	note(f.lastToEnd())
	if f.failedInit == nil {
		note(stateOf(f.pod, f.layout.Saver).Terminated)
		for _, name := range f.layout.mains() {
			note(stateOf(f.pod, name).Terminated)
		}
	}
	return last
}

// stuck says why one of the step's containers cannot start, if one cannot.
func (f *facts) stuck() string {
	for i := range f.pod.Status.ContainerStatuses {
		status := &f.pod.Status.ContainerStatuses[i]
		wait := status.State.Waiting
		if wait != nil && wait.Reason != "" && !reason.IsStarting(wait.Reason) && f.layout.has(status.Name) {
			return status.Name + ": " + withDetail(wait.Reason, wait.Message)
		}
	}
	return ""
}

// overdueAt returns when to stop waiting for a running pod, one of whose main containers has failed without telling the others.
func (f *facts) overdueAt() (at time.Time, overdue bool) {
	if Shutdown(f.pod) != nil && slices.ContainsFunc(f.layout.mains(), f.working) {
		return at, false // the others must have their time
	}
	for _, name := range f.layout.mains() {
		end := stateOf(f.pod, name).Terminated
		if end == nil || end.ExitCode == 0 || !f.othersUnaware(end) {
			continue
		}
		due := end.FinishedAt.Time
		if !slices.Contains(startErrors, end.Reason) {
			due = due.Add(overdueAfter)
		}
		if !overdue || due.Before(at) {
			at, overdue = due, true
		}
	}
	return at, overdue
}

func (f *facts) othersUnaware(end *corev1.ContainerStateTerminated) bool {
	if madeByArgo(f.pod) { // Argo leaves it to its controller to stop the rest of a set
		return f.running || end.ExitCode == exitKilled || slices.Contains(startErrors, end.Reason)
	}
	_, err := execapi.Find(end.Message)
	return err != nil || end.Reason == reasonOOMKilled
}
