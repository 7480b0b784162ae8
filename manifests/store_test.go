package manifests

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

// writeOverlay returns a directory with a kustomization, and a copy of this one as manifests.
func writeOverlay(t *testing.T, kustomization string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, "manifests"), os.DirFS(".")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(kustomization), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestDatabaseAndStoreShareOnePortInOneNamespace(t *testing.T) {
	for _, parts := range []string{
		"resources: [manifests/overlays/in-place]\ncomponents: [manifests/components/store]\n",
		"resources: [manifests/overlays/store]\ncomponents: [manifests/components/database]\n",
		"resources: [manifests/overlays/store-s3]\ncomponents: [manifests/components/database]\n",
	} {
		out := kustomize(t, writeOverlay(t, "namespace: flows\n"+parts))
		for text, want := range map[string]int{
			"containerPort: 2747\n": 1, "targetPort: tiphys-store\n": 2, "--serve-archive\n": 1, "namespace: tiphys\n": 0, "namespace: argo\n": 0,
		} {
			if got := bytes.Count(out, []byte(text)); got != want {
				t.Errorf("%shas %q %d times, want %d", parts, text, got, want)
			}
		}
	}
}

func TestStoreComponentsCompose(t *testing.T) {
	withTLS := writeOverlay(t, "resources: [manifests/base]\ncomponents: [manifests/components/store, manifests/components/store-tls]\n")
	for dir, mentions := range map[string]map[string]bool{
		"overlays/store":            {"--packages-dir": true, "type: Recreate": true, "replicas: 1": true, "tokenreviews": true, "claim-volume": true},
		"overlays/store-restricted": {"--packages-dir": true, "fsGroup: 65532": true, "claim-volume": false},
		"overlays/store-s3":         {"tiphys-store-s3": true, "replicas: 2": true, "tokenreviews": true, "claimName": false},
		"../e2e/manifests":          {"--packages-dir": true, "secrets": true, "claim-volume": true},
		withTLS:                     {"--store-tls-dir": true, "- name: https": true, "claimName": true, "secretName": true, "runAsUser: 0": false},
	} {
		out := kustomize(t, dir)
		for word, want := range mentions {
			if got := bytes.Contains(out, []byte(word)); got != want {
				t.Errorf("%s mentions %s: %t, want %t", dir, word, got, want)
			}
		}
	}
}
