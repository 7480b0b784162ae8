package main

import (
	"bytes"
	"fmt"
	"path/filepath"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// render does what kubectl kustomize does, and names the release's images.
func (r *release) render(overlay string) ([]byte, error) {
	if !filepath.IsAbs(overlay) {
		overlay = filepath.Join(r.root, overlay)
	}
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionLegacy // the namespace and the CRDs come before what needs them
	objects, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), overlay)
	if err != nil {
		return nil, fmt.Errorf("OVERLAY %s: %w", overlay, err)
	}
	manifest, err := objects.AsYaml()
	if err != nil {
		return nil, fmt.Errorf("OVERLAY %s: %w", overlay, err)
	}
	manifest = r.nameImages(manifest)
	for _, program := range images {
		if !bytes.Contains(manifest, []byte(r.imageName(program))) {
			return nil, fmt.Errorf("OVERLAY %s does not name the image %s:dev, so it would not run this release",
				overlay, program)
		}
	}
	return manifest, nil
}

// nameImages replaces the :dev images in the text, since kustomize's transformer misses images named in flags. An image
// that an overlay has moved to another registry is left alone.
func (r *release) nameImages(manifest []byte) []byte {
	for _, program := range images {
		for _, before := range []string{" ", "="} {
			manifest = bytes.ReplaceAll(manifest, []byte(before+program+":dev\n"), []byte(before+r.imageName(program)+"\n"))
		}
	}
	return manifest
}
