package manifests

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/testing/podsecuritytest"
)

// violations judges the Deployments of a tree, of which there must be one at least, without the excused init container.
func violations(t *testing.T, dir, excused string) (all string) {
	t.Helper()
	found := false
	for document := range bytes.SplitSeq(kustomize(t, dir), []byte("\n---\n")) {
		if !bytes.Contains(document, []byte("\nkind: Deployment\n")) {
			continue
		}
		var deployment appsv1.Deployment
		if err := yaml.UnmarshalStrict(document, &deployment); err != nil {
			t.Fatalf("%s: %v", dir, err)
		}
		pod := &deployment.Spec.Template
		pod.Spec.InitContainers = slices.DeleteFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == excused })
		found, all = true, all+podsecuritytest.Violations(t, &pod.ObjectMeta, &pod.Spec)
	}
	if !found {
		t.Fatalf("%s has no Deployment", dir)
	}
	return all
}

func TestOnlyTheStoresInitContainerBreaksTheRestrictedStandard(t *testing.T) {
	excused := map[string]string{"overlays/store": "claim-volume"}
	overlays, err := filepath.Glob("overlays/*")
	if err != nil || len(overlays) == 0 {
		t.Fatalf("found no overlays: %v", err)
	}
	for _, dir := range append(overlays, "base") {
		if got := violations(t, dir, excused[dir]); got != "" {
			t.Errorf("%s: %s", dir, got)
		}
	}
	if got := violations(t, "overlays/store", ""); !strings.Contains(got, "claim-volume") {
		t.Errorf("the init container that runs as root is judged %q", got)
	}
}
