package node

import (
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func TestReadinessFollowsTheProbes(t *testing.T) {
	var healthy atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !healthy.Load() || r.URL.Path != "/ready" || r.Header.Get("Who") != "probe" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	port := int32(server.Listener.Addr().(*net.TCPAddr).Port)

	main := shell("main", "echo up; exec sleep 600")
	main.Ports = []corev1.ContainerPort{{Name: "web", ContainerPort: port}}
	main.StartupProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(port)}}}
	main.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 60, FailureThreshold: 1, ProbeHandler: corev1.ProbeHandler{
		HTTPGet: &corev1.HTTPGetAction{Path: "ready", Port: intstr.FromString("web"), HTTPHeaders: []corev1.HTTPHeader{{Name: "Who", Value: "probe"}}},
	}}
	c := anyCluster(t)
	c.runUntilOutput(newPod("p", main))
	pod := c.await("p", func(pod *corev1.Pod) bool { return *pod.Status.ContainerStatuses[0].Started })
	expect(t, "ready at first", ready(pod) || pod.Status.ContainerStatuses[0].Ready, false)

	healthy.Store(true)
	pod = c.await("p", ready)
	expect(t, "the container's readiness", pod.Status.ContainerStatuses[0].Ready, true)
	expect(t, "the pod's IP", pod.Status.PodIP, "127.0.0.1")
	healthy.Store(false)
	c.await("p", func(pod *corev1.Pod) bool { return !ready(pod) })
}

func TestSidecarsStartupProbeHoldsBackTheMainContainer(t *testing.T) {
	inBothModes(t, Options{}, func(t *testing.T, c *cluster) {
		shared := corev1.VolumeMount{Name: "shared", MountPath: "/shared"}
		// Only a probe makes the file, and only the second one passes.
		side := shell("side", "exec sleep 600", shared)
		side.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		side.StartupProbe = &corev1.Probe{TimeoutSeconds: 60, ProbeHandler: corev1.ProbeHandler{
			Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "echo probed >>/shared/log; test $(wc -l </shared/log) = 2"}},
		}}
		pod := withVolume(newPod("p", shell("main", "cat /shared/log", shared)), "shared", corev1.VolumeSource{})
		pod.Spec.InitContainers = []corev1.Container{side}
		c.expectSuccess(c.runToEnd(pod), "probed\nprobed\n")
	})
}
