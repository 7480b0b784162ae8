package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// storeDriver leads to the built-in store, or else to an artifact plugin.
func (m *Mover) storeDriver(location *workflow.ArtifactLocation) (driver, error) {
	l := location.Plugin
	switch {
	case l.Name != workflow.StoreName:
		return m.pluginDriver(l)
	case m.StoreURL == "" && m.Store == nil:
		return nil, errors.New("the controller has no built-in store: install manifests/overlays/store")
	}
	isPackage, err := l.IsPackage()
	if err != nil {
		return nil, fmt.Errorf("plugin.%w", err)
	}
	store := m.Store
	if store == nil {
		if store, err = client.New(client.Options{URL: m.StoreURL, CA: m.StoreCA, Token: client.TokenFile(m.StoreTokenFile)}); err != nil {
			return nil, err
		}
	}
	if isPackage {
		return (&storedPackage{mover: m, store: store}).at(l.Key)
	}
	d := m.keyedIn(&storeBucket{mover: m, store: store.Marking(m.mark(l.Key))}, locateInStore, l.Key)
	if l.Key == "" {
		return wholeStore{d}, nil
	}
	return d, nil
}

func locateInStore(written string) (name, key string) {
	key = artifactcreds.StoreKey(written)
	if key == "" || strings.HasSuffix(written, "/") {
		key += "/"
	}
	return fmt.Sprintf("key %q of the built-in store", written), key
}

var errNoKey = errors.New("plugin.key is empty")

// wholeStore is the driver of a location with no key, which can only be listed.
type wholeStore struct{ *keyed }

func (wholeStore) load(context.Context, *stagedInput) error { return errNoKey }
func (wholeStore) save(context.Context, *output) error      { return errNoKey }

// storeBucket is the artifacts of the mover's namespace.
type storeBucket struct {
	mover *Mover
	store *client.Client
}

func storeError(err error) error {
	if errors.Is(err, client.ErrNotFound) {
		return ErrNotFound
	}
	return err
}

func (b *storeBucket) get(ctx context.Context, key string) (io.ReadCloser, error) {
	download, err := b.store.GetArtifact(ctx, b.mover.Namespace, key)
	if err != nil {
		return nil, storeError(err)
	}
	return download, nil
}

func (b *storeBucket) list(ctx context.Context, prefix string) ([]string, error) {
	artifacts, err := b.store.ListArtifacts(ctx, b.mover.Namespace, prefix)
	keys := make([]string, len(artifacts))
	for i := range artifacts {
		keys[i] = artifacts[i].Key
	}
	return keys, err
}

func (b *storeBucket) put(ctx context.Context, key string, content payload) error {
	return b.mover.upload(ctx, content, func(r io.Reader) error {
		_, err := b.store.PutArtifact(ctx, b.mover.Namespace, key, r, content.size)
		return err
	})
}

// storedPackage is the driver of one version of a package, or of a part of one.
type storedPackage struct {
	mover   *Mover
	store   *client.Client
	ref     storeapi.Ref
	subPath string
}

func (p *storedPackage) at(key string) (driver, error) {
	name, subPath, _ := strings.Cut(key, "/")
	ref, err := storeapi.ParseRef(p.mover.Namespace, name)
	return &storedPackage{mover: p.mover, store: p.store, ref: ref, subPath: subPath}, err
}

func (p *storedPackage) String() string { return "package " + p.ref.String() }

func (p *storedPackage) load(ctx context.Context, into *stagedInput) error {
	err := p.mover.retry(ctx, func() error {
		download, err := p.store.GetPackage(ctx, p.ref)
		if err != nil {
			return storeError(err)
		}
		defer func() { _ = download.Close() }()
		return into.receive(download, cmp.Or(download.Format, storeapi.FormatFile))
	})
	if err != nil || p.subPath == "" {
		return err
	}
	return into.selectSubPath(p.subPath)
}

// save publishes a file as it is unless the artifact asks otherwise, as `tiphys package upload` does.
func (p *storedPackage) save(ctx context.Context, from *output) error {
	if p.ref.Version == storeapi.Latest || p.subPath != "" {
		return errors.New("the key of a package that is published must be name@version")
	}
	format := cmp.Or(from.format, storeapi.FormatFile)
	if from.format == "" && from.info.IsDir() {
		format = storeapi.FormatTar
	}
	from.source.Top = p.ref.Name
	from.source.Reproducible = true
	content, err := from.packed(format)
	if err != nil {
		return err
	}
	return p.mover.upload(ctx, content, func(r io.Reader) error {
		_, err := p.store.PutPackage(ctx, p.ref, r, client.Upload{Format: format, Size: content.size})
		return err
	})
}
