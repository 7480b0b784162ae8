package manifests

import (
	"bytes"
	"path/filepath"
	"testing"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// kustomize does what kubectl kustomize does.
func kustomize(t *testing.T, dir string) []byte {
	t.Helper()
	objects, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		t.Fatalf("%s: %v", dir, err)
	}
	out, err := objects.AsYaml()
	if err != nil {
		t.Fatalf("%s: %v", dir, err)
	}
	return out
}

func TestEveryOverlayHasTheController(t *testing.T) {
	overlays, err := filepath.Glob("overlays/*")
	if len(overlays) == 0 {
		t.Fatalf("found no overlay (%v)", err)
	}
	for _, dir := range overlays {
		if !bytes.Contains(kustomize(t, dir), []byte("image: tiphys-controller:dev\n")) {
			t.Errorf("%s does not name the image that a release replaces", dir)
		}
	}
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
		for _, text := range []string{"group: argoproj.io", "kind: Namespace\n", "namespace: tiphys\n", "name: workflow-controller"} {
			if bytes.Contains(out, []byte(text)) {
				t.Errorf("%s has %q", dir, text)
			}
		}
		if !bytes.Contains(out, []byte("name: workflowsegments.tiphys.io\n")) {
			t.Errorf("%s lacks the CRD that Argo does not have", dir)
		}
		if !bytes.Contains(out, []byte("name: tiphys-controller\n  namespace: argo\nspec:")) {
			t.Errorf("%s has no Deployment in Argo's namespace", dir)
		}
	}
}
