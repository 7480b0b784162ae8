package manifests

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestStoreComponentsCompose(t *testing.T) {
	withTLS := t.TempDir()
	if err := os.CopyFS(filepath.Join(withTLS, "manifests"), os.DirFS(".")); err != nil {
		t.Fatal(err)
	}
	overlay := "resources: [manifests/base]\ncomponents: [manifests/components/store, manifests/components/store-tls]\n"
	if err := os.WriteFile(filepath.Join(withTLS, "kustomization.yaml"), []byte(overlay), 0o600); err != nil {
		t.Fatal(err)
	}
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
