package manifests

import (
	"bytes"
	"os/exec"
	"testing"
)

func kustomize(t *testing.T, dir string) []byte {
	t.Helper()
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Skip("kubectl is not installed")
	}
	out, err := exec.CommandContext(t.Context(), "kubectl", "kustomize", dir).CombinedOutput()
	if err != nil {
		t.Fatalf("kubectl kustomize %s: %v\n%s", dir, err, out)
	}
	return out
}

func TestEveryInstalledCRDIsEmbedded(t *testing.T) {
	embedded, err := CRDs()
	if err != nil {
		t.Fatal(err)
	}
	if installed := bytes.Count(kustomize(t, "crds"), []byte("kind: CustomResourceDefinition")); installed != len(embedded) {
		t.Errorf("%d CRDs are installed and %d embedded", installed, len(embedded))
	}
}

func TestEachTreeGrantsOnlyWhatItPromises(t *testing.T) {
	for dir, mentions := range map[string]map[string]bool{
		"base":                      {"ClusterRole": true, "secrets": false, "serviceaccounts": false, "--namespaced": false, "pods/exec": true, "poddisruptionbudgets": true},
		"overlays/namespaced":       {"ClusterRole": false, "secrets": false, "pods/log": true, "--namespaced": true},
		"overlays/on-delete":        {"secrets": true, "serviceaccounts": false},
		"overlays/private-registry": {"secrets": true, "serviceaccounts": true},
	} {
		out := kustomize(t, dir)
		for word, want := range mentions {
			if got := bytes.Contains(out, []byte(word)); got != want {
				t.Errorf("%s mentions %s: %t, want %t", dir, word, got, want)
			}
		}
	}
}

func TestOverlaysBesideArgoLeaveItsObjectsAlone(t *testing.T) {
	for _, dir := range []string{"overlays/in-place", "overlays/canary"} {
		out := kustomize(t, dir)
		for _, text := range []string{"kind: CustomResourceDefinition", "kind: Namespace\n", "namespace: tiphys\n", "name: workflow-controller"} {
			if bytes.Contains(out, []byte(text)) {
				t.Errorf("%s has %q", dir, text)
			}
		}
		if !bytes.Contains(out, []byte("name: tiphys-controller\n  namespace: argo\nspec:")) {
			t.Errorf("%s has no Deployment in Argo's namespace", dir)
		}
	}
}
