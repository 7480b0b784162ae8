package node

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestPostStartHookHoldsBackTheNextContainer(t *testing.T) {
	inBothModes(t, Options{}, func(t *testing.T, c *cluster) {
		run := func(name, hook string) *corev1.Pod {
			shared := corev1.VolumeMount{Name: "shared", MountPath: "/shared"}
			first := shell("first", "until [ -e /shared/read ]; do sleep 0.01; done", shared)
			exec := &corev1.ExecAction{Command: []string{"sh", "-c", "sleep 0.2; echo hooked >/shared/file; " + hook}}
			first.Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: exec}}
			pod := newPod(name, first, shell("main", "cat /shared/file; touch /shared/read", shared))
			pod.Spec.Volumes = []corev1.Volume{{Name: "shared", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
			return c.runToEnd(pod)
		}
		c.expectSuccess(run("passes", "true"), "hooked\n")

		pod := run("fails", "false")
		expect(t, "the exit code after a failed hook", outcome(t, pod, "first").ExitCode, 137)
		expect(t, "the next container's", outcome(t, pod, "main").ExitCode, 0)
	})
}
