// Package storeplugin is the sidecar through which Argo's server reads the built-in store, as the artifact plugin "packages".
//
// Argo's server checks that its user may read a workflow, and then passes on whatever location that workflow's status has.
// So nothing in a request is trusted here: the store checks the grant in it, and serves only what that names.
package storeplugin

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/pluginrpc"
	"github.com/tiphys-io/tiphys/internal/store/client"
)

// Plugin is a pluginrpc.Reader, and no more.
type Plugin struct {
	// Store returns a client whose token has storeapi.ReaderAudience.
	Store func(context.Context) (*client.Client, error)
}

// A source is a location as the store knows it.
type source struct {
	store          *client.Client
	namespace, key string
}

// find has no default namespace to fall back on. Even with --namespaced, Argo's server reads the workflows of any that its user may.
func (p *Plugin) find(ctx context.Context, l pluginrpc.Location) (source, error) {
	key := artifactcreds.StoreKey(l.Key)
	signed, granted := strings.CutPrefix(l.Configuration, storeapi.GrantField)
	switch {
	case key == "":
		return source{}, errors.New("the location has no key")
	case !granted || signed == "":
		return source{}, errors.New("the location has no grant, so nothing says whose it is: use `tiphys cp` or `tiphys package download`")
	}
	store, err := p.Store(ctx)
	if err != nil {
		return source{}, err
	}
	return source{store: store.Granted(signed), namespace: storeapi.ReadGrant(signed).Namespace, key: key}, nil
}

// Open implements pluginrpc.Reader.
func (p *Plugin) Open(ctx context.Context, a *pluginrpc.Artifact) (io.ReadCloser, error) {
	s, err := p.find(ctx, a.Location)
	if err != nil {
		return nil, err
	}
	return s.store.GetArtifact(ctx, s.namespace, s.key)
}

// List implements pluginrpc.Reader. Each key begins with the location's as it was written, which Argo's server then cuts off.
func (p *Plugin) List(ctx context.Context, a *pluginrpc.Artifact) ([]string, error) {
	s, err := p.find(ctx, a.Location)
	if err != nil {
		return nil, err
	}
	artifacts, err := s.store.ListArtifacts(ctx, s.namespace, s.key)
	keys := make([]string, len(artifacts))
	for i := range artifacts {
		keys[i] = a.Location.Key + strings.TrimPrefix(artifacts[i].Key, s.key)
	}
	return keys, err
}

// IsDirectory implements pluginrpc.Reader.
func (p *Plugin) IsDirectory(ctx context.Context, a *pluginrpc.Artifact) (bool, error) {
	keys, err := p.List(ctx, a)
	return len(keys) > 0, err
}
