package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// push gives each image one tag for all its architectures. It uses Docker's credentials.
func (r *release) push(out io.Writer) error {
	if r.registry == "" {
		return errors.New("pushing needs the REGISTRY that the release was built for")
	}
	for _, program := range images {
		tag, err := name.NewTag(r.imageName(program))
		if err != nil {
			return err
		}
		index, err := r.index(program, tag)
		if err != nil {
			return err
		}
		if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return fmt.Errorf("pushing %s: %w", tag, err)
		}
		_, _ = fmt.Fprintln(out, "Pushed", tag)
	}
	return nil
}

// index combines a program's images for all architectures. It refuses images built under another name, because their
// install.yaml refers to that name.
func (r *release) index(program string, tag name.Tag) (v1.ImageIndex, error) {
	files, err := filepath.Glob(filepath.Join(r.dir, r.fileName(program, platform{"linux", "*"})+".tar"))
	if err != nil {
		return nil, err
	}
	if files == nil {
		return nil, fmt.Errorf("%s has no image of %s: run make dist with the same VERSION and REGISTRY first", r.dir, program)
	}
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, file := range files {
		image, err := tarball.ImageFromPath(file, &tag)
		if err != nil {
			return nil, fmt.Errorf("%s: %w; was it built for this REGISTRY?", file, err)
		}
		config, err := image.ConfigFile()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()},
		})
	}
	return index, nil
}
