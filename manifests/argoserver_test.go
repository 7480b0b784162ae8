package manifests

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestArgoServersValuesSayWhatItsPatchDoes(t *testing.T) {
	type server struct {
		VolumeMounts    []corev1.VolumeMount `json:"volumeMounts"`
		ExtraContainers []corev1.Container   `json:"extraContainers"`
		Volumes         []corev1.Volume      `json:"volumes"`
	}
	var patch appsv1.Deployment
	var values map[string]server
	for file, into := range map[string]any{"deployment.yaml": &patch, "values.yaml": &values} {
		text, err := os.ReadFile("components/argo-server/" + file)
		if err == nil {
			err = yaml.UnmarshalStrict(text, into)
		}
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
	}
	pod := patch.Spec.Template.Spec
	if diff := cmp.Diff(server{pod.Containers[0].VolumeMounts, pod.Containers[1:], pod.Volumes}, values["server"]); diff != "" {
		t.Errorf("-patch +values:\n%s", diff)
	}
}
