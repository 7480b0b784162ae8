package manifests

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/podsecuritytest"
)

// violations judges the Deployments of a tree, of which there must be one at least.
func violations(t *testing.T, dir string) (all string) {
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
		found, all = true, all+podsecuritytest.Violations(t, &pod.ObjectMeta, &pod.Spec)
	}
	if !found {
		t.Fatalf("%s has no Deployment", dir)
	}
	return all
}

func TestEveryOverlayMeetsTheRestrictedStandard(t *testing.T) {
	overlays, err := filepath.Glob("overlays/*")
	if err != nil || len(overlays) == 0 {
		t.Fatalf("found no overlays: %v", err)
	}
	for _, dir := range append(overlays, "base") {
		if got := violations(t, dir); got != "" {
			t.Errorf("%s: %s", dir, got)
		}
	}
	if got := violations(t, "../e2e/manifests"); !strings.Contains(got, "claim-volume") {
		t.Errorf("the init container that runs as root is judged %q", got)
	}
}
