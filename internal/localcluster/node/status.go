package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The kubelet's reason and message for a pod that a node shutdown terminated.
const (
	reasonShutdown  = "Terminated"
	messageShutdown = "Pod was terminated in response to imminent node shutdown."
)

// finishedReasons say why a finished pod is not ready.
var finishedReasons = map[corev1.PodPhase]string{corev1.PodSucceeded: "PodCompleted", corev1.PodFailed: "PodFailed"}

func isFinished(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

func (r *podRun) status() corev1.PodStatus {
	status := corev1.PodStatus{
		ObservedGeneration: r.observed,

		Phase:     r.phase(),
		Reason:    r.reason,
		Message:   r.message,
		StartTime: ptr.To(r.startTime),
		HostIP:    address,
		PodIP:     address,
		PodIPs:    []corev1.PodIP{{IP: address}},
	}
	initialized, ready := true, true
	for _, c := range r.containers {
		if c.role == roleMain {
			ready = ready && c.ready()
			status.ContainerStatuses = append(status.ContainerStatuses, c.status())
		} else {
			initialized = initialized && c.letsNextStart()
			ready = ready && (c.role == roleInit || c.ready())
			status.InitContainerStatuses = append(status.InitContainerStatuses, c.status())
		}
	}
	notReady := cmp.Or(finishedReasons[status.Phase], "ContainersNotReady")
	r.setCondition(corev1.PodScheduled, true, "")
	r.setCondition(corev1.PodReadyToStartContainers, !r.stopping(), "")
	r.setCondition(corev1.PodInitialized, initialized, "ContainersNotInitialized")
	r.setCondition(corev1.ContainersReady, ready, notReady)
	r.setCondition(corev1.PodReady, ready, notReady)
	status.Conditions = slices.Clone(r.conditions)
	return status
}

func (r *podRun) phase() corev1.PodPhase {
	anyMain := func(test func(*container) bool) bool {
		return slices.ContainsFunc(r.containers, func(c *container) bool { return c.role == roleMain && test(c) })
	}
	switch over := r.stopping() && !slices.ContainsFunc(r.containers, (*container).running); {
	case !over && anyMain((*container).waiting):
		return corev1.PodPending
	case !over:
		return corev1.PodRunning
	case r.reason != "" || anyMain(func(c *container) bool { return !c.succeeded() }):
		return corev1.PodFailed
	}
	return corev1.PodSucceeded
}

func (r *podRun) setCondition(kind corev1.PodConditionType, isTrue bool, reasonIfNot string) {
	next := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}
	if !isTrue {
		next.Status, next.Reason = corev1.ConditionFalse, reasonIfNot
	}
	i := slices.IndexFunc(r.conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		r.conditions = append(r.conditions, next)
		return
	}
	if r.conditions[i].Status == next.Status {
		next.LastTransitionTime = r.conditions[i].LastTransitionTime
	}
	r.conditions[i] = next
}

// interruptedStatus is the outcome of a pod that was running when the node last stopped. The stored status may lag, so
// every container without an outcome is assumed to have started.
func interruptedStatus(pod *corev1.Pod) corev1.PodStatus {
	r := &podRun{
		containers: containersOf(pod),
		conditions: slices.Clone(pod.Status.Conditions),
		startTime:  ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp),
	}
	r.fail(reasonShutdown, messageShutdown, 0)
	for _, c := range r.containers {
		stored := storedState(pod, c.spec.Name)
		if stored.Terminated != nil {
			c.finish(*stored.Terminated)
			continue
		}
		lost := corev1.ContainerStateTerminated{
			ExitCode:   137,
			Reason:     "ContainerStatusUnknown",
			Message:    "The node stopped before the container's outcome was recorded",
			FinishedAt: metav1.Now(),
		}
		if stored.Running != nil {
			lost.StartedAt = stored.Running.StartedAt
		}
		c.finish(lost)
	}
	return r.status()
}

func storedState(pod *corev1.Pod, container string) corev1.ContainerState {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

const (
	// debounceTime is how long a status that is not final waits for a newer one. A quick pod thus
	// costs a single write, and an outcome is never delayed.
	debounceTime = 200 * time.Millisecond
	// flushTime is how long writes go on after the node is told to stop.
	flushTime = shutdownGrace + time.Second
)

// A reporter writes a pod's status in the background, so that a slow API server delays no signal.
type reporter struct {
	latest chan corev1.PodStatus // Holds at most the one status that is not yet taken.
	last   corev1.PodStatus
	done   chan struct{}
}

func startReporter(ctx context.Context, w *worker) *reporter {
	r := &reporter{latest: make(chan corev1.PodStatus, 1), done: make(chan struct{})}
	go func() {
		defer close(r.done)
		writeCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(flushTime, cancel) })()
		for status := range r.latest {
			w.writeStatus(writeCtx, r.debounce(status))
		}
	}()
	return r
}

func (r *reporter) debounce(status corev1.PodStatus) corev1.PodStatus {
	timeout := time.After(debounceTime)
	for !isFinished(status.Phase) {
		select {
		case newer, ok := <-r.latest:
			if !ok {
				return status
			}
			status = newer
		case <-timeout:
			return status
		}
	}
	return status
}

// report never blocks. It and close must be called from one goroutine.
func (r *reporter) report(status corev1.PodStatus) {
	if equality.Semantic.DeepEqual(status, r.last) {
		return
	}
	r.last = status
	select {
	case <-r.latest:
	default:
	}
	r.latest <- status
}

// close waits for the last status to be written.
func (r *reporter) close() {
	close(r.latest)
	<-r.done
}
