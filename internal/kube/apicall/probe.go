package apicall

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podCreator spares the agent, which imports this package, the typed clients and their scheme.
type podCreator interface {
	Create(ctx context.Context, pod *corev1.Pod, options metav1.CreateOptions) (*corev1.Pod, error)
}

// Probe pretends to create a pod. Its error tells whether the namespace is Terminating, with no right to read namespaces.
func Probe(ctx context.Context, pods podCreator, image string) error {
	// Pod Security judges a dry run too, and would warn of it.
	restricted := &corev1.SecurityContext{
		RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	_, err := pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "tiphys-probe-"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image, SecurityContext: restricted}}},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}
