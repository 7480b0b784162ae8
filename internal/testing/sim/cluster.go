package sim

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/testing/exectest"
	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
)

// exitTerminated is the code of a process that SIGTERM has ended.
const exitTerminated = 143

// offerCluster offers the moves of the scheduler of pods, the kubelet, the garbage collector and an operator.
func (s *simulation) offerCluster() {
	all := s.api.All()
	for _, obj := range all {
		if obj.Resource == kube.Pods {
			s.offerKubelet(obj)
			s.offerInspection(obj)
		}
		s.offerCollector(obj, all)
	}
}

func (s *simulation) offerKubelet(pod *kube.Object) {
	offer := func(verb string, play func()) { s.offerAct(s.mix.kubelet, "kubelet: "+verb, pod, play) }
	record := s.checker.pods[pod.UID]
	deleting, deadline := pod.DeletionTimestamp != nil, pod.PodSpec.ActiveDeadlineSeconds
	switch started := pod.PodStatus.StartTime; {
	case pod.Ended():
		if deleting && *pod.DeletionGracePeriodSeconds > 0 {
			now := metav1.DeleteOptions{GracePeriodSeconds: new(int64)}
			offer("confirms the deletion of", func() { s.must(s.api.Delete(pod.Key(), now)) })
		}
	case deleting && started == nil:
		offer("gives up", func() { s.setStatus(pod, &corev1.PodStatus{Phase: corev1.PodFailed}) })
	case pod.PodSpec.NodeName == "" && !s.mix.bindsAndStarts:
		offer("takes", func() { s.setStatus(pod, pod.PodStatus) })
	case started == nil:
		offer("starts", func() { s.startPod(pod) })
	case deleting:
		offer("terminates", func() { s.endPod(pod, exitTerminated, "") })
	case !record.shutdownAskedAt.IsZero() && s.due(record.shutdownAskedAt.Add(record.work.shutsDownIn)):
		offer("sees the shutdown of", func() {
			s.counts[safeShutdowns]++
			s.endPod(pod, exitTerminated, "")
		})
	case deadline != nil && s.due(started.Add(time.Duration(*deadline)*time.Second)):
		const message = "Pod was active on the node longer than the specified deadline"
		offer("expires", func() { s.endPod(pod, exitTerminated, message) })
	case !record.work.serves && s.due(started.Add(record.work.takes)):
		offer("finishes", func() { s.endPod(pod, record.work.exitCode, "") })
	}
}

// exec simulates the one command that these workflows need, which asks a step to shut down. Its stream always breaks.
func (s *simulation) exec(c *call) *http.Response {
	if pod := s.api.Get(c.Key); pod != nil && pod.PodStatus.Phase == corev1.PodRunning {
		record := s.checker.pods[pod.UID]
		s.checker.checkShutdown(record)
		record.shutdownAskedAt = cmp.Or(record.shutdownAskedAt, time.Now())
	}
	return c.Refuse(errConnection)
}

// setStatus also binds the pod.
func (s *simulation) setStatus(pod *kube.Object, status *corev1.PodStatus) {
	next, spec := pod.Copy(), *pod.PodSpec
	spec.NodeName = "node"
	next.PodSpec, next.PodStatus = &spec, status
	s.must(s.api.Update(next))
}

func (s *simulation) startPod(pod *kube.Object) {
	now := kube.Now()
	exited := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{StartedAt: now, FinishedAt: now}}
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
	s.setStatus(pod, &corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: &now, PodIP: "192.0.2.1",
		InitContainerStatuses: statuses(pod.PodSpec.InitContainers, exited),
		ContainerStatuses:     statuses(pod.PodSpec.Containers, running),
	})
}

// endPod reports as the executor does. The message is the kubelet's, if it has failed the pod.
func (s *simulation) endPod(pod *kube.Object, code int32, message string) {
	status := *pod.PodStatus
	end := &corev1.ContainerStateTerminated{ExitCode: code, StartedAt: *status.StartTime, FinishedAt: kube.Now()}
	if run := exectest.Wanted(exectest.Main(pod.PodSpec).Command); run != nil {
		outputs := &execapi.Report{Parameters: map[string]string{}}
		for _, parameter := range run.Parameters {
			outputs.Parameters[parameter.Name] = s.checker.pods[pod.UID].work.output
		}
		end.Message, _ = execapi.Encode(outputs, "", run.Limit) // it is too short to need the log
	}
	status.Phase, status.Message = corev1.PodSucceeded, message
	if code != 0 {
		status.Phase = corev1.PodFailed
	}
	status.ContainerStatuses = statuses(pod.PodSpec.Containers, corev1.ContainerState{Terminated: end})
	s.setStatus(pod, &status)
}

func statuses(containers []corev1.Container, state corev1.ContainerState) []corev1.ContainerStatus {
	list := make([]corev1.ContainerStatus, len(containers))
	for i := range containers {
		list[i] = corev1.ContainerStatus{Name: containers[i].Name, State: state, Ready: state.Running != nil}
	}
	return list
}

func (s *simulation) offerCollector(obj *kube.Object, all []*kube.Object) {
	offer := func(play func()) { s.offerAct(s.mix.collector, "garbage collector:", obj, play) }
	if inForeground(obj) && !slices.ContainsFunc(all, func(other *kube.Object) bool { return ownerOf(other) == obj.UID }) {
		offer(func() {
			next := obj.Copy()
			next.RemoveFinalizer(metav1.FinalizerDeleteDependents)
			s.must(s.api.Update(next))
		})
	}
	if uid := ownerOf(obj); uid != "" && obj.DeletionTimestamp == nil {
		if owner := s.checker.workflows[uid]; owner.gone || inForeground(owner.object) {
			offer(func() { s.must(s.api.Delete(obj.Key(), metav1.DeleteOptions{})) })
		}
	}
}

func inForeground(obj *kube.Object) bool {
	return obj.DeletionTimestamp != nil && slices.Contains(obj.Finalizers, metav1.FinalizerDeleteDependents)
}

func ownerOf(obj *kube.Object) types.UID {
	if len(obj.OwnerReferences) == 0 {
		return ""
	}
	return obj.OwnerReferences[0].UID
}

func hasFinalizer(pod *kube.Object) bool {
	return pod != nil && slices.Contains(pod.Finalizers, workflow.PodFinalizer)
}
