// Package artifact owns the moving of artifacts between a file system and the
// places that keep them. It talks to no Kubernetes API.
package artifact

import (
	"context"
	"errors"
	"io/fs"

	"github.com/tiphys-io/tiphys/workflow"
)

// ErrNotFound says that there is nothing at an input's location, or at an output's path.
var ErrNotFound = errors.New("not found")

// Mover moves artifacts that are expanded and located in full. It is safe for concurrent use.
type Mover struct {
	// Secret returns the value of a Secret's key, or access.ErrNoSecret. In a pod it is access.ReadSecret.
	Secret func(name, key string) ([]byte, error)
	// StoreURL is where the built-in store is, and StoreCA the PEM that vouches for it if one is needed.
	StoreURL, StoreCA string
	// StoreTokenFile is read for each request. In a pod it is access.StoreTokenFile.
	StoreTokenFile string
	// Namespace is the workflow's.
	Namespace string
	// Scratch is a writable directory for what cannot be streamed.
	Scratch string
	// Warn, if set, is told of each failure that will be retried.
	Warn func(error)
}

// Load puts an artifact at dest, unpacked and with its mode.
func (m *Mover) Load(ctx context.Context, a *workflow.Artifact, dest string) error {
	return errors.ErrUnsupported
}

// Save packs the file or directory at src and stores it at the artifact's location.
func (m *Mover) Save(ctx context.Context, a *workflow.Artifact, fsys fs.FS, name string) error {
	return errors.ErrUnsupported
}

// Delete removes the file or directory at a location, if there is one.
func (m *Mover) Delete(ctx context.Context, l *workflow.ArtifactLocation) error {
	return errors.ErrUnsupported
}
