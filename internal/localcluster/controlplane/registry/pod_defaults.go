package registry

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func setPodDefaults(pod *corev1.Pod) {
	spec := &pod.Spec
	spec.RestartPolicy = cmp.Or(spec.RestartPolicy, corev1.RestartPolicyAlways)
	spec.DNSPolicy = cmp.Or(spec.DNSPolicy, corev1.DNSClusterFirst)
	spec.SchedulerName = cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName)
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, "default")
	defaultGrace := ptr.To[int64](corev1.DefaultTerminationGracePeriodSeconds)
	spec.TerminationGracePeriodSeconds = cmp.Or(spec.TerminationGracePeriodSeconds, defaultGrace)
	if spec.SecurityContext == nil {
		spec.SecurityContext = &corev1.PodSecurityContext{}
	}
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
		if c.Resources.Requests == nil {
			c.Resources.Requests = corev1.ResourceList{}
		}
		if _, ok := c.Resources.Requests[name]; !ok {
			c.Resources.Requests[name] = limit.DeepCopy()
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
