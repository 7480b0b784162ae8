// Package artifact owns the moving of artifacts between a file system and the
// locations that store them. It talks to no Kubernetes API.
package artifact

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
	"github.com/tiphys-io/tiphys/internal/runtime/redact"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// ErrNotFound says that there is nothing at an input's location, or at an output's path.
var ErrNotFound = errors.New("not found")

// Mover moves artifacts whose tags are expanded and whose locations are complete. It is safe for concurrent use.
type Mover struct {
	// Secret returns the value of a Secret's key, or artifactcreds.ErrNoSecret. In a pod it is artifactcreds.Dir.ReadSecret.
	Secret func(name, key string) ([]byte, error)
	// StoreURL is where the built-in store is, and StoreCA its CA in PEM, if one is needed.
	StoreURL, StoreCA string
	// StoreTokenFile is read for each request. In a pod it is artifactcreds.Dir.StoreTokenFile.
	StoreTokenFile string
	// Plugins is the directory that holds each artifact plugin's socket, or empty where there are none.
	Plugins string
	// Namespace is the workflow's.
	Namespace string
	// WorkflowUID, if set, goes into the mark of each file that is saved under a key.
	WorkflowUID string
	// Scratch is a writable directory for what cannot be streamed.
	Scratch string
	// RetryFor limits the total wait between the tries of one request. Zero means two minutes.
	RetryFor time.Duration
	// Warn, if set, is called with each failure that will be retried or passed over. It may be called concurrently.
	Warn func(error)

	// The fields below are for a mover outside the cluster.

	// Store, if set, stands in for StoreURL and its credentials.
	Store *client.Client
	// Dial, if set, makes the connections to object stores and HTTP servers.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Progress, if set, gets each byte that Load receives. It may be called concurrently.
	Progress io.Writer
	// Private lets no other user change what Load makes, whatever modes an archive has.
	Private bool
	// Personal is set if this machine's cloud identity is a person's, which a workflow's author must not be able to send elsewhere.
	Personal bool

	// hidden are the credentials that have been used, which no error may show.
	hidden redact.Secrets
	// identities let all artifacts share one token.
	identities identities
}

// Load puts an artifact at dest, unpacked and with its mode. Nothing appears there until all
// of it has arrived. A directory is merged into one that is there, which may be a mount point.
func (m *Mover) Load(ctx context.Context, a *workflow.Artifact, dest string) error {
	return m.with(&a.ArtifactLocation, func(d driver) error { return m.load(ctx, d, a, "", dest) })
}

// load keeps only subPath of the artifact, unless that is empty.
func (m *Mover) load(ctx context.Context, d driver, a *workflow.Artifact, subPath, dest string) error {
	into, err := newStagedInput(a, dest)
	if err != nil {
		return err
	}
	defer into.discard()
	into.progress = m.Progress
	if err = d.load(ctx, into); err == nil && subPath != "" {
		err = into.selectSubPath(subPath)
	}
	if err == nil && m.Private {
		err = makePrivate(into.content)
	}
	if err != nil {
		return err
	}
	return into.place()
}

// Save packs the file or directory of that name and stores it at the artifact's location. For modes, see archive.Source.
func (m *Mover) Save(ctx context.Context, a *workflow.Artifact, fsys fs.FS, name string, modes map[string]fs.FileMode) error {
	from, err := newOutput(a, archive.Source{FS: fsys, Name: name, Modes: modes})
	if err != nil {
		return err
	}
	return m.with(&a.ArtifactLocation, func(d driver) error {
		writable, ok := d.(saver)
		if !ok {
			return errors.New("this kind of location is for inputs only")
		}
		return writable.save(ctx, from)
	})
}

// Delete removes from a bucket the objects of one artifact, and none that anyone else wrote. There need be none.
func (m *Mover) Delete(ctx context.Context, bucket *workflow.ArtifactLocation, deletion storeapi.Deletion) error {
	return m.with(new(bucket.WithKey(deletion.Key)), func(d driver) error {
		collectable, ok := d.(deleter)
		if !ok {
			return errors.New("this kind of location cannot delete")
		}
		return collectable.delete(ctx, deletion)
	})
}

// List returns the keys of the files below a location's key, or of all in its bucket if that is empty.
func (m *Mover) List(ctx context.Context, l *workflow.ArtifactLocation) (keys []string, err error) {
	err = m.with(l, func(d driver) (err error) {
		listable, ok := d.(lister)
		if !ok {
			return errors.New("this kind of location cannot list its keys")
		}
		keys, err = listable.list(ctx)
		return err
	})
	return keys, err
}

// mark returns what tells artifact GC that a file belongs to this workflow's artifact at that key.
func (m *Mover) mark(key string) string {
	if m.WorkflowUID == "" {
		return ""
	}
	return storeapi.Mark(m.WorkflowUID, key)
}

func (m *Mover) with(l *workflow.ArtifactLocation, use func(driver) error) error {
	d, err := m.driverFor(l)
	if err != nil {
		return err
	}
	if err := use(d); err != nil {
		return m.hidden.Error(fmt.Errorf("%s: %w", d, err))
	}
	return nil
}

// secretReader reads several keys of Secrets, hides their values from errors, and keeps the first error.
type secretReader struct {
	mover *Mover
	err   error
}

// exact returns "" for a nil selector, and for an optional key that is missing.
func (s *secretReader) exact(field string, selector *corev1.SecretKeySelector) string {
	if selector == nil || selector.Name == "" || s.err != nil {
		return ""
	}
	value, err := s.mover.Secret(selector.Name, selector.Key)
	s.mover.hidden.Add(string(value))
	optional := errors.Is(err, artifactcreds.ErrNoSecret) && ptr.Deref(selector.Optional, false)
	if err != nil && !optional {
		s.err = fmt.Errorf("%s: key %q of Secret %q: %w", field, selector.Key, selector.Name, err)
	}
	return string(value)
}

// line drops the line break that a Secret made from a file ends with.
func (s *secretReader) line(field string, selector *corev1.SecretKeySelector) string {
	return strings.TrimRight(s.exact(field, selector), "\r\n")
}
