// Package manifests holds the kustomize trees that install Tiphys, and embeds the
// CRDs so that the embedded cluster serves the same ones as a real cluster.
package manifests

import (
	"embed"
	"fmt"
	"io/fs"
)

//go:embed crds/*workflow*.yaml
var crds embed.FS

// CRDs returns the custom resource definitions, one YAML document each.
func CRDs() ([][]byte, error) {
	paths, err := fs.Glob(crds, "crds/*")
	if err != nil {
		return nil, fmt.Errorf("list embedded CRDs: %w", err)
	}
	docs := make([][]byte, len(paths))
	for i, path := range paths {
		if docs[i], err = crds.ReadFile(path); err != nil {
			return nil, fmt.Errorf("read embedded CRD: %w", err)
		}
	}
	return docs, nil
}
