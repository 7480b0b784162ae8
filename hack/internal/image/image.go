// Package image packs static binaries into an image tarball that "docker load"
// and "ctr images import" accept. It needs no daemon and no base image, and the
// same binaries always give the same bytes.
package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// user is numeric so that the kubelet can verify runAsNonRoot.
const user = "65532:65532"

// searchPath is what most runtimes give an image that has none.
const searchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// aliases are further names of programs, which a container's command finds on the PATH. Argo's Deployment starts that one.
var aliases = map[string]string{"tiphys-controller": "usr/local/bin/workflow-controller"}

var epoch = time.Unix(0, 0).UTC()

// Write packs binaries that were built for linux/arch into a tarball. The first is the entrypoint.
func Write(output, tag, arch string, binaries ...string) error {
	reference, err := name.NewTag(tag)
	if err != nil {
		return fmt.Errorf("the image's name: %w", err)
	}
	image, err := build(binaries, arch)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(output), 0o755); err != nil {
		return err
	}
	return tarball.WriteToFile(output, reference, image)
}

// build gives each binary a layer, so that a registry stores one that is in two images only once.
func build(binaries []string, arch string) (v1.Image, error) {
	var layers []v1.Layer
	for _, binary := range binaries {
		content, err := os.ReadFile(binary)
		if err != nil {
			return nil, err
		}
		layer, err := layerOf(filepath.Base(binary), content)
		if err != nil {
			return nil, err
		}
		layers = append(layers, layer)
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		Created:      v1.Time{Time: epoch},
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Entrypoint: []string{"/" + filepath.Base(binaries[0])}, User: user, Env: []string{searchPath}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers...)
}

func layerOf(file string, content []byte) (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := w.WriteHeader(&tar.Header{Name: file, Mode: 0o755, Size: int64(len(content)), ModTime: epoch}); err != nil {
		return nil, err
	}
	_, err := w.Write(content)
	if alias := aliases[file]; alias != "" && err == nil {
		err = w.WriteHeader(&tar.Header{Name: alias, Typeflag: tar.TypeSymlink, Linkname: "/" + file, Mode: 0o777, ModTime: epoch})
	}
	if err := errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithCompressedCaching)
}
