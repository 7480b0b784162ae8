package defaults

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestATemplatesTolerationsAddToTheDefaultsByKey(t *testing.T) {
	tolerating := func(tolerations ...corev1.Toleration) *workflow.Template {
		return &workflow.Template{PodSettings: workflow.PodSettings{Tolerations: tolerations}}
	}
	own, spot := corev1.Toleration{Key: "gpu", Value: "own"}, corev1.Toleration{Key: "spot"}
	merged, err := Apply(tolerating(own), tolerating(corev1.Toleration{Key: "gpu", Value: "default"}, spot))
	if err != nil {
		t.Fatal(err)
	}
	if want := []corev1.Toleration{own, spot}; !slices.Equal(merged.Tolerations, want) {
		t.Errorf("got %v, want %v", merged.Tolerations, want)
	}
}
