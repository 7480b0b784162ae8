package engine_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

func TestEachCauseOfARefusalIsLearnedOnce(t *testing.T) {
	plain := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Command: []string{"sh"}}}}}
	loading := plain.DeepCopy()
	loading.Spec.InitContainers = []corev1.Container{
		{Command: []string{"/tiphys-agent"}, SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(0))}},
	}
	loading.Spec.Containers = append(loading.Spec.Containers, corev1.Container{Command: []string{"/tiphys-exec"}, Lifecycle: &corev1.Lifecycle{}})
	for refusal, want := range map[string]bool{
		"denied request: postStart hooks are not allowed":                             true,
		"failed quota: q: must specify limits.memory for: init":                       true,
		"maximum cpu usage per Container is 200m, but limit is 500m":                  true,
		"unable to validate against any security context constraint":                  true,
		"validation error: Running as root is not allowed":                            true,
		`error looking up service account ns/rootless: serviceaccount "it" not found`: false,
	} {
		var learned facts.Admission
		if learned.Learn(learned, plain, refusal) {
			t.Errorf("%s: a pod with no container of ours is built again", refusal)
		}
		if got := learned.Learn(learned, loading, refusal); got != want {
			t.Errorf("%s: built again is %t", refusal, got)
		}
		if learned.Learn(learned, loading, refusal) {
			t.Errorf("%s: it is built a third time", refusal)
		}
	}
}
