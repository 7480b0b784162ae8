package registry

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

var pods = &kind[*corev1.Pod]{
	gvr:         corev1.SchemeGroupVersion.WithResource("pods"),
	shortNames:  []string{"po"},
	categories:  []string{"all"},
	setDefaults: setPodDefaults,
	prepareCreate: func(pod *corev1.Pod) {
		pod.Generation = 1
		pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
	},
	prepareUpdate: func(pod, old *corev1.Pod) {
		if !ptr.Equal(pod.Spec.ActiveDeadlineSeconds, old.Spec.ActiveDeadlineSeconds) {
			pod.Generation++
		}
	},
	validate:       validatePod,
	validateUpdate: validatePodUpdate,
	copyStatus:     func(to, from *corev1.Pod) { to.Status = from.Status },
	gracePeriod:    podGracePeriod,
	fields: func(pod *corev1.Pod) fields.Set {
		return fields.Set{
			"spec.nodeName":           pod.Spec.NodeName,
			"spec.restartPolicy":      string(pod.Spec.RestartPolicy),
			"spec.schedulerName":      pod.Spec.SchedulerName,
			"spec.serviceAccountName": pod.Spec.ServiceAccountName,
			"status.phase":            string(pod.Status.Phase),
			"status.podIP":            pod.Status.PodIP,
		}
	},
	watchIndex: "spec.nodeName",
	columns: []column[*corev1.Pod]{
		{name: "Ready", cell: podReadyCell},
		{name: "Status", cell: podStatusCell},
		{name: "Restarts", cell: podRestartsCell},
		{name: "IP", wide: true, cell: func(pod *corev1.Pod) string { return cmp.Or(pod.Status.PodIP, "<none>") }},
		{name: "Node", wide: true, cell: func(pod *corev1.Pod) string { return cmp.Or(pod.Spec.NodeName, "<none>") }},
	},
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// podGracePeriod is zero where no node has anything left to stop.
func podGracePeriod(pod *corev1.Pod, requested *int64) int64 {
	if pod.Spec.NodeName == "" || finished(pod) {
		return 0
	}
	period := ptr.Deref(cmp.Or(requested, pod.Spec.TerminationGracePeriodSeconds), 0)
	if period < 0 {
		return 1
	}
	return period
}

func podReadyCell(pod *corev1.Pod) string {
	ready := 0
	for _, status := range pod.Status.ContainerStatuses {
		if status.Ready {
			ready++
		}
	}
	return fmt.Sprintf("%d/%d", ready, len(pod.Spec.Containers))
}

func podRestartsCell(pod *corev1.Pod) string {
	restarts := 0
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		restarts += int(status.RestartCount)
	}
	return strconv.Itoa(restarts)
}

// podStatusCell gives the most specific reason for the pod's state.
func podStatusCell(pod *corev1.Pod) string {
	if pod.DeletionTimestamp != nil && !finished(pod) {
		return "Terminating"
	}
	if pod.Status.Reason != "" {
		return pod.Status.Reason
	}
	if reason := failureReason(pod.Status.InitContainerStatuses); reason != "" {
		return "Init:" + reason
	}
	if pod.Status.Phase == corev1.PodSucceeded {
		return "Completed"
	}
	return cmp.Or(failureReason(pod.Status.ContainerStatuses), string(pod.Status.Phase))
}

func failureReason(statuses []corev1.ContainerStatus) string {
	for _, status := range statuses {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			return waiting.Reason
		}
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return cmp.Or(ended.Reason, "Error")
		}
	}
	return ""
}

func setPodDefaults(pod *corev1.Pod) {
	spec := &pod.Spec
	spec.RestartPolicy = cmp.Or(spec.RestartPolicy, corev1.RestartPolicyAlways)
	spec.DNSPolicy = cmp.Or(spec.DNSPolicy, corev1.DNSClusterFirst)
	spec.SchedulerName = cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName)
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, "default")
	defaultGrace := ptr.To[int64](corev1.DefaultTerminationGracePeriodSeconds)
	spec.TerminationGracePeriodSeconds = cmp.Or(spec.TerminationGracePeriodSeconds, defaultGrace)
	spec.SecurityContext = cmp.Or(spec.SecurityContext, &corev1.PodSecurityContext{})
	for i := range spec.InitContainers {
		setContainerDefaults(&spec.InitContainers[i])
	}
	for i := range spec.Containers {
		setContainerDefaults(&spec.Containers[i])
	}
	for i := range spec.Volumes {
		setVolumeDefaults(&spec.Volumes[i].VolumeSource)
	}
}

func setContainerDefaults(c *corev1.Container) {
	c.TerminationMessagePath = cmp.Or(c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	c.TerminationMessagePolicy = cmp.Or(c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	c.ImagePullPolicy = cmp.Or(c.ImagePullPolicy, defaultPullPolicy(c.Image))
	for i := range c.Ports {
		c.Ports[i].Protocol = cmp.Or(c.Ports[i].Protocol, corev1.ProtocolTCP)
	}
	for name, limit := range c.Resources.Limits {
		if _, ok := c.Resources.Requests[name]; !ok {
			lazymap.Set(&c.Resources.Requests, name, limit.DeepCopy())
		}
	}
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
		if probe != nil {
			probe.TimeoutSeconds = cmp.Or(probe.TimeoutSeconds, 1)
			probe.PeriodSeconds = cmp.Or(probe.PeriodSeconds, 10)
			probe.SuccessThreshold = cmp.Or(probe.SuccessThreshold, 1)
			probe.FailureThreshold = cmp.Or(probe.FailureThreshold, 3)
		}
	}
}

func defaultPullPolicy(image string) corev1.PullPolicy {
	last := image[strings.LastIndexByte(image, '/')+1:]
	if strings.HasSuffix(last, ":latest") || !strings.Contains(last, ":") {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func setVolumeDefaults(v *corev1.VolumeSource) {
	setMode := func(mode **int32) { *mode = cmp.Or(*mode, ptr.To[int32](0o644)) }
	switch {
	case *v == corev1.VolumeSource{}:
		v.EmptyDir = &corev1.EmptyDirVolumeSource{}
	case v.ConfigMap != nil:
		setMode(&v.ConfigMap.DefaultMode)
	case v.Secret != nil:
		setMode(&v.Secret.DefaultMode)
	case v.DownwardAPI != nil:
		setMode(&v.DownwardAPI.DefaultMode)
	case v.Projected != nil:
		setMode(&v.Projected.DefaultMode)
	}
}
