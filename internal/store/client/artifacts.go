package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// Keys travel in the query, because proxies clean and re-encode paths.
func artifactCall(namespace, key string) call {
	return call{namespace: namespace, path: "artifact", query: url.Values{"key": {key}}}
}

// Marking returns a client that gives the artifacts it stores an api.Mark.
func (c *Client) Marking(mark string) *Client {
	marking := *c
	marking.mark = mark
	return &marking
}

// PutArtifact stores content under a key, in place of what was there. A size
// that is not positive means unknown; a known one lets a refusal come early.
func (c *Client) PutArtifact(ctx context.Context, namespace, key string, content io.Reader, size int64) (storeapi.Artifact, error) {
	return put[storeapi.Artifact](ctx, c, artifactCall(namespace, key), content, size)
}

// GetArtifact opens the artifact at exactly that key.
func (c *Client) GetArtifact(ctx context.Context, namespace, key string) (*Download, error) {
	return c.get(ctx, fmt.Sprintf("artifact %q", key), artifactCall(namespace, key))
}

// ListArtifacts returns, sorted by key, all that is below a prefix. That is a
// directory, with or without its last slash; the empty one holds everything.
func (c *Client) ListArtifacts(ctx context.Context, namespace, prefix string) ([]storeapi.Artifact, error) {
	listing := call{method: http.MethodGet, namespace: namespace, path: "artifacts", query: url.Values{"prefix": {prefix}}}
	list, err := fetch[storeapi.List[storeapi.Artifact]](ctx, c, listing)
	return list.Items, err
}
